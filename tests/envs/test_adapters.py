"""`BatchEnvAdapter`, against the same Gymnasium and PettingZoo environments stepped directly."""

import re

import gymnasium as gym
import numpy as np
import pytest
from adapter_helpers import train
from mpe2 import simple_speaker_listener_v4
from pettingzoo.classic.tictactoe import tictactoe

from warband.common.errors import ConfigError
from warband.envs import TrainingError, make
from warband.envs.base import derive_world_seeds, get_obs_parts
from warband.envs.scripts import ScriptInput, sample_random_actions

RANDOM_SPACE_ENV = "adapter_envs:RandomSpaceEnv"
VARIABLE_AGENTS_ENV = "adapter_envs:VariableAgentsEnv"


def sample_group_actions(env, step, rng):
    """Return random legal actions for each group."""
    actions = {}
    for group, spec in env.groups.items():
        masks = step.groups[group].action_mask.reshape(env.worlds * spec.agents, -1)
        rows = sample_random_actions(
            ScriptInput(spec, {}, masks, rng.random((len(masks), spec.action_size)))
        )
        actions[group] = rows.astype(spec.action_dtype).reshape(env.worlds, spec.agents, -1)
    return actions


@pytest.mark.parametrize("name", ["CartPole-v1", "Pendulum-v1"])
def test_gym_world_matches_reference(name):
    env = make(f"gym/{name}", 3, seed=4, first_world=7, max_episode_steps=15)
    reference = gym.make(name, max_episode_steps=15)
    rng = np.random.default_rng(0)
    step = env.reset()
    expected_obs, _ = reference.reset(seed=derive_world_seeds(4, 9, 1)[0])
    expected_return = 0.0
    termination_flags = set()
    for _ in range(150):
        assert step.obs[2, 0] == pytest.approx(expected_obs)
        actions = sample_group_actions(env, step, rng)["agent"]
        step = env.step(actions)
        action = actions[2, 0, 0] if env.spec.heads else actions[2, 0]
        expected_obs, reward, terminated, truncated, _ = reference.step(action)
        expected_return += reward
        assert step.reward[2, 0] == pytest.approx(reward)
        assert step.terminated[2, 0] == terminated
        assert step.truncated[2, 0] == (truncated and not terminated)
        assert step.first[2, 0] == (terminated or truncated)
        if step.truncated[2, 0]:
            assert step.final_obs[2, 0] == pytest.approx(expected_obs)
        if terminated or truncated:
            returns = step.episodes["return"][step.episodes["world"] == 2]
            assert returns == pytest.approx([expected_return])
            expected_obs, _ = reference.reset()
            expected_return = 0.0
            termination_flags.add(terminated)
    assert termination_flags == ({False} if env.spec.bounds else {True, False})


def test_agents_with_different_spaces_form_groups_and_share_state():
    env = make("pettingzoo/mpe2.simple_speaker_listener_v4", 2, max_cycles=4)
    reference = simple_speaker_listener_v4.parallel_env(max_cycles=4)
    rng = np.random.default_rng(0)
    heads = {group: spec.heads for group, spec in env.groups.items()}
    assert heads == {"speaker": (3,), "listener": (5,)}
    step = env.reset()
    expected_obs, _ = reference.reset(seed=derive_world_seeds(0, 1, 1)[0])
    for _ in range(4):
        for group, group_step in step.groups.items():
            assert group_step.obs[1, 0] == pytest.approx(expected_obs[f"{group}_0"])
            assert group_step.state[1] == pytest.approx(reference.state())
        actions = sample_group_actions(env, step, rng)
        step = env.step(actions)
        reference_actions = {f"{group}_0": array[1, 0, 0] for group, array in actions.items()}
        expected_obs, rewards, *_ = reference.step(reference_actions)
        assert step.groups["listener"].reward[1, 0] == pytest.approx(rewards["listener_0"])
    assert step.groups["speaker"].truncated.all()
    assert step.groups["speaker"].final_state[1] == pytest.approx(reference.state())


def test_nested_observation_is_split_into_image_and_vectors():
    env = make(RANDOM_SPACE_ENV, obs_space="nested")
    obs = env.reset().obs
    inner_env = env.envs[0].env
    assert env.spec.obs["camera"].image
    assert obs["camera"].dtype == np.uint8
    assert np.array_equal(obs["camera"][0, 0], np.moveaxis(inner_env.observation["camera"], 2, 0))
    vector = np.concatenate([part[0, 0] for name, part in obs.items() if name != "camera"])
    expected = gym.spaces.flatten(
        inner_env.observation_space["body"], inner_env.observation["body"]
    )
    assert vector == pytest.approx(expected)


@pytest.mark.parametrize(
    "action_space", ["matrix", "unbounded", "discrete", "multi_discrete", "multi_binary"]
)
@pytest.mark.parametrize("network_id", ["mlp", "gru"])
def test_every_action_space_trains(action_space, network_id):
    env = {"id": RANDOM_SPACE_ENV, "obs_space": "nested", "action_space": action_space, "worlds": 2}
    harness = train(1, env=env, network__id=network_id, epochs=1, minibatches=2, eval__episodes=3)
    summary = harness.evaluate()
    assert (summary["return"], summary["length"]) == (5, 5)


