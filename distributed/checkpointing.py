"""Reads and writes checkpoints for RLlib's interface, and checks that a run can resume from one."""

import os
import tempfile
from collections.abc import Mapping
from pathlib import Path

from ray import tune

from warband.common.errors import CheckpointError
from warband.policies.algorithms.registry import DEFAULT_ALGORITHM_ID
from warband.policies.checkpoints.format import (
    Checkpoint,
    Weights,
    check_replaceable,
    get_method_shapes,
)
from warband.tune_configs import Settings

CheckpointLocation = str | os.PathLike[str] | tune.Checkpoint


def load_checkpoint(location: CheckpointLocation) -> Checkpoint:
    """Load a checkpoint from a path, a URI or one of Tune's checkpoint objects."""
    if isinstance(location, tune.Checkpoint):
        with location.as_directory() as directory:
            return Checkpoint.load(directory)
    return Checkpoint.load(location)


def resolve_checkpoint_directory(path: str | os.PathLike[str] | None) -> Path:
    """Return the local directory `path`, or a new temporary one if it is None.

    Raises:
        ValueError: `path` is a URI.
        CheckpointError: Saving there would overwrite files that are not a checkpoint's.
    """
    if "://" in os.fspath(path or ""):
        raise ValueError(f"{path} is a URI; save_to_path takes a local directory")
    directory = Path(path or tempfile.mkdtemp(prefix="warband-")).expanduser()
    check_replaceable(directory)
    return directory


def check_resumable(
    checkpoint: Checkpoint,
    settings: Settings,
    trainable_groups: Mapping[str, str],
    weights: Weights,
) -> None:
    """Raise CheckpointError unless a run can take over the training state in `checkpoint`.

    Args:
        checkpoint: The state to resume from.
        settings: The run's settings.
        trainable_groups: The group of each of the run's trainable policies.
        weights: The run's current weights.
    """
    saved_id = checkpoint.settings.get("algorithm", {}).get("id", DEFAULT_ALGORITHM_ID)
    if saved_id != settings.algorithm.id:
        raise CheckpointError(
            f"the checkpoint has algorithm.id={saved_id}, and this run has"
            f" algorithm.id={settings.algorithm.id}. Use init_from to start from its weights."
        )
    if checkpoint.policies != trainable_groups:
        raise CheckpointError(
            f"the checkpoint's policies are {', '.join(checkpoint.policies)}, and this run's are"
            f" {', '.join(trainable_groups)}. Use init_from to start from its weights."
        )
    if not checkpoint.sampling_weights:
        raise CheckpointError("a snapshot has no optimiser state. Start from it with init_from.")
    for name, saved_weights in checkpoint.weights.items():
        if get_method_shapes(saved_weights) != get_method_shapes(weights[name]):
            raise CheckpointError(
                "the checkpoint's method has other parameters than this run's."
                " Use init_from to start from its network."
            )
