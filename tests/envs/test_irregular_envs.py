"""Environments and networks with irregular conventions give the right result, or a clear error."""

import json
from dataclasses import replace

import gymnasium as gym
import irregular_envs
import numpy as np
import onnxruntime
import pytest
import torch
from adapter_helpers import train
from cli_runner import invoke_cli
from harness import TrainingHarness, save_checkpoint
from torch import nn

from warband.common.errors import ConfigError
from warband.distributed.module import build_trainable_module
from warband.envs import TrainingError, make
from warband.envs.adapters.wrapper_statistics import merge_statistics
from warband.policies import load_policy
from warband.policies.checkpoints.format import Checkpoint
from warband.policies.population.assignment import Population
from warband.tune_configs import load_settings


def step_all_agents(env, action):
    return env.step(np.full((env.worlds, env.spec.agents, 1), action))


def create_harness(factory_name, **options):
    env = {"id": f"irregular_envs:{factory_name}", "worlds": 2} | options
    return TrainingHarness({"env": env, "network.hidden": [4], "eval.episodes": 3})


def run_eval_command(*arguments):
    return json.loads(invoke_cli("eval", *arguments, "--json").stdout)


def test_masks_are_read_from_action_masks_method():
    gym_env = make("irregular_envs:create_wrapped_mask_method_env")
    assert gym_env.reset().action_mask.tolist() == [[[False, False, True]]]
    parallel_env = make("irregular_envs:LateRewardEnv")
    assert parallel_env.reset().action_mask.tolist() == [[[True, True], [True, False]]]


def test_turn_based_masks_are_read_after_each_move():
    env = make("irregular_envs:TurnBasedMaskEnv")
    steps = [env.reset(), step_all_agents(env, 1), step_all_agents(env, 1)]
    idle = [True, False]
    assert [step.action_mask[0].tolist() for step in steps] == [
        [[True, True], idle],
        [idle, [True, True]],
        [[False, True], idle],
    ]


def test_loaded_policy_requires_mask_from_action_masks_method(tmp_path):
    harness = create_harness("create_wrapped_mask_method_env")
    policy = load_policy(save_checkpoint(harness, tmp_path))
    assert policy(np.zeros(1), {"action_mask": [False, False, True]}) == 1
    with pytest.raises(ValueError, match=r"masks come from action_masks\(\)"):
        policy(np.zeros(1), {})


def test_wrapper_statistics_reach_evaluation_inference_and_new_worlds(tmp_path):
    env_settings = {"id": "irregular_envs:create_normalized_env", "worlds": 4}
    harness = train(4, env=env_settings, lr=0.01, rollout_length=64)
    assert run_eval_command(save_checkpoint(harness, tmp_path))["return"] > 0.9

    policy = load_policy(tmp_path)
    env = irregular_envs.create_normalized_env()
    policy.restore_statistics(env)
    stored = policy.policies["agent"].env_statistics
    assert stored["0.obs_rms.mean"] == pytest.approx(1000, abs=10)
    observation, _ = env.reset(seed=0)
    expected = (env.unwrapped.value - stored["0.obs_rms.mean"]) / stored["0.obs_rms.var"] ** 0.5
    assert observation == pytest.approx(expected)

    harness.restart_sampler()  # as after a resume
    assert harness.sample().env_statistics["0.obs_rms.count"] > stored["0.obs_rms.count"]


def test_merged_statistics_equal_those_of_all_samples():
    samples = np.random.default_rng(0).normal(5, 3, (40, 2))
    merged = merge_statistics(
        {"a.mean": part.mean(0), "a.var": part.var(0), "a.count": np.array(len(part))}
        for part in np.split(samples, [7, 30])
    )
    assert merged["a.mean"] == pytest.approx(samples.mean(0))
    assert merged["a.var"] == pytest.approx(samples.var(0))


def test_reward_after_termination_is_counted_and_learned():
    env_id = "irregular_envs:LateRewardEnv"
    env = make(env_id)
    env.reset()
    steps = [step_all_agents(env, 1) for _ in range(6)]
    assert [step.episodes["return"].item() for step in steps[2::3]] == [2, 2]
    assert [step.terminated[0, 0] for step in steps[3:]] == [False, False, True]
    harness = train(6, env={"id": env_id, "worlds": 4}, lr=0.01, rollout_length=32)
    rollout = harness.collect_rollout()
    assert rollout.actions[:, :, 0, 0][rollout.alive[:, :, 0]].mean() > 0.9


