"""The checkpoint format and its compatibility checks."""

import hashlib
import json
import os
from dataclasses import asdict

import numpy as np
import pytest

from warband.common.errors import CheckpointError
from warband.common.run_paths import MANIFEST_FILE
from warband.envs import ArraySpec, GroupSpec
from warband.policies.checkpoints.compatibility import select_compatible_weights
from warband.policies.checkpoints.format import (
    CHECKPOINT_FILES,
    Checkpoint,
    SavedPolicy,
    compute_weights_sha256,
    read_weights_sha256,
)
from warband.tune_configs import load_settings

SETTINGS = load_settings("smac-debug")
POLICIES = {"allies": "allies"}


def create_groups(agent_count):
    return {"allies": GroupSpec(agents=agent_count, obs=ArraySpec(shape=(4,)), heads=(9,))}


def create_checkpoint(updates):
    # The transposed array is not contiguous, and the other has no axes.
    weights = {"allies": {"w": (np.arange(6.0).reshape(2, 3) + updates).T, "step": np.array(3.0)}}
    groups = create_groups(3)
    return Checkpoint(
        settings=SETTINGS.model_dump(mode="json"),
        groups=groups,
        policies=POLICIES,
        rules_version=1,
        counters={"updates": updates},
        weights=weights,
        optimizer=weights,
        sampling_weights=weights,
        worlds={"env/x": np.array([True, False])},
        frozen={"old": SavedPolicy("smac/3m", "allies", groups["allies"], {}, weights["allies"])},
    )


@pytest.fixture
def directory(tmp_path):
    create_checkpoint(1).save(tmp_path)
    return tmp_path


def test_save_and_load_round_trip(directory):
    original = create_checkpoint(1)
    np.testing.assert_equal(asdict(Checkpoint.load(directory)), asdict(original))
    assert sorted(os.listdir(directory)) == sorted([*CHECKPOINT_FILES, MANIFEST_FILE])
    file_hash = hashlib.sha256((directory / "weights.safetensors").read_bytes()).hexdigest()
    assert compute_weights_sha256(original.weights) == file_hash
    assert read_weights_sha256(directory) == file_hash


@pytest.mark.parametrize("name", [*CHECKPOINT_FILES, MANIFEST_FILE])
def test_load_rejects_truncated_or_missing_file(directory, name):
    content = (directory / name).read_bytes()
    (directory / name).write_bytes(content[: len(content) // 2])
    with pytest.raises(CheckpointError, match=f"{name} is incomplete or damaged"):
        Checkpoint.load(directory)
    (directory / name).unlink()
    with pytest.raises(CheckpointError, match=f"incomplete copy of one: {name} is missing"):
        Checkpoint.load(directory)


def test_newer_format_is_rejected(directory):
    (directory / MANIFEST_FILE).write_text(json.dumps({"format_version": 99}))
    with pytest.raises(CheckpointError, match="format 99, from a newer release"):
        Checkpoint.load(directory)
    with pytest.raises(CheckpointError, match="format 99, from a newer release"):
        Checkpoint.from_state(create_checkpoint(1).to_state() | {"format_version": 99})


def test_only_unversioned_state_is_migrated():
    checkpoint = create_checkpoint(1)
    checkpoint.weights["allies"]["value_scale.spread"] = np.ones(())
    np.testing.assert_equal(
        asdict(Checkpoint.from_state(checkpoint.to_state())), asdict(checkpoint)
    )
    migrated = Checkpoint.from_state(vars(checkpoint))
    for weights in (migrated.weights["allies"], migrated.frozen["old"].weights):
        assert weights.keys() == {"w", "step", "value_normalizer.std"}


def test_weights_for_another_map_or_network_are_rejected():
    checkpoint = create_checkpoint(1)
    settings = load_settings("smac-debug", ["env.id=smac/8m"])
    with pytest.raises(
        CheckpointError, match=r"on smac/3m \(.*3 agents.*not fit smac/8m \(.*8 agents"
    ):
        select_compatible_weights(checkpoint, settings, POLICIES, create_groups(8))
    settings = load_settings("smac-debug", ["network.activation=tanh"])
    with pytest.raises(CheckpointError, match=r'not fit network\.activation="tanh"'):
        select_compatible_weights(checkpoint, settings, POLICIES, create_groups(3))


def test_failed_save_leaves_previous_checkpoint_intact(directory, monkeypatch):
    synced_descriptors = []

    def fail_on_fourth_call(descriptor):
        if len(synced_descriptors) == 3:
            raise OSError("No space left on device")
        synced_descriptors.append(descriptor)

    monkeypatch.setattr(os, "fsync", fail_on_fourth_call)
    with pytest.raises(OSError, match="No space"):
        create_checkpoint(2).save(directory)
    assert Checkpoint.load(directory).counters == {"updates": 1}


def test_run_directory_resolves_to_latest_checkpoint(tmp_path):
    (tmp_path / "checkpoints").mkdir()
    with pytest.raises(CheckpointError, match="has saved no checkpoint"):
        Checkpoint.load(tmp_path)
    for updates, name in [(9, "update-000000009"), (10, "update-000000010"), (11, ".partial")]:
        create_checkpoint(updates).save(tmp_path / "checkpoints" / name)
    assert Checkpoint.load(tmp_path).counters == {"updates": 10}
