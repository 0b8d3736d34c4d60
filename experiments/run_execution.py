"""Trains one run in this process. Importing this module imports Ray and torch."""

from collections.abc import Callable
from contextlib import closing, suppress
from threading import Event
from typing import Any

from warband.common.errors import TrainingError
from warband.common.run_paths import list_run_checkpoints
from warband.distributed import WarbandPPO
from warband.distributed.cluster.connection import ray_session
from warband.distributed.ray_compat import get_dashboard_url
from warband.experiments.events import (
    CheckpointRequest,
    CheckpointSaved,
    ProgressEvent,
    TrainingStarted,
    UpdateCompleted,
)
from warband.experiments.loggers.run_logger import RunLogger
from warband.experiments.run_directory import RunDirectory
from warband.experiments.training_loop import TrainingLoop, create_algorithm_config
from warband.policies.checkpoints.format import Checkpoint
from warband.policies.population.assignment import select_reusable_frozen_policies
from warband.tune_configs import Settings


def execute_run(
    settings: Settings,
    directory: RunDirectory,
    checkpoint: Checkpoint | None,
    on_progress: Callable[[ProgressEvent], None],
    stop_event: Event,
) -> dict[str, Any]:
    """Train into `directory` until the `stop` limit or `stop_event`, and return the last metrics.

    Args:
        settings: The run's settings. Their `stop` limit must be beyond `checkpoint`.
        directory: An acquired run directory.
        checkpoint: The state to continue from, or None for a new run.
        on_progress: Called with each event.
        stop_event: Checked after each update.
    """
    frozen = select_reusable_frozen_policies(checkpoint, settings.population) if checkpoint else {}
    with ray_session():
        algorithm = WarbandPPO(create_algorithm_config(settings), frozen)
        try:
            if checkpoint:
                algorithm.set_state(checkpoint.to_state())
            loop = TrainingLoop(algorithm, directory.read_best_records(), stop_event.is_set)
            with closing(RunLogger(directory, loop.start_info)) as logger:
                if checkpoint and not list_run_checkpoints(directory.path):
                    # Otherwise a branch killed before its first save would restart from update 0.
                    logger.save_checkpoint(
                        CheckpointRequest(algorithm.create_checkpoint(), False, [], finished=False)
                    )
                on_progress(
                    TrainingStarted(
                        **vars(loop.start_info),
                        directory=str(directory),
                        dashboard_url=get_dashboard_url(),
                    )
                )
                _record_events(loop, logger, on_progress)
            return algorithm.last_metrics
        finally:
            algorithm.stop()


def _record_events(
    loop: TrainingLoop, logger: RunLogger, on_progress: Callable[[ProgressEvent], None]
) -> None:
    """Run `loop` to its end. On any exception, save the last completed update and re-raise."""
    try:
        for event in loop.generate_events():
            logger.handle_event(event)
            if isinstance(event, UpdateCompleted):
                on_progress(event)
            elif isinstance(event, CheckpointRequest):
                on_progress(_create_saved_event(event, after_failure=False))
    except BaseException:
        with suppress(TrainingError):  # report the first failure, not a failed write after it
            for event in loop.generate_failure_events():
                if logger.handle_event(event) and isinstance(event, CheckpointRequest):
                    on_progress(_create_saved_event(event, after_failure=True))
        raise


def _create_saved_event(request: CheckpointRequest, after_failure: bool) -> CheckpointSaved:
    return CheckpointSaved(request.checkpoint.counters["updates"], after_failure)
