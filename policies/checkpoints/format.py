"""The checkpoint format: safetensors and JSON files, and a manifest of their checksums.

The manifest is written last, so a directory without one is incomplete. Nothing is pickled, and
reading a checkpoint does not import torch.
"""

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import safetensors.numpy

from warband.common.errors import CheckpointError, DamagedCheckpointError
from warband.common.files import write_files_atomically
from warband.common.filesystem import Location
from warband.common.nested_arrays import flatten_arrays, unflatten_arrays
from warband.common.options import suggest_name
from warband.common.run_paths import MANIFEST_FILE, open_checkpoint_directory
from warband.envs.base import Arrays
from warband.envs.specs import GroupSpec
from warband.policies.checkpoints.migrations import (
    migrate_checkpoint_fields,
    migrate_checkpoint_settings,
)

FORMAT_VERSION = 3
UNVERSIONED_STATE_FORMAT = 2  # up to 0.5.0, `Algorithm.get_state()` had no `format_version`
METADATA_FILE = "checkpoint.json"
WEIGHTS_FILE = "weights.safetensors"
WORLDS_FILE = "worlds.safetensors"
FROZEN_FILE = "frozen.safetensors"  # absent from format 1
# The file of each `Checkpoint` field that is a `Weights`.
PER_POLICY_FILES = {
    "weights": WEIGHTS_FILE,
    "optimizer": "optimizer.safetensors",
    "sampling_weights": "sampling_weights.safetensors",
}
CHECKPOINT_FILES = (METADATA_FILE, *PER_POLICY_FILES.values(), WORLDS_FILE, FROZEN_FILE)
METHOD_PREFIX = "method."  # of the weight keys of a `Method`
ENV_STATISTICS_PREFIX = "env_statistics."  # of those of the environment wrappers' statistics

Weights = dict[str, Arrays]  # by policy name, then by key


@dataclass
class SavedPolicy:
    """One policy's network settings and weights, and the group that it was trained for."""

    env_id: str
    group: str
    spec: GroupSpec
    network: dict[str, Any]
    weights: Arrays

    def get_metadata(self) -> dict[str, Any]:
        """Return all fields but `weights`, as JSON values."""
        metadata = {key: value for key, value in vars(self).items() if key != "weights"}
        return metadata | {"spec": self.spec.model_dump(mode="json")}


@dataclass
class Checkpoint:
    """The complete state of a run after an update."""

    settings: dict[str, Any]
    groups: dict[str, GroupSpec]
    policies: dict[str, str]  # the group of each learning policy
    rules_version: int
    counters: dict[str, Any]
    weights: Weights
    optimizer: Weights
    # The weights that sample the next rollout, one update older at lag 1, and its self-play pools.
    sampling_weights: Weights
    worlds: Arrays  # the environment state and recurrent memory at the start of that rollout
    # Copies of the frozen players, whose source checkpoints may be changed or deleted.
    frozen: dict[str, SavedPolicy] = field(default_factory=dict)

    def save(self, directory: Path) -> None:
        """Write the checkpoint to `directory`, which is created if necessary.

        No file is replaced until all are on disk, so a full disk leaves the previous checkpoint in
        `directory` intact.
        """
        metadata = {
            "settings": self.settings,
            "groups": {name: spec.model_dump(mode="json") for name, spec in self.groups.items()},
            "policies": self.policies,
            "frozen": {name: policy.get_metadata() for name, policy in self.frozen.items()},
            "rules_version": self.rules_version,
            "counters": self.counters,
        }
        files = {METADATA_FILE: json.dumps(metadata, indent=2).encode()}
        for field_name, file_name in PER_POLICY_FILES.items():
            files[file_name] = _serialize_arrays(flatten_arrays(getattr(self, field_name)))
        files[WORLDS_FILE] = _serialize_arrays(self.worlds)
        frozen_weights = {name: policy.weights for name, policy in self.frozen.items()}
        files[FROZEN_FILE] = _serialize_arrays(flatten_arrays(frozen_weights))
        manifest = {
            "format_version": FORMAT_VERSION,
            "warband": version("warband"),
            "sha256": {name: _compute_sha256(content) for name, content in files.items()},
        }
        files[MANIFEST_FILE] = json.dumps(manifest, indent=2).encode()
        directory.mkdir(parents=True, exist_ok=True)
        write_files_atomically({directory / name: content for name, content in files.items()})

    @classmethod
    def load(cls, location: Location) -> Self:
        """Read and verify a checkpoint, and migrate it to the current format.

        Args:
            location: The path or URI of a checkpoint directory, of a run directory for its latest
                checkpoint, or `RUN/best`.

        Raises:
            CheckpointError: There is no checkpoint at `location`, or its format is too new.
            DamagedCheckpointError: A file is missing or has a wrong checksum.
        """
        with open_checkpoint_directory(location) as (directory, _):
            stored = _read_verified_files(directory)
        fields = _parse_files(stored.files)
        fields["settings"] = migrate_checkpoint_settings(
            fields["settings"], fields["groups"], stored.release
        )
        return cls._from_fields(fields, stored.format_version)

    def to_state(self) -> dict[str, Any]:
        """Return the fields and the format version, for RLlib's `get_state`."""
        return vars(self) | {"format_version": FORMAT_VERSION}

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        """Invert `to_state`, and migrate a `state` that an older release returned."""
        fields = dict(state)
        format_version = fields.pop("format_version", UNVERSIONED_STATE_FORMAT)
        _check_format_version(format_version, "the state")
        fields["frozen"] = {name: vars(policy) for name, policy in state.get("frozen", {}).items()}
        return cls._from_fields(fields, format_version)

    @classmethod
    def _from_fields(cls, fields: dict[str, Any], format_version: int) -> Self:
        fields = migrate_checkpoint_fields(fields, format_version)
        frozen = {name: SavedPolicy(**policy) for name, policy in fields["frozen"].items()}
        fields = fields | {"frozen": frozen}
        return cls(**fields)

    def to_snapshot(self) -> Self:
        """Return a copy that suffices for evaluation and `init_from`, but not for resuming."""
        return replace(self, optimizer={}, sampling_weights={}, worlds={})

    def get_policy(self, name: str) -> SavedPolicy:
        """Return the learning policy `name`, or raise CheckpointError if there is none."""
        if name not in self.policies:
            raise CheckpointError(
                f"the checkpoint has no policy {name}. {suggest_name(name, self.policies)}"
            )
        group = self.policies[name]
        return SavedPolicy(
            env_id=self.settings["env"]["id"],
            group=group,
            spec=self.groups[group],
            network=self.settings["network"],
            weights=self.weights[name],
        )

    def get_policy_name_for_group(self, group: str) -> str:
        """Return the name of the only policy for `group`, or raise CheckpointError.

        If the checkpoint has one group or one policy, its policies are candidates for any group.
        """
        matches_any_group = len(self.groups) == 1 or len(self.policies) == 1
        names = [
            name
            for name, policy_group in self.policies.items()
            if matches_any_group or policy_group == group
        ]
        if len(names) != 1:
            raise CheckpointError(
                f"the checkpoint has {len(names)} policies for {group}; select one by name:"
                f" {', '.join(self.policies)}"
            )
        return names[0]


