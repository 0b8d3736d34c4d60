"""Every release must load what earlier releases stored. See tests/stored/README.md."""

import json
import re
import shutil
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from run_helpers import read_logged_updates

from warband.common.nested_arrays import flatten_arrays, unflatten_arrays
from warband.common.run_paths import find_checkpoint
from warband.distributed import WarbandPPO
from warband.experiments import evaluate
from warband.experiments.sweeps.directory import SweepDirectory
from warband.policies.building import build_method
from warband.policies.checkpoints import migrations
from warband.policies.checkpoints.format import FORMAT_VERSION, Checkpoint, read_weights_sha256
from warband.policies.policy import Policy, PolicyInput
from warband.tune_configs import load_settings
from warband.tune_configs.validation import validate_settings

STORED_DIRECTORY = Path(__file__).parents[1] / "stored"
STORED_RUNS = sorted(STORED_DIRECTORY.glob("format-*"))
for_each_run = pytest.mark.parametrize("run", STORED_RUNS, ids=lambda path: path.name)


def read_stored_arrays(run):
    """Return the arrays in each safetensors file of the checkpoint of `run`, without migration."""
    paths = find_checkpoint(run).glob("*.safetensors")
    return {path.stem: safetensors.numpy.load_file(path) for path in paths}


def list_stored_policies(checkpoint):
    """Return the network settings and the weights of each policy, by its expected outputs' key."""
    (name,) = checkpoint.policies
    network = checkpoint.settings["network"]
    policies = {
        "weights": (network, checkpoint.weights[name]),
        "sampling_weights": (network, checkpoint.sampling_weights[name]),
    }
    for frozen_name, saved in checkpoint.frozen.items():
        policies[f"frozen {frozen_name}"] = (saved.network, saved.weights)
    for pool_name in checkpoint.sampling_weights.keys() - {name}:
        pool = checkpoint.sampling_weights[pool_name]
        columns = [column for column in pool if column.startswith("weights.")]
        for row in range(len(pool["version"])):
            weights = {column.removeprefix("weights."): pool[column][row] for column in columns}
            policies[f"{pool_name} {row}"] = (network, weights)
    return policies


def compute_outputs(policy, inputs):
    """Run `policy` over the `[step, worlds, ...]` `inputs`, and return its stacked outputs."""
    memory = policy.create_initial_memory(inputs["alive"].shape[1])
    outputs = {"actions": [], "greedy_actions": [], "log_prob": [], "value": []}
    for t in range(len(inputs["alive"])):
        step = {key: array[t] for key, array in inputs.items()}
        policy_input = PolicyInput(
            obs=unflatten_arrays(step)["obs"],
            state=step.get("state"),
            alive=step["alive"],
            first=step["first"],
            noise=step["network_noise"],
        )
        greedy = policy.act(policy_input, step["action_mask"], memory)
        sampled = policy.act(policy_input, step["action_mask"], memory, step["action_noise"])
        memory = sampled.memory
        outputs["greedy_actions"].append(greedy.actions)
        for name in ("actions", "log_prob", "value"):
            outputs[name].append(getattr(sampled, name))
    return {name: np.stack(arrays) for name, arrays in outputs.items()}


@for_each_run
def test_stored_policies_compute_expected_outputs(run):
    checkpoint = Checkpoint.load(run)
    with np.load(run / "expected_outputs.npz") as file:
        expected = unflatten_arrays(dict(file))
    inputs = expected.pop("inputs")
    (group,) = checkpoint.policies.values()
    policies = list_stored_policies(checkpoint)
    assert policies.keys() == expected.keys()
    for label, (network, weights) in policies.items():
        policy = Policy(checkpoint.groups[group], network)
        policy.set_weights(weights)
        for name, actual in compute_outputs(policy, inputs).items():
            np.testing.assert_allclose(
                actual, expected[label][name], atol=1e-5, rtol=1e-5, err_msg=f"{label}/{name}"
            )


@for_each_run
def test_migration_keeps_every_array(run):
    def count_contents(arrays):
        return Counter((array.dtype, array.shape, array.tobytes()) for array in arrays.values())

    checkpoint = Checkpoint.load(run)
    loaded = {
        "weights": flatten_arrays(checkpoint.weights),
        "optimizer": flatten_arrays(checkpoint.optimizer),
        "sampling_weights": flatten_arrays(checkpoint.sampling_weights),
        "worlds": checkpoint.worlds,
        "frozen": flatten_arrays({name: p.weights for name, p in checkpoint.frozen.items()}),
    }
    for name, stored in read_stored_arrays(run).items():
        assert count_contents(loaded[name]) == count_contents(stored), name
    summary = json.loads((run / "summary.json").read_text())
    assert read_weights_sha256(find_checkpoint(run)) == summary["weights_sha256"]