@pytest.mark.parametrize("parallelizable", [False, True])
def test_aec_rewards_equal_those_from_last(parallelizable):
    reference = irregular_envs.CumulativeRewardEnv()
    reference.reset()
    expected = {"unit_0": 0, "unit_1": 0}
    for agent in reference.agent_iter():
        _, reward, terminated, *_ = reference.last()
        expected[agent] += reward
        reference.step(None if terminated else 1)
    env = make("irregular_envs:CumulativeRewardEnv", parallelizable=parallelizable)
    env.reset()
    returns = sum(step_all_agents(env, 1).reward[0] for _ in range(3 if parallelizable else 6))
    assert returns.tolist() == list(expected.values()) == [33, 33]


def test_onnx_actions_are_offset_by_space_start(tmp_path):
    save_checkpoint(create_harness("ConstantRewardEnv"), tmp_path)
    assert invoke_cli("export", tmp_path, "--out", tmp_path / "policy.onnx").exit_code == 0
    inputs = {
        "obs": np.zeros((3, 1, 1), np.float32),
        "alive": np.ones((3, 1), bool),
        "action_mask": np.eye(3, dtype=bool)[:, None],
    }
    actions, _ = onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(None, inputs)
    assert actions.ravel().tolist() == [-1, 0, 1]


@pytest.mark.parametrize("shape", [(4, 40, 36, 3), (4, 3, 40, 36), (2, 40, 36, 1)])
def test_frame_stack_becomes_channels(shape):
    env = make("irregular_envs:FixedImageEnv", shape=shape)
    is_channels_first = shape[1] == 3
    expected = [
        frame[channel] if is_channels_first else frame[..., channel]
        for frame in env.envs[0].env.image
        for channel in range(min(shape[1], shape[3]))
    ]
    assert env.spec.obs.image
    assert np.array_equal(env.reset().obs[0, 0], expected)


def test_old_checkpoint_with_flattened_frame_stack_evaluates(tmp_path):
    harness = create_harness("FixedImageEnv", shape=[2, 36, 36, 3], flatten_frame_stacks=True)
    checkpoint = Checkpoint.load(save_checkpoint(harness, tmp_path))
    del checkpoint.settings["env"]["flatten_frame_stacks"]
    replace(checkpoint).save(tmp_path)
    manifest_path = tmp_path / "manifest.json"
    manifest_path.write_text(
        json.dumps(json.loads(manifest_path.read_text()) | {"warband": "0.4.0"})
    )
    assert run_eval_command(tmp_path)["episodes"] == 3


def test_reward_must_have_one_element():
    env = make("irregular_envs:ConstantRewardEnv", reward=[2.5], as_array=True)
    env.reset()
    assert step_all_agents(env, 0).reward.tolist() == [[2.5]]
    env = make("irregular_envs:ConstantRewardEnv", reward=[1, 2])
    env.reset()
    with pytest.raises(TrainingError, match=r"reward of agent must be one number, and is \[1, 2\]"):
        step_all_agents(env, 0)


def test_constructor_receives_only_user_options():
    make("irregular_envs:KeywordRecordingEnv", worlds=2, seed=5, size=3)
    assert irregular_envs.KeywordRecordingEnv.received_options == ({"size": 3}, {"size": 3})


@pytest.mark.parametrize(
    ("factory_name", "message"),
    [
        ("LegacyStepEnv", "must return five"),
        ("create_wrapped_legacy_step_env", "must return five"),
        ("LegacyResetEnv", "must return two values"),
        ("UnseededResetEnv", "must take seed and options"),
    ],
)
def test_legacy_gym_api_is_rejected(factory_name, message):
    with pytest.raises(ConfigError, match=message):
        create_harness(factory_name).sample()


