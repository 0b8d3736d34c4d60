"""The pathfinding task, against the published equations."""

import numpy as np
import pytest

from warband.envs import make

FORCES = 5 * np.array([[0, 0], [-1, 0], [1, 0], [0, -1], [0, 1]])
WORLD_COUNT = 200
AGENT_COUNT = 5


def split_state(state):
    """Return the positions, velocities and goals, each `[worlds, agents, 2]`."""
    return np.moveaxis(state.reshape(len(state), -1, 3, 2).astype(float), 2, 0)


def select_greedy_actions(state):
    """Return the actions after which each agent would come to rest closest to its goal."""
    position, velocity, goal = split_state(state)
    resting_position = position[:, :, None] + 0.4 * (0.75 * velocity[:, :, None] + 0.1 * FORCES)
    return np.square(resting_position - goal[:, :, None]).sum(axis=3).argmin(axis=2)[..., None]


def test_steps_follow_published_equations():
    env = make("pathfinding", WORLD_COUNT, seed=1, horizon=18)
    step = env.reset()
    jump_count = sample_count = 0
    solved_flags = set()
    for _ in range(60):
        position, velocity, goal = split_state(step.state)
        assert not velocity[step.first].any()
        assert np.abs(goal).max() <= 1
        for agent in range(AGENT_COUNT):
            other_goals = np.delete(goal, agent, axis=1).reshape(WORLD_COUNT, -1)
            expected_obs = np.hstack([position[:, agent], velocity[:, agent], other_goals])
            np.testing.assert_array_equal(step.obs[:, agent], expected_obs)
        previous_distance = np.square(position - goal).sum(axis=2)

        actions = select_greedy_actions(step.state)
        step = env.step(actions)
        velocity = 0.75 * velocity + 0.1 * FORCES[actions[..., 0]]
        position = position + 0.1 * velocity
        is_unsolved = ~step.terminated[:, 0]  # a solved world has no final state to compare
        state = step.state if step.final_state is None else step.final_state
        new_position, new_velocity, new_goal = split_state(state)[:, is_unsolved]
        np.testing.assert_allclose(new_position, position[is_unsolved], atol=1e-5)
        np.testing.assert_allclose(new_velocity, velocity[is_unsolved], atol=1e-5)
        jump_count += (new_goal != goal[is_unsolved]).any(axis=2).sum()
        sample_count += AGENT_COUNT * is_unsolved.sum()

        goal[is_unsolved] = new_goal
        distance = np.square(position - goal).sum(axis=2)
        team_distance = distance.mean(axis=1, keepdims=True)
        expected_reward = 0.8 * (previous_distance - distance - 0.2) - 0.2 * team_distance
        np.testing.assert_allclose(step.reward, expected_reward, atol=1e-4)
        assert np.array_equal((distance < 0.01).all(axis=1), ~is_unsolved)
        assert (step.episodes["length"][~step.episodes["solved"]] == 18).all()
        solved_flags.update(step.episodes["solved"].tolist())
    assert jump_count / sample_count == pytest.approx(0.005, rel=0.25)
    assert solved_flags == {True, False}


def test_world_is_identical_in_any_shard_and_after_restore():
    env = make("pathfinding", 4, seed=2)
    shard_env = make("pathfinding", 2, seed=2, first_world=2)
    assert np.array_equal(env.reset().obs[2:], shard_env.reset().obs)
    restored_env = make("pathfinding", 4, seed=9)
    restored_env.set_state(env.get_state())
    actions = np.ones((4, AGENT_COUNT, 1), int)
    for _ in range(50):
        assert np.array_equal(env.step(actions).state, restored_env.step(actions).state)


def test_out_of_range_action_is_rejected():
    env = make("pathfinding")
    env.reset()
    with pytest.raises(ValueError, match="from 0 to 4"):
        env.step(np.full((1, AGENT_COUNT, 1), 5))
