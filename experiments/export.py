"""Exports a trained policy to ONNX."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from numbers import Integral
from pathlib import Path
from typing import Any

from warband.common.errors import ConfigError
from warband.common.filesystem import Location
from warband.envs.adapters.options import AdapterOptions
from warband.envs.registry import get_options_class
from warband.experiments.output_files import validate_output_path, write_output_file
from warband.policies.checkpoints.format import Checkpoint, SavedPolicy
from warband.tune_configs.schema import EnvSettings

MAX_EXPORT_WORLDS = 100_000
EXPORTER_LOGGER_NAMES = ("torch.onnx", "onnxscript", "onnx_ir")


@dataclass(frozen=True)
class ExportResult:
    """The result of `export_policy`."""

    path: Path  # the ONNX file
    policy: str  # the name of the exported policy
    group: str  # the group of agents that it controls
    env_id: str  # the environment that it was trained on


def export_policy(
    run: Location,
    *,
    output_path: Location = "policy.onnx",
    policy: str | None = None,
    worlds: int | None = None,
) -> ExportResult:
    """Write a policy's greedy step as an ONNX model. It does not start Ray.

    Args:
        run: The path or URI of a run directory or a checkpoint directory.
        output_path: A local `.onnx` file. Missing directories are created.
        policy: The name of the learning policy. Required if the run has several.
        worlds: A fixed batch size from 1 to 100,000. By default, the model accepts any.

    Raises:
        ConfigError: An argument is invalid, `onnxscript` is not installed, or torch cannot export
            the network.
        CheckpointError: `run` has no readable checkpoint, or no policy named `policy`.
        RunDirectoryError: `output_path` cannot be written.
    """
    world_count = _validate_world_count(worlds)
    path = validate_output_path(output_path, [".onnx"])
    if not find_spec("onnxscript"):
        raise ConfigError(
            "export needs ONNX: run `uv sync --extra onnx`, or `pip install onnxscript`."
        )
    checkpoint = Checkpoint.load(run)
    if policy is None and len(checkpoint.policies) > 1:
        raise ConfigError(
            "the run has several policies. Select one with --policy, or policy= in Python:"
            f" {', '.join(checkpoint.policies)}."
        )
    name = policy or next(iter(checkpoint.policies))
    saved = checkpoint.get_policy(name)
    metadata = saved.get_metadata() | {
        "rules_version": checkpoint.rules_version,
        "action_starts": _find_action_starts(checkpoint.settings["env"], saved),
    }
    write_output_file(path, _create_model(saved, metadata, world_count))
    return ExportResult(path=path, policy=name, group=saved.group, env_id=saved.env_id)


def _validate_world_count(worlds: Any) -> int | None:
    if worlds is None:
        return None
    is_integer = isinstance(worlds, Integral) and not isinstance(worlds, bool)
    if not (is_integer and 1 <= worlds <= MAX_EXPORT_WORLDS):
        raise ConfigError(f"worlds={worlds!r} must be an integer from 1 to {MAX_EXPORT_WORLDS:,}.")
    return int(worlds)


def _find_action_starts(env_settings: dict[str, Any], saved: SavedPolicy) -> list[int]:
    """Return the value of each head's first action. Only a Gymnasium space can make it nonzero."""
    if not saved.spec.heads or get_options_class(saved.env_id) is not AdapterOptions:
        return [0] * len(saved.spec.heads)
    return list(EnvSettings(**env_settings).get_info().action_starts[saved.group])


def _create_model(saved: SavedPolicy, metadata: dict[str, Any], world_count: int | None) -> bytes:
    # Imported here, so that invalid arguments are rejected before torch is loaded.
    from torch.onnx import OnnxExporterError

    from warband.policies.export import export_to_onnx
    from warband.policies.policy import Policy

    try:
        with _suppress_exporter_warnings():
            return export_to_onnx(Policy.from_saved(saved, saved.spec), metadata, world_count)
    except OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().splitlines()[0]
        hint = "" if world_count else " If it needs a fixed batch, try --worlds 1."
        raise ConfigError(f"torch cannot export {saved.network['id']}: {cause}{hint}") from error


@contextmanager
def _suppress_exporter_warnings() -> Iterator[None]:
    """Suppress the exporter's warnings inside the block, such as its list of optional packages."""
    previous_levels = {name: logging.getLogger(name).level for name in EXPORTER_LOGGER_NAMES}
    try:
        for name in EXPORTER_LOGGER_NAMES:
            logging.getLogger(name).setLevel(logging.ERROR)
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        for name, level in previous_levels.items():
            logging.getLogger(name).setLevel(level)