def test_evaluation_truncates_endless_episode_and_reports_limit(tmp_path, monkeypatch):
    harness = create_harness("ConstantRewardEnv", reward=0.5)
    assert harness.update()["rewards"] == {"sum": 12, "count": 24}
    monkeypatch.setattr("warband.cli.progress.EVALUATION_INTERVAL_SECONDS", 0)
    result = invoke_cli("eval", save_checkpoint(harness, tmp_path), "eval.max_episode_steps=20")
    assert "100.0% of the episodes were truncated at eval.max_episode_steps=20" in result.stdout
    assert "0 of 3 episodes have finished; the current ones are at step 19" in result.stderr
    summary = run_eval_command(tmp_path, "eval.max_episode_steps=20", "env.max_episode_steps=30")
    assert (summary["return"], summary["length"]) == (15, 30)
    assert "step_limit_rate" not in summary


def test_step_limit_truncates_with_final_observation():
    env = make("pettingzoo/mpe2.simple_spread_v4", max_episode_steps=2)
    reference = make("pettingzoo/mpe2.simple_spread_v4")
    env.reset()
    reference.reset()
    for _ in range(2):
        step = step_all_agents(env, 1)
        expected = step_all_agents(reference, 1)
    assert (step.truncated & step.first & ~step.terminated).all()
    assert np.array_equal(step.final_obs, expected.obs)


def test_evaluation_does_not_shorten_registered_step_limit():
    env = make("gym/MountainCar-v0")
    env.prepare_evaluation(max_episode_steps=5)
    env.reset()
    limit = gym.spec("MountainCar-v0").max_episode_steps
    truncations = [step_all_agents(env, 1).truncated.item() for _ in range(limit)]
    assert truncations.index(True) == limit - 1


class RowMixingNetwork(nn.Module):
    """Applies the operation `mix` to the hidden rows, scaled by a gate that starts at zero."""

    def __init__(self, spec, mix, width=8):
        super().__init__()
        self.mix = mix
        self.agent_count = spec.agents
        self.encoder = nn.Linear(spec.obs_size, width)
        self.batch_norm = nn.BatchNorm1d(width)
        self.gate = nn.Parameter(torch.zeros(()))
        self.head = nn.Linear(width, spec.output_size + 1)

    def forward(self, obs):
        hidden = self.encoder(obs)
        mixed = {
            "teams": lambda: hidden.unflatten(0, (-1, self.agent_count)).flip(1).flatten(0, 1),
            "mean": lambda: hidden.mean(0),
            "causal": lambda: hidden.cumsum(0),
            "batch_norm": lambda: self.batch_norm(hidden),
            "noise": lambda: torch.randn_like(hidden),
        }[self.mix]()
        outputs = self.head(hidden + self.gate * mixed)
        return outputs[:, 1:], outputs[:, 0]


class UnknownArgumentNetwork(RowMixingNetwork):
    def forward(self, obs, mask):
        return super().forward(obs)


def build_network(class_name, *overrides):
    changes = [
        "env.id=toy_envs:RandomLifecycleEnv",
        f"network.id={__name__}:{class_name}",
        *overrides,
    ]
    settings = load_settings("default", changes)
    return build_trainable_module(
        settings, Population(settings.build_population_spec(), settings.env.get_info().groups)
    )


@pytest.mark.parametrize("mix", ["teams", "mean", "causal"])
def test_network_that_mixes_rows_is_rejected(mix):
    with pytest.raises(ConfigError, match=r"RowMixingNetwork\.forward mixes its rows"):
        build_network("RowMixingNetwork", f"network.mix={mix}")


@pytest.mark.parametrize("mix", ["batch_norm", "noise"])
def test_row_probe_accepts_independent_rows_and_restores_parameters(mix):
    module = build_network("RowMixingNetwork", f"network.mix={mix}", "network.last_step=true")
    assert module["all"].policy.network.module.gate == 0


def test_unknown_forward_argument_is_reported():
    with pytest.raises(ConfigError, match=r"UnknownArgumentNetwork.forward: missing .* 'mask'"):
        build_network("UnknownArgumentNetwork", "network.mix=mean")


def test_network_that_exceeds_memory_is_rejected():
    with pytest.raises(ConfigError, match="memory"):
        build_network("RowMixingNetwork", "network.mix=noise", "network.width=100_000_000_000")
