"""`run_sweep` and `resume_sweep`. They import Ray and torch only once the arguments are valid."""

import os
from collections.abc import Iterable
from itertools import product
from math import inf
from threading import Event

from warband.common.errors import RunDirectoryError
from warband.common.filesystem import Location, redact_credentials
from warband.experiments.arguments import normalize_overrides, resolve_output_directory
from warband.experiments.run_directory import resolve_persistent_path
from warband.experiments.sweeps.directory import SWEEP_FILE, SweepDirectory, is_sweep_directory
from warband.experiments.sweeps.events import SweepCallback, SweepStarted
from warband.experiments.sweeps.results import SweepResult, write_results
from warband.experiments.sweeps.search import SweepSearch
from warband.tune_configs.sweep import Point, Sweep, load_sweep


def run_sweep(
    source: Location,
    overrides: str | Iterable[str] = (),
    *,
    output_directory: Location | None = None,
    resume: bool = False,
    on_progress: SweepCallback | None = None,
    stop_event: Event | None = None,
) -> SweepResult:
    """Run a sweep with Ray Tune, and write its trials and results to a directory.

    It uses the Ray that this process is connected to, or else starts one and stops it afterwards.
    A trial that fails does not raise: it is listed in the result's `failed_trials`.

    Args:
        source: The name of a shipped sweep or preset, or the path of a YAML file.
        overrides: Run settings or `sweep.` keys to change, each as `key=value`.
        output_directory: A new or empty local directory. The default is `runs/NAME-DATE-TIME`.
        resume: If `output_directory` already holds this sweep, continue it.
        on_progress: Called on this thread with each event of `warband.experiments.sweeps.events`.
        stop_event: Once this is set, the running trials save after their current update, and the
            function returns. A KeyboardInterrupt from then on makes it return without waiting.

    Raises:
        ConfigError: If the sweep is invalid, or a trial can never fit on the cluster.
        CheckpointError: If `init_from` cannot be loaded, or does not fit the settings.
        RunDirectoryError: If `output_directory` is locked, has other content or is not writable.
        TrainingError: If a trial's files cannot be written.
    """
    sweep = load_sweep(source, normalize_overrides(overrides))
    location = resolve_output_directory(output_directory, sweep.name, "sweep", resume)
    with SweepDirectory.acquire(location, allow_existing=resume) as directory:
        directory.check_same_sweep(sweep)
        return _execute_sweep(sweep, directory, on_progress, stop_event)


def resume_sweep(
    source: Location,
    overrides: str | Iterable[str] = (),
    *,
    on_progress: SweepCallback | None = None,
    stop_event: Event | None = None,
) -> SweepResult:
    """Continue a sweep with its stored settings, and retry its failed trials.

    If nothing is left to run, it returns the results without starting Ray.

    Args:
        source: The sweep's directory.
        overrides: `key=value` strings for `sweep.points`, `sweep.seconds`, `sweep.concurrency` or
            `address`.
        on_progress: As in `run_sweep`.
        stop_event: As in `run_sweep`.

    Raises:
        RunDirectoryError: If `source` is not a sweep's directory, is locked or is damaged.
        WarbandError: As in `run_sweep`.
    """
    overrides = normalize_overrides(overrides)
    location = resolve_persistent_path(source)
    if not is_sweep_directory(location):
        raise RunDirectoryError(
            f"{redact_credentials(location)} is not a sweep's directory: it has no valid"
            f" {SWEEP_FILE}."
        )
    with SweepDirectory.acquire(location, allow_existing=True) as directory:
        return _execute_sweep(directory.read_sweep(overrides), directory, on_progress, stop_event)


def _execute_sweep(
    sweep: Sweep,
    directory: SweepDirectory,
    on_progress: SweepCallback | None,
    stop_event: Event | None,
) -> SweepResult:
    _export_environment_variables(sweep)
    records = directory.read_events()
    search = SweepSearch(sweep, records, directory.append_event)
    elapsed_seconds = max((record.get("seconds", 0) for record in records), default=0)
    has_work = not search.state.is_finished or search.state.get_failed_trials()
    if has_work and elapsed_seconds < (sweep.plan.seconds or inf):
        _run_trials(
            search,
            directory,
            is_new=not records,
            elapsed_seconds=elapsed_seconds,
            on_progress=on_progress or (lambda event: None),
            stop_event=stop_event or Event(),
        )
    return write_results(search.state, directory)


def _export_environment_variables(sweep: Sweep) -> None:
    """Set the variables that the sweep's environments need before Ray is imported."""
    values = sweep.sample_point(0).values
    for method, env_id in product(sweep.bases, sweep.plan.env_ids):
        settings = sweep.build_settings(Point(method, values), env_id)
        os.environ.update(settings.env.options.environment_variables)


def _run_trials(
    search: SweepSearch,
    directory: SweepDirectory,
    *,
    is_new: bool,
    elapsed_seconds: float,
    on_progress: SweepCallback,
    stop_event: Event,
) -> None:
    from warband.distributed.cluster.connection import ray_session
    from warband.distributed.cluster.placement import ClusterResources
    from warband.distributed.cluster.trial_resources import plan_trial_resources
    from warband.experiments.sweeps.controller import SweepController
    from warband.experiments.sweeps.tune_adapter import run_tune_experiment
    from warband.experiments.sweeps.validation import validate_trial_shapes

    sweep = search.state.sweep
    plan = sweep.plan
    examples = validate_trial_shapes(sweep, is_new)
    first_settings, _ = examples[0]
    with ray_session(first_settings):
        max_concurrency = plan.concurrency or plan.trial_count
        resource_plan = plan_trial_resources(examples, ClusterResources.query(), max_concurrency)
        directory.write_sweep(sweep)
        search.retry_failed_trials()
        controller = SweepController(
            search,
            directory,
            resource_plan,
            elapsed_seconds=elapsed_seconds,
            on_progress=on_progress,
            stop_event=stop_event,
        )
        concurrency = resource_plan.concurrency
        on_progress(SweepStarted(directory.path, plan.point_count, plan.trial_count, concurrency))
        try:
            run_tune_experiment(controller)
        except KeyboardInterrupt:
            if not stop_event.is_set():
                raise