def test_stored_runs_cover_every_renamed_key():
    stored = [read_stored_arrays(run) for run in STORED_RUNS]
    weight_keys = {key.partition("/")[2] for files in stored for key in files["weights"]}
    for pattern, replacement in migrations.WEIGHT_KEY_RENAMES:
        renamed_keys = {re.sub(pattern, replacement, key) for key in weight_keys}
        assert renamed_keys != weight_keys, pattern
        weight_keys = renamed_keys
    pool_columns = {key.partition("/")[2] for files in stored for key in files["sampling_weights"]}
    assert migrations.POOL_COLUMN_RENAMES.keys() <= pool_columns
    env_keys = {key.removeprefix("env/") for files in stored for key in files["worlds"]}
    for identifying_key, renames in migrations.ENV_STATE_RENAMES.items():
        assert {identifying_key, *renames} <= env_keys


def test_custom_attribute_names_are_not_migrated():
    run = STORED_DIRECTORY / "format-2-custom"
    checkpoint = Checkpoint.load(run)
    weights = checkpoint.weights["allies"]
    assert "network.agent_networks.1.module.critic.own.weight" in weights
    assert "network.agent_networks.1.module.memory.from_input" in weights
    method = build_method(checkpoint.settings["method"], checkpoint.groups["allies"])
    assert method.state_dict(prefix="method.").keys() == {"method.value_scale.spread"}
    assert "method.value_scale.spread" in weights


@for_each_run
def test_algorithm_restores_complete_state(run, cluster):
    expected = Checkpoint.load(run)
    algorithm = WarbandPPO.from_checkpoint(run)
    try:
        assert algorithm.settings == load_settings(run / "config.yaml")
        state = algorithm.get_state()
        for name in ("weights", "optimizer", "sampling_weights", "counters"):
            np.testing.assert_equal(state[name], getattr(expected, name), err_msg=name)
        assert all(state["optimizer"][name] for name in algorithm.get_weights())
        for name, saved in expected.frozen.items():
            np.testing.assert_equal(state["frozen"][name].weights, saved.weights)
        if expected.worlds and expected.rules_version == state["rules_version"]:
            np.testing.assert_equal(state["worlds"], expected.worlds)
        assert algorithm.train()["updates"] == expected.counters["updates"] + 1
    finally:
        algorithm.stop()


@pytest.mark.parametrize("name", ["format-1", "format-2", "format-2-nmmo"])
def test_stored_run_can_be_evaluated_and_resumed(name, command, tmp_path):
    run = STORED_DIRECTORY / name
    assert evaluate(run, episodes=4).statistics["episodes"] == 4
    run_copy = shutil.copytree(run, tmp_path / "run")
    result = command("resume", run_copy, "stop.updates=3")
    assert result.exit_code == 0, result.output
    assert read_logged_updates(run_copy) == [1, 2, 3]
    manifest = json.loads((find_checkpoint(run_copy) / "manifest.json").read_text())
    assert manifest["format_version"] == FORMAT_VERSION
    summary = json.loads((run_copy / "summary.json").read_text())
    assert summary["weights_sha256"] == manifest["sha256"]["weights.safetensors"]


@pytest.mark.parametrize(
    "sweep", sorted(STORED_DIRECTORY.glob("sweep-*")), ids=lambda path: path.name
)
def test_stored_sweep_reproduces_results_table(sweep, command, tmp_path):
    copy = shutil.copytree(sweep, tmp_path / "sweep", ignore=shutil.ignore_patterns("results.*"))
    assert command("resume", copy).exit_code == 0
    assert (copy / "results.csv").read_text() == (sweep / "results.csv").read_text()
    stored = SweepDirectory(copy).read_sweep([])
    bases = {
        name: validate_settings(base).model_dump(mode="json") for name, base in stored.bases.items()
    }
    assert bases != stored.bases  # the current release has more settings, but it is the same sweep
    SweepDirectory(copy).check_same_sweep(replace(stored, bases=bases))
