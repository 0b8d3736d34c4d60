"""Runs exported models in ONNX Runtime for complete episodes, and compares them with the policy."""

import json
import logging
from functools import cache

import numpy as np
import onnxruntime
import pytest
from cli_runner import TESTS_DIRECTORY, invoke_cli
from harness import SMALL_FCMNET, SMALL_NMMO, TrainingHarness, save_checkpoint
from torch.onnx._internal.exporter._registration import ONNXRegistry

from warband.common.errors import ConfigError
from warband.envs.base import get_obs_parts, get_only_group
from warband.experiments.export import ExportResult, export_policy
from warband.policies.policy import PolicyInput
from warband.tune_configs import load_settings

STORED_RUN = TESTS_DIRECTORY / "stored" / "format-2"
SMAC_3M = {"env": {"id": "smac/3m", "worlds": 5}}
FCMNET_VARIANTS = {"random_order": True, "message_loss": 0.3, "message_bits": 4}
NORMALIZED = {"normalize_inputs": True}
SMALL = {"hidden": [8]} | NORMALIZED
CASES = {
    "mlp": SMAC_3M | {"network": {"id": "mlp", "critic": "state", "last_step": True} | SMALL},
    "lstm": {"network": {"id": "lstm", "memory": 6, "layer_norm": True} | SMALL},
    "gru-unshared": {
        "env.agents": 2,
        "network": {"id": "gru", "memory": 6, "share_parameters": False} | SMALL,
    },
    "fcmnet": SMAC_3M
    | {"network": SMALL_FCMNET | FCMNET_VARIANTS | NORMALIZED | {"last_step": True}},
    "nmmo": SMALL_NMMO,
    "continuous": {
        "env": {"id": "gym/Pendulum-v1", "worlds": 2, "max_episode_steps": 20},
        "network": {"id": "mlp", "normalize_actions": True, "last_step": True} | SMALL,
    },
    "images": {
        "env": {"id": "atari/pong", "worlds": 1, "max_frames": 200},
        "network": {"id": "mlp", "conv": [[4, 8, 8]]} | SMALL,
    },
    "custom": {"network": {"id": "network_modules:StepCounter"}},
}


@pytest.fixture(scope="module", autouse=True)
def cache_operator_registry():
    """Reuse torch's table of ONNX operators, which takes a second to build for each export."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            ONNXRegistry, "from_torchlib", staticmethod(cache(ONNXRegistry.from_torchlib))
        )
        yield


@pytest.mark.parametrize("case", CASES)
def test_onnx_model_selects_same_actions_as_policy(case, tmp_path, capfd):
    harness = TrainingHarness(CASES[case])
    harness.update()  # initializes the normalizers
    policy = harness.perturb_weights().policy
    env = harness.env
    run = save_checkpoint(harness, tmp_path / "run")
    path = tmp_path / "new" / "policy.onnx"
    capfd.readouterr()
    log_level = logging.getLogger("torch.onnx").level

    result = export_policy(run, output_path=path)
    (group,) = env.groups
    assert result == ExportResult(path, group, group, harness.settings.env.id)
    assert tuple(capfd.readouterr()) == ("", "")
    assert logging.getLogger("torch.onnx").level == log_level
    assert str(TESTS_DIRECTORY.parent).encode() not in path.read_bytes()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # idle threads would spin
    session = onnxruntime.InferenceSession(path, options)
    assert json.loads(session.get_modelmeta().custom_metadata_map["env_id"]) == result.env_id

    rng = np.random.default_rng(0)
    step = env.reset()
    policy_memory = policy.create_initial_memory(env.worlds)
    onnx_memory = policy_memory.numpy().copy()
    episode_end_count = 0
    distinct_actions = set()
    for _ in range(70):
        noise = rng.random((*step.alive.shape, policy.network.noise_size), np.float32)
        policy_input = PolicyInput.from_step(step)._replace(noise=noise)
        output = policy.act(policy_input, step.action_mask, policy_memory)
        expected = policy.to_env_actions(output.actions)
        arrays = {f"obs.{name}": part for name, part in get_obs_parts(step.obs).items()}
        arrays |= vars(get_only_group(step.groups)) | {"memory": onnx_memory, "noise": noise}
        inputs = {node.name: arrays[node.name] for node in session.get_inputs()}
        actions, _, *next_memory = session.run(None, inputs)
        np.testing.assert_allclose(actions, expected, atol=1e-4)
        distinct_actions |= set(map(tuple, actions[step.alive].tolist()))
        policy_memory = output.memory
        onnx_memory = next_memory[0] if next_memory else None
        step = env.step(expected)
        episode_end_count += (step.terminated | step.truncated).sum()
    assert episode_end_count
    assert len(distinct_actions) > 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--out", "policy.pt"], "must end in .onnx"),
        (["--policy", "lerner"], "Did you mean learner"),
    ],
)
def test_command_rejects_invalid_arguments(arguments, message):
    result = invoke_cli("export", STORED_RUN, *arguments)
    assert result.exit_code == 2
    assert message in result.output


@pytest.mark.parametrize("worlds", [0, -1, 100_001, 2.0, "2", True])
def test_export_policy_rejects_invalid_world_count(worlds, tmp_path):
    with pytest.raises(ConfigError, match=r"worlds=.* must be an integer from 1 to 100,000"):
        export_policy(STORED_RUN, output_path=tmp_path / "policy.onnx", worlds=worlds)
    assert not list(tmp_path.iterdir())


def test_documented_example_runs(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    harness = TrainingHarness({"env.worlds": 1}, load_settings("smac-5m6m").model_dump())
    result = invoke_cli("export", save_checkpoint(harness, tmp_path / "first"), "--worlds", 8)
    assert result.exit_code == 0, result.output
    assert "Wrote policy.onnx" in result.output
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]
    page = (TESTS_DIRECTORY.parent / "docs" / "export.md").read_text()
    namespace = {}
    exec(page.split("```python")[1].split("```")[0], namespace)
    assert namespace["actions"].shape == (8, 5, 1)