def check_replaceable(directory: Path) -> None:
    """Raise CheckpointError if saving in `directory` would overwrite another program's files."""
    with suppress(OSError, ValueError, TypeError):
        if {"warband", "sha256"} <= set(json.loads((directory / MANIFEST_FILE).read_bytes())):
            return
    for name in (*CHECKPOINT_FILES, MANIFEST_FILE):
        if (directory / name).exists():
            raise CheckpointError(
                f"{directory} has a {name} and is not a checkpoint. Save to another directory."
            )


def get_method_shapes(weights: Mapping[str, Any]) -> dict[str, tuple[int, ...]]:
    """Return the shape of each of a policy's `weights` that belongs to its `Method`."""
    return {
        key: tuple(array.shape) for key, array in weights.items() if key.startswith(METHOD_PREFIX)
    }


def compute_weights_sha256(weights: Weights) -> str:
    """Return the SHA-256 of the `weights.safetensors` that this release writes for `weights`."""
    return _compute_sha256(_serialize_arrays(flatten_arrays(weights)))


def read_weights_sha256(directory: Path) -> str:
    """Return the SHA-256 of `weights.safetensors` in the checkpoint `directory`.

    The hash covers the keys. For an older format it therefore differs from
    `compute_weights_sha256` of the loaded weights, whose keys have been migrated.
    """
    return str(json.loads((directory / MANIFEST_FILE).read_bytes())["sha256"][WEIGHTS_FILE])


def _compute_sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _serialize_arrays(arrays: Arrays) -> bytes:
    # For a strided view, safetensors would store the underlying buffer instead of the values.
    contiguous = {key: np.asarray(array, order="C") for key, array in arrays.items()}
    return safetensors.numpy.save(contiguous)


def _check_format_version(format_version: int, source: object) -> None:
    if format_version > FORMAT_VERSION:
        raise CheckpointError(
            f"{source} has format {format_version}, from a newer release."
            f" warband {version('warband')} reads up to format {FORMAT_VERSION}: upgrade it."
        )


class _VerifiedFiles(NamedTuple):
    format_version: int
    release: str
    files: dict[str, bytes]


def _read_verified_files(directory: Path) -> _VerifiedFiles:
    """Read the checkpoint's files in `directory`, and compare them with the manifest."""
    try:
        manifest = json.loads((directory / MANIFEST_FILE).read_bytes())
        format_version = manifest["format_version"]
        _check_format_version(format_version, directory)
        release = manifest["warband"]
        names = [name for name in CHECKPOINT_FILES if format_version > 1 or name != FROZEN_FILE]
        expected_checksums = {name: manifest["sha256"][name] for name in names}
        files = {name: (directory / name).read_bytes() for name in names}
    except FileNotFoundError as error:
        raise DamagedCheckpointError(
            f"{directory} is not a checkpoint, or an incomplete copy of one:"
            f" {Path(error.filename).name} is missing"
        ) from None
    except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError):
        raise DamagedCheckpointError(
            f"{directory / MANIFEST_FILE} is incomplete or damaged"
        ) from None
    for name, content in files.items():
        if _compute_sha256(content) != expected_checksums[name]:
            raise DamagedCheckpointError(
                f"{directory / name} is incomplete or damaged: its checksum is wrong"
            )
    return _VerifiedFiles(format_version, release, files)


def _parse_files(files: Mapping[str, bytes]) -> dict[str, Any]:
    """Return the fields in `files`, as `migrate_checkpoint_fields` takes them."""
    fields: dict[str, Any] = json.loads(files[METADATA_FILE])
    fields["groups"] = {name: GroupSpec(**spec) for name, spec in fields["groups"].items()}
    for field_name, file_name in PER_POLICY_FILES.items():
        fields[field_name] = unflatten_arrays(safetensors.numpy.load(files[file_name]))
    fields["worlds"] = safetensors.numpy.load(files[WORLDS_FILE])
    if FROZEN_FILE in files:
        frozen_weights = unflatten_arrays(safetensors.numpy.load(files[FROZEN_FILE]))
        for name, policy in fields["frozen"].items():
            policy["spec"] = GroupSpec(**policy["spec"])
            policy["weights"] = frozen_weights[name]
    return fields
