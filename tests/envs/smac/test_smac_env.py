"""The simulator as a batch environment."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from smac_helpers import focus_fire, sample_legal_actions

from warband.envs import make
from warband.envs.smac.constants import Action
from warband.envs.smac.scenarios import load_scenarios

OBSERVATION_FIELDS = ("obs", "state", "action_mask", "alive", "first")
# Agents, actions, observation and state, as SMAC's get_env_info() gives them.
EXPECTED_SIZES = {
    "3m": (3, 9, 30, 48),
    "8m": (8, 14, 80, 168),
    "25m": (25, 31, 250, 950),
    "5m_vs_6m": (5, 12, 55, 98),
    "8m_vs_9m": (8, 15, 85, 179),
    "10m_vs_11m": (10, 17, 105, 243),
    "27m_vs_30m": (27, 36, 285, 1170),
    "MMM": (10, 16, 160, 290),
    "MMM2": (10, 18, 176, 322),
    "2s3z": (5, 11, 80, 120),
    "3s5z": (8, 14, 128, 216),
    "3s5z_vs_3s6z": (8, 15, 136, 230),
    "1c3s5z": (9, 15, 162, 270),
    "3s_vs_3z": (3, 9, 36, 54),
    "3s_vs_4z": (3, 10, 42, 61),
    "3s_vs_5z": (3, 11, 48, 68),
    "2m_vs_1z": (2, 7, 16, 26),
    "2s_vs_1sc": (2, 7, 17, 27),
    "6h_vs_8z": (6, 14, 78, 140),
    "corridor": (6, 30, 156, 282),
    "so_many_baneling": (7, 38, 202, 397),
    "bane_vs_bane": (24, 30, 336, 984),
    "2c_vs_64zg": (2, 70, 332, 342),
}


@pytest.mark.parametrize(("name", "sizes"), EXPECTED_SIZES.items())
def test_array_shapes_match_smac(name, sizes):
    agents, actions, obs, state = sizes
    env = make(f"smac/{name}", worlds=2)
    step = env.step(focus_fire(env.reset()))
    assert env.spec.heads == (actions,)
    assert (step.obs.shape, step.state.shape) == ((2, agents, obs), (2, state))
    assert step.action_mask.shape == (2, agents, actions)
    assert step.obs.dtype == step.state.dtype == step.reward.dtype == np.float32
    for flags in (step.alive, step.first, step.terminated, step.truncated):
        assert (flags.shape, flags.dtype) == ((2, agents), bool)


@pytest.mark.parametrize("name", load_scenarios())
@given(st.integers(0, 2**31 - 1), st.booleans())
@settings(derandomize=True, deadline=None, max_examples=3)
def test_step_invariants_hold(name, seed, attacks):
    env = make(f"smac/{name}", worlds=4, seed=seed, reward_shield_regeneration=False)
    step, returns, rng = env.reset(), np.zeros(4), np.random.default_rng(seed)
    unit_types, passable = env.simulator.unit_types, env.simulator.batch.terrain.passable
    for _ in range(70):
        before = env.units.copy()
        step = env.step(focus_fire(step) if attacks else sample_legal_actions(step, rng))
        units, done_worlds, is_running = env.units, step.episodes["world"], ~step.terminated[:, 0]
        assert not units["health"][is_running][before["health"][is_running] == 0].any()
        for field in ("health", "shield"):
            assert (
                (units[field] >= 0) & (units[field] <= unit_types[field][units["type_index"]])
            ).all()
        distances = np.hypot(units["x"] - before["x"], units["y"] - before["y"])
        assert distances[is_running].max(initial=0) < 2.5
        ground_units = units[units["layer"] < 2]
        assert passable[
            ground_units["layer"], ground_units["x"].astype(int), ground_units["y"].astype(int)
        ].all()
        assert abs(step.obs).max() <= 1
        assert not step.obs[~step.alive].any()
        assert (step.first == step.terminated).all()
        assert step.alive[done_worlds].all()
        returns += step.reward[:, 0]
        assert returns[done_worlds] == pytest.approx(step.episodes["return"], abs=1e-4)
        assert (step.episodes["return"] < 20 + 1e-6).all()
        if "MMM" not in name:  # there, a medivac may survive a defeat
            assert (np.isclose(step.episodes["return"], 20) == step.episodes["win"]).all()
        returns[done_worlds] = 0


def test_rng_stream_depends_only_on_global_world_index():
    def collect_states(**options):
        env = make("smac/5m_vs_6m", **options)
        step = env.reset()
        return np.stack([(step := env.step(focus_fire(step))).state for _ in range(50)])

    all_states = collect_states(worlds=6, seed=7)
    assert (collect_states(worlds=2, seed=7, first_world=3) == all_states[:, 3:5]).all()
    assert (all_states[:, 0] != all_states[:, 1]).any()
    assert (collect_states(worlds=6, seed=8) != all_states).any()


@pytest.mark.parametrize("name", ["8m", "MMM2", "2c_vs_64zg"])
def test_restored_state_continues_exactly(name):
    env, restored_env = (make(f"smac/{name}", worlds=3, seed=seed) for seed in (1, 2))
    step = env.reset()
    for _ in range(9):
        step = env.step(focus_fire(step))
    restored = restored_env.set_state(env.get_state())
    for field in OBSERVATION_FIELDS:
        np.testing.assert_array_equal(getattr(restored, field), getattr(step, field))
    episode_count = 0
    for _ in range(100):
        step, restored = env.step(focus_fire(step)), restored_env.step(focus_fire(restored))
        for field in (*OBSERVATION_FIELDS, "reward", "terminated", "truncated", "episodes"):
            np.testing.assert_equal(getattr(restored, field), getattr(step, field), field)
        episode_count += len(step.episodes["world"])
    assert episode_count > 0
    np.testing.assert_equal(restored_env.get_state(), env.get_state())


@pytest.mark.parametrize("continuing", [False, True])
def test_timeout_truncates_only_with_continuing_episode(continuing):
    env = make("smac/3m", continuing_episode=continuing)
    env.reset()
    env.units["has_goal"] = False  # the enemy stays at its spawn point
    for _ in range(60):
        step = env.step(np.full((1, 3, 1), Action.STOP))
    assert (step.truncated.all(), step.terminated.all()) == (continuing, not continuing)
    assert (step.episodes["length"].tolist(), step.episodes["win"].tolist()) == ([60], [False])
    assert step.episodes["timeout"].all()
    if continuing:
        assert (step.final_state[0, 21:].sum(), step.state[0, 21:].sum()) == (3, 0)  # last actions


def test_marine_speed_and_fire_rate_match_recordings():
    env = make("smac/3m", worlds=200)
    env.reset()
    start = env.units["y"][:, 0].copy()
    env.step(np.full((200, 3, 1), Action.SOUTH))
    assert start - env.units["y"][:, 0] == pytest.approx(1.125)

    env.simulator.unit_types["health"] = env.units["health"] = 1e4
    env.units["x"][:, 3:] = 12
    attack = np.full((200, 3, 1), Action.STOP)
    env.step(attack)
    attack[:, 0] = Action.ATTACK
    for _ in range(50):
        env.step(attack)
    shots = (1e4 - env.units["health"][:, 3:]) / 6
    assert shots[:, 0].mean() == pytest.approx(400 / 14.27, abs=0.7)
    assert not shots[:, 1:].any()  # allies that were not ordered to fire did not


@pytest.mark.parametrize("action", [Action.NO_OP, Action.ATTACK, 99, -1])
def test_illegal_action_raises(action):
    env = make("smac/3m", worlds=2)
    actions = focus_fire(env.reset())
    actions[1, 2] = action
    with pytest.raises(ValueError, match=f"agent 2 of world 1 cannot take action {int(action)}"):
        env.step(actions)


def test_invalid_calls_raise_descriptive_errors():
    env = make("smac/3m")
    with pytest.raises(RuntimeError, match="reset"):
        env.step(np.ones((1, 3, 1), int))
    env.reset()
    with pytest.raises(ValueError, match=r"integers of shape \(1, 3, 1\)"):
        env.step(np.ones((1, 3)))
    with pytest.raises(ValueError, match="Did you mean smac/5m_vs_6m"):
        make("smac/5m_v_6m")
