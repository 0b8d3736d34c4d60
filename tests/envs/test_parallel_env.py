"""`parallel_env`, under PettingZoo's own tests and against the batch environment that it wraps."""

from functools import partial

import numpy as np
import pytest
from pettingzoo.test import parallel_api_test, parallel_seed_test

from warband.envs import make, parallel_env

NMMO_OPTIONS = {"map_size": "small", "players": 8, "maps": 2, "horizon": 24}
OPTIONS_BY_ENV_ID = {
    "smac/3m": {},
    "smac/MMM": {"two_player": True, "continuing_episode": True},
    "nmmo": NMMO_OPTIONS,
    "pathfinding": {"horizon": 20},
    "atari/breakout": {"max_frames": 400},
    "gym/Pendulum-v1": {},
    "adapter_envs:VariableAgentsEnv": {},
}
SMAC_MOVE_EAST = 4
SMAC_MOVE_WEST = 5


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("env_id", OPTIONS_BY_ENV_ID)
def test_pettingzoo_api_and_seed_tests_pass(env_id):
    create_env = partial(parallel_env, env_id, **OPTIONS_BY_ENV_ID[env_id])
    env = create_env(seed=0)
    observations, _ = env.reset()
    assert all(env.observation_space(agent).contains(obs) for agent, obs in observations.items())
    parallel_api_test(env, num_cycles=250)
    parallel_seed_test(create_env, num_cycles=10)


def test_respawning_agents_are_not_revived():
    parallel_api_test(
        parallel_env("nmmo", 0, **NMMO_OPTIONS | {"horizon": 60, "respawn": True}), 100
    )


def select_attack_or_advance(action_mask):
    """Return an attack if one is legal, and otherwise a move towards the enemy."""
    action = np.flatnonzero(action_mask)[-1]
    return SMAC_MOVE_EAST if action == SMAC_MOVE_WEST else action


def test_episodes_match_batch_and_dead_agents_get_team_reward():
    env = parallel_env("smac/3m")
    batch_env = make("smac/3m", seed=5)
    step = batch_env.reset()
    dead_agent_reward = 0.0
    for seed in (5, None, None):
        observations, infos = env.reset(seed=seed)
        episode_return = 0.0
        while env.agents:
            assert np.array_equal(env.state(), step.state[0])
            assert np.array_equal([*observations.values()], step.obs[0] * step.alive[0, :, None])
            actions = {
                agent: select_attack_or_advance(info["action_mask"])
                for agent, info in infos.items()
            }
            dead_agents = [agent for agent, info in infos.items() if not info["alive"]]
            step = batch_env.step(np.reshape([*actions.values()], (1, 3, 1)))
            observations, rewards, _, _, infos = env.step(actions)
            assert [*rewards.values()] == step.reward[0].tolist()
            episode_return += rewards["allies_0"]
            dead_agent_reward += sum(rewards[agent] for agent in dead_agents)
        assert infos["allies_0"]["return"] == pytest.approx(episode_return)
    assert dead_agent_reward > 0


def test_masked_action_is_reported_and_out_of_range_action_is_rejected():
    env = parallel_env("smac/3m", seed=0)
    env.reset()
    *_, infos = env.step({"allies_0": 8, "allies_1": 1, "allies_2": 1})
    assert [info["illegal_action"] for info in infos.values()] == [True, False, False]
    with pytest.raises(ValueError, match=r"9 is not in Discrete\(9\)"):
        env.step(dict.fromkeys(env.agents, 9))