@pytest.mark.parametrize("mask_location", ["obs", "info"])
def test_agents_terminate_join_late_and_are_truncated(mask_location):
    env = make(VARIABLE_AGENTS_ENV, mask_location=mask_location, info_keys=["effort"])
    actions = {"runner": np.full((1, 2, 1), 2), "coach": np.full((1, 1, 2), 0.25)}
    steps = [env.reset(), *(env.step(actions) for _ in range(6))]

    def list_times(group, field):
        """Return, for each agent of `group`, the times at which `field` is true."""
        flags = np.array([getattr(step.groups[group], field)[0] for step in steps])
        return [np.flatnonzero(column).tolist() for column in flags.T]

    assert list_times("runner", "alive") == [[0, 1, 6], [3, 4, 5]]
    assert list_times("runner", "first") == [[0, 6], [3]]
    assert list_times("runner", "terminated") == [[2], [6]]
    assert list_times("coach", "truncated") == [[4]]
    assert list_times("coach", "terminated") == [[]]
    coach_step = steps[4].groups["coach"]
    assert coach_step.final_obs.item() == 4
    assert coach_step.final_state.tolist() == [[4, 1]]
    runner_step = steps[3].groups["runner"]
    assert runner_step.action_mask[0, 1].tolist() == [True, False, True]
    assert [part[0, 1].tolist() for part in get_obs_parts(runner_step.obs).values()] == [[3]]
    episode = {key: value.item() for key, value in steps[6].groups["runner"].episodes.items()}
    assert episode == {"world": 0, "length": 6, "return": 5, "effort": 5}


def test_groups_with_variable_agents_learn():
    env = {"id": VARIABLE_AGENTS_ENV, "worlds": 8}
    harness = train(12, env=env, network__critic="obs_state", lr=0.01)
    groups = harness.evaluate()["groups"]
    assert groups["runner"]["return"] == 5
    assert groups["coach"]["return"] > 6  # the initial return is 4, and the maximum is 8


@pytest.mark.parametrize("name", ["classic.tictactoe_v3", "classic/tictactoe-v3"])
def test_turn_based_game_applies_only_current_agent_action(name):
    env = make(f"pettingzoo/{name}")
    reference = tictactoe.env()
    rng = np.random.default_rng(0)
    step = env.reset()
    for _ in range(5):
        reference.reset()
        while not any(reference.terminations.values()):
            agent = reference.possible_agents.index(reference.agent_selection)
            assert np.array_equal(step.action_mask[0, agent], reference.last()[0]["action_mask"])
            assert step.action_mask[0, 1 - agent].sum() == 1
            actions = sample_group_actions(env, step, rng)["player"]
            step = env.step(actions)
            reference.step(actions[0, agent, 0])
            assert step.reward[0].tolist() == list(reference.rewards.values())
        assert step.terminated.all()


def test_default_preset_learns_cartpole():
    assert train(40, eval__episodes=16).evaluate()["return"] > 150  # a random policy scores 22


def test_default_preset_learns_from_images():
    env = {"id": "adapter_envs:ImageClassificationEnv", "worlds": 8}
    assert train(8, env=env, network__conv=[[4, 6, 6]]).evaluate()["return"] == 1


def test_factory_with_only_keyword_arguments_builds_single_world():
    assert make("mpe2.simple_spread_v4:env", 2, N=4).spec.agents == 4


@pytest.mark.parametrize(
    ("env_id", "options", "message"),
    [
        (RANDOM_SPACE_ENV, {"obs_space": "text"}, "Text observations at note are not supported"),
        (
            RANDOM_SPACE_ENV,
            {"action_space": "integer_box"},
            "Integer Box actions are not supported",
        ),
        (RANDOM_SPACE_ENV, {"action_space": "tuple"}, "Tuple actions are not supported"),
        (RANDOM_SPACE_ENV, {"size": 3}, "unexpected keyword argument 'size'"),
        ("adapter_envs:get_singleton_env", {}, "must build a new environment"),
        (
            "adapter_envs:create_batch_env_from_keywords",
            {},
            "must take worlds, seed and first_world",
        ),
        ("adapter_envs:create_vector_env", {}, "CartPoleVectorEnv, which is not a gymnasium.Env"),
        ("atari/MazeCraze", {}, "atari/maze_craze needs two players"),
        ("atari/PongNoFrameskip-v4", {}, "Did you mean pong?"),
        ("gym/CartPol-v1", {}, "Did you mean: `CartPole`?"),
        ("gym/CartPole-v1", {"wind": 3}, "unexpected keyword argument 'wind'"),
        ("pettingzoo/mpe2.simple_spread_v9", {}, "Did you mean simple_spread_v4?"),
        ("pettingzoo/mpe2", {}, "has no parallel_env or env"),
        ("pettingzoo/nowhere.game_v0", {}, "Install its package"),
        ("pettingzoo/classic/tictacto-v3", {}, "Did you mean classic/tictactoe-v3?"),
        ("CartPole-v1", {}, "gym/ID"),
    ],
)
def test_unsupported_environment_is_rejected(env_id, options, message):
    with pytest.raises(ConfigError, match=re.escape(message)):
        make(env_id, 2, **options)


def test_observation_of_wrong_shape_is_not_broadcast():
    with pytest.raises(TrainingError, match="observation of agent does not fit its space"):
        make(RANDOM_SPACE_ENV, obs_space="matrix", sampled_space="box").reset()
