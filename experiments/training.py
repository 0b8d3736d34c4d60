"""`train` and `resume`. They import Ray and torch only after their arguments are validated."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields, replace
from threading import Event
from typing import Any

from warband.common.errors import ConfigError, RunDirectoryError
from warband.common.filesystem import (
    Location,
    RemoteDirectory,
    is_remote,
    redact_credentials,
    to_local_path,
)
from warband.experiments.arguments import normalize_overrides, resolve_output_directory
from warband.experiments.events import ProgressEvent
from warband.experiments.run_directory import (
    CONFIG_FILE,
    RUN_INFO_FILE,
    RunDirectory,
    resolve_persistent_path,
)
from warband.experiments.run_settings import (
    INIT_FROM_ERROR,
    load_branch_settings,
    load_run_settings,
)
from warband.experiments.sweeps.directory import is_sweep_directory
from warband.experiments.sweeps.results import SweepResult
from warband.experiments.sweeps.runner import resume_sweep
from warband.policies.checkpoints.compatibility import select_compatible_weights
from warband.policies.checkpoints.format import Checkpoint, compute_weights_sha256
from warband.policies.metrics import Counters
from warband.tune_configs import Settings, load_settings
from warband.tune_configs.loader import parse_overrides


@dataclass(frozen=True)
class TrainingResult:
    """The state of a run when `train` or `resume` returns.

    Attributes:
        directory: The run's path or URI, which `evaluate` and `resume` accept.
        is_finished: Whether the run has reached its `stop` limit. False after a `stop_event`.
        updates: The number of updates since the run began.
        env_steps: The number of environment steps since the run began.
        agent_steps: The number of steps of living agents since the run began.
        train_seconds: The training time since the run began.
        weights_sha256: The SHA-256 of the weights, serialized in the current checkpoint format.
        metrics: The last update's record, or None if the run had finished before this call.
    """

    directory: str
    is_finished: bool
    updates: int
    env_steps: int
    agent_steps: int
    train_seconds: float
    weights_sha256: str
    metrics: dict[str, Any] | None


def train(
    source: Location,
    overrides: str | Iterable[str] = (),
    *,
    output_directory: Location | None = None,
    resume: bool = False,
    on_progress: Callable[[ProgressEvent], None] | None = None,
    stop_event: Event | None = None,
) -> TrainingResult:
    """Train a policy, and write its config, metrics and checkpoints to a run directory.

    It uses the Ray that this process is connected to, or else starts one and stops it afterwards.
    After any exception in training, including KeyboardInterrupt, the last completed update is
    saved before the exception propagates.

    Args:
        source: The name of a preset, or the path of a YAML file.
        overrides: Settings to change, each as `key=value`.
        output_directory: A new or empty directory, or a storage URI. The default is
            `runs/NAME-DATE-TIME`.
        resume: If `output_directory` contains a run, continue it with these settings.
        on_progress: Called with `TrainingStarted`, `UpdateCompleted` and `CheckpointSaved` events.
        stop_event: Once this is set, the run saves after the current update and returns.

    Raises:
        ConfigError: If the settings are invalid.
        CheckpointError: If a checkpoint is damaged or does not fit the settings.
        RunDirectoryError: If `output_directory` is locked, has other content or is not writable.
        TrainingError: If an environment, an actor or the disk fails during training.
    """
    settings = load_settings(source, normalize_overrides(overrides))
    settings.check_trainable()
    location = resolve_output_directory(output_directory, settings.name, "run", resume)
    with RunDirectory.acquire(location, allow_existing=resume) as directory:
        checkpoint = directory.load_latest_checkpoint()
        if checkpoint:
            seed = checkpoint.settings["seed"] if settings.seed is None else settings.seed
            settings = settings.model_copy(update={"seed": seed, "init_from": None})
        elif settings.init_from:
            Checkpoint.load(settings.init_from)  # to reject it before Ray is imported
        return _train_run(settings, directory, checkpoint, on_progress, stop_event)


def resume(
    source: Location,
    overrides: str | Iterable[str] = (),
    *,
    output_directory: Location | None = None,
    on_progress: Callable[[Any], None] | None = None,
    stop_event: Event | None = None,
) -> TrainingResult | SweepResult:
    """Continue a run from its latest checkpoint, or a sweep, with its own settings.

    Args:
        source: The directory of a run, a sweep or a checkpoint.
        overrides: Settings to change, each as `key=value`.
        output_directory: Continue in this new directory, and leave `source` unchanged. It is
            required for a checkpoint, and not allowed for a sweep.
        on_progress: As in `train` for a run, and as in `run_sweep` for a sweep.
        stop_event: As in `train`.

    Returns:
        A `SweepResult` if `source` is a sweep, and otherwise a `TrainingResult`.

    Raises:
        WarbandError: As in `train`.
    """
    overrides = normalize_overrides(overrides)
    changes = parse_overrides(overrides)
    location = resolve_persistent_path(source)
    if is_sweep_directory(location):
        if output_directory:
            raise ConfigError(
                "a sweep resumes in its own directory, so it takes no --out (output_directory)."
                " To branch it, copy the directory."
            )
        return resume_sweep(location, overrides, on_progress=on_progress, stop_event=stop_event)
    if "init_from" in changes:
        raise ConfigError(INIT_FROM_ERROR)

    if output_directory:
        origin = Checkpoint.load(location)
        settings = load_branch_settings(origin, changes)
        with RunDirectory.acquire(resolve_persistent_path(output_directory)) as directory:
            result = _train_run(settings, directory, origin, on_progress, stop_event)
        # If `origin` had already reached the `stop` limit, no new directory was written.
        return result if result.metrics else replace(result, directory=location)

    _check_is_run_directory(location)
    with RunDirectory.acquire(location, allow_existing=True) as directory:
        checkpoint = directory.load_latest_checkpoint()  # without one, the run restarts
        settings = load_run_settings(directory, checkpoint, changes)
        return _train_run(settings, directory, checkpoint, on_progress, stop_event)


def _check_is_run_directory(location: str) -> None:
    if is_remote(location):
        names = RemoteDirectory(location).list_files()
    else:
        names = [path.name for path in to_local_path(location).glob("*")]
    if not {RUN_INFO_FILE, CONFIG_FILE}.intersection(names):
        Checkpoint.load(location)  # this raises if it is not a checkpoint either
        raise RunDirectoryError(
            f"{redact_credentials(location)} is a checkpoint, and its run may have later ones."
            " Add --out (output_directory) to continue from it in a new directory."
        )


def _train_run(
    settings: Settings,
    directory: RunDirectory,
    checkpoint: Checkpoint | None,
    on_progress: Callable[[ProgressEvent], None] | None,
    stop_event: Event | None,
) -> TrainingResult:
    os.environ.update(settings.env.options.environment_variables)
    if checkpoint:
        settings = settings.with_migrations_of(checkpoint)
        groups = settings.env.get_info().groups
        # This rejects a checkpoint that does not fit, before Ray is imported.
        select_compatible_weights(checkpoint, settings, checkpoint.policies, groups)
        counters = Counters(**checkpoint.counters)
        progress = settings.stop.compute_progress(
            counters.env_steps, counters.agent_steps, counters.updates, counters.train_seconds
        )
        if progress >= 1:
            return TrainingResult(
                directory.location,
                is_finished=True,
                **checkpoint.counters,
                weights_sha256=compute_weights_sha256(checkpoint.weights),
                metrics=None,
            )

    from warband.experiments.run_execution import execute_run

    metrics = execute_run(
        settings, directory, checkpoint, on_progress or (lambda event: None), stop_event or Event()
    )
    summary = directory.read_summary()
    return TrainingResult(
        directory.location,
        is_finished=summary["finished"],
        **{field.name: summary[field.name] for field in fields(Counters)},
        weights_sha256=summary["weights_sha256"],
        metrics=metrics,
    )
