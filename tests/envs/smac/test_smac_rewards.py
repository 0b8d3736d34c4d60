"""Every reward option, including the cases that DI-engine's `SMACReward` gets wrong."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from smac_helpers import ATTACK, STOP, SmallBattle, focus_fire

from warband.envs import make

UNSCALED = {"reward_scale": False}


def create_duel(enemy="marine", **options):
    """Return a battle of two marines against two units of type `enemy`."""
    allies, enemies = [("marine", 10, 16), ("marine", 10, 18)], [(enemy, 14, 16), (enemy, 13, 18)]
    return SmallBattle(allies, enemies, options=options)


def run_until_shot_lands(battle, target=0):
    """Make the first ally attack, and return the rewards of the loop in which it hits."""
    while True:
        rewards = battle.run_steps(ATTACK + target, STOP, STOP, STOP)
        if battle.step.groups["allies"].terminated.any() or battle.units["damage_dealt"][0]:
            return {name: reward.tolist() for name, reward in rewards.items()}


def test_default_reward_scales_damage_kills_and_win_to_20():
    battle, scale = create_duel(), 20 / (2 * 45 + 2 * 10 + 200)
    assert run_until_shot_lands(battle)["allies"] == pytest.approx([6 * scale] * 2)
    battle.units["health"][2:] = 4
    assert run_until_shot_lands(battle)["allies"] == pytest.approx([14 * scale] * 2)
    assert run_until_shot_lands(battle, 1) == {
        "allies": pytest.approx([214 * scale] * 2),
        "enemies": [0, 0],
    }


def test_reward_constants_are_configurable():
    options = {"reward_death_value": 3, "reward_win": 50, "reward_defeat": -7}
    battle = create_duel(
        **options, reward_only_positive=False, reward_negative_scale=2, reward_scale_rate=1
    )
    battle.units["health"][2:] = 4, 0
    max_return = 2 * 45 + 2 * 3 + 50
    assert run_until_shot_lands(battle) == {
        "allies": pytest.approx([(4 + 3 + 50) / max_return] * 2),
        "enemies": pytest.approx([(-2 * (4 + 3) - 7) / max_return] * 2),
    }


@pytest.mark.parametrize(("only_positive", "reward"), [(True, 0), (False, -(4 + 10) / 2)])
def test_own_death_is_never_rewarded(only_positive, reward):
    battle = create_duel(**UNSCALED, reward_only_positive=only_positive)
    battle.units["health"][2] = 4
    assert run_until_shot_lands(battle) == {"allies": [14, 14], "enemies": [reward] * 2}


@pytest.mark.parametrize("option", [{"reward_type": "sparse"}, {"reward_sparse": True}])
def test_sparse_reward_is_terminal_and_unscaled(option):
    battle = create_duel(**option, reward_scale=True)
    assert not any(rewards.any() for rewards in battle.run_steps(*[STOP] * 4).values())
    battle.units["health"][2:] = 4
    assert run_until_shot_lands(battle) == {"allies": [0, 0], "enemies": [0, 0]}
    assert run_until_shot_lands(battle, 1) == {"allies": [1, 1], "enemies": [-1, -1]}


@pytest.mark.parametrize("name", ["normalized", "new"])
def test_normalized_reward_uses_hit_point_fractions(name):
    rewards = run_until_shot_lands(create_duel("zealot", reward_type=name))["allies"]
    assert rewards == pytest.approx([6 / 150 * 10 * 20 / (2 * 10 + 2 * 10 + 200)] * 2)


def test_per_agent_reward_credits_attacker_and_splits_remainder():
    battle = create_duel(**UNSCALED, reward_per_agent=True)
    assert run_until_shot_lands(battle)["allies"] == [6, 0]
    battle.units["health"][2:] = 4, 0
    assert run_until_shot_lands(battle)["allies"] == [4 + 10 + 100, 100]


@pytest.mark.parametrize(
    ("is_enabled", "idle_reward", "second_hit_reward"), [(True, 6, 6), (False, 0, 0)]
)
def test_shield_regeneration_is_rewarded_only_if_enabled(
    is_enabled, idle_reward, second_hit_reward
):
    battle = create_duel("zealot", **UNSCALED, reward_shield_regeneration=is_enabled)
    assert run_until_shot_lands(battle)["allies"] == [6, 6]
    assert battle.run_steps(*[STOP] * 4, steps=250)["allies"].tolist() == [idle_reward] * 2
    assert run_until_shot_lands(battle)["allies"] == [second_hit_reward] * 2
    assert run_until_shot_lands(battle)["allies"] == [6, 6]


def test_each_side_gets_terminal_reward_with_own_scale():
    env, winning_returns = (
        make("smac/5m_vs_6m", worlds=64, two_player=True),
        {"allies": [], "enemies": []},
    )
    step = env.reset()
    for _ in range(200):
        actions = {name: focus_fire(group) for name, group in step.groups.items()}
        actions["enemies"][::2] = STOP
        step = env.step(actions)
        for name, group in step.groups.items():
            winning_returns[name] += group.episodes["return"][group.episodes["win"]].tolist()
    assert all(
        returns and returns == pytest.approx([20] * len(returns))
        for returns in winning_returns.values()
    )


@given(
    st.sampled_from(["MMM2", "2s3z", "bane_vs_bane", "1c3s5z"]),
    st.sampled_from(["dense", "sparse", "normalized"]),
    st.fixed_dictionaries(
        dict.fromkeys(
            ["reward_only_positive", "reward_shield_regeneration", "two_player"], st.booleans()
        )
    ),
)
@settings(derandomize=True, deadline=None, max_examples=20)
def test_per_agent_rewards_sum_to_team_reward(name, reward_type, options):
    team_env, per_agent_env = (
        make(
            f"smac/{name}", worlds=2, reward_type=reward_type, reward_per_agent=per_agent, **options
        )
        for per_agent in (False, True)
    )
    step, _ = team_env.reset(), per_agent_env.reset()
    for _ in range(60):
        actions = {side: focus_fire(group) for side, group in step.groups.items()}
        step, per_agent_step = team_env.step(actions), per_agent_env.step(actions)
        for side, group in step.groups.items():
            np.testing.assert_allclose(
                per_agent_step.groups[side].reward.sum(axis=1), group.reward[:, 0], atol=1e-4
            )
