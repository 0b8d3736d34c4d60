"""Writes the events of a training loop to the run directory and to the metrics loggers."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from warband.common.errors import TrainingError
from warband.common.run_paths import BEST_CHECKPOINT, SNAPSHOTS_DIRECTORY, SUMMARY_FILE
from warband.distributed.loggers.base import MetricsLogger
from warband.distributed.loggers.wandb import WandbLogger
from warband.experiments.events import (
    CheckpointRequest,
    RunStartInfo,
    TrainingEvent,
    UpdateCompleted,
)
from warband.experiments.loggers.jsonl import JsonlLogger
from warband.experiments.loggers.tensorboard import TensorBoardLogger
from warband.experiments.run_directory import EARLIER_BEST_KEY, RunDirectory
from warband.experiments.run_settings import get_chosen_settings
from warband.policies.checkpoints.format import read_weights_sha256
from warband.tune_configs.loader import dump_settings


class RunLogger:
    """Records one run. Its methods raise TrainingError if the directory cannot be written."""

    def __init__(self, directory: RunDirectory, start_info: RunStartInfo):
        """Rewind `directory` to the update in `start_info`, and write the run's config."""
        settings = start_info.settings
        self._directory = directory
        self._keep_count = settings.checkpoint.keep
        self._saved_update = self._logged_update = start_info.counters.updates
        with self._convert_write_errors():
            directory.rewind_to_update(start_info.counters.updates)
            run_id = directory.write_run_info(
                dump_settings(settings),
                get_chosen_settings(settings),
                start_info.device,
                start_info.rules_version,
            )
        self._tensorboard_logger = TensorBoardLogger(directory, start_info.counters)
        self._jsonl_logger = JsonlLogger(directory)
        self._other_loggers: list[MetricsLogger] = [
            self._tensorboard_logger,
            WandbLogger(settings, run_id),
        ]

    def handle_event(self, event: TrainingEvent) -> bool:
        """Record `event` unless its update is already recorded, and return whether it was new."""
        match event:
            case UpdateCompleted() if event.metrics["updates"] > self._logged_update:
                self._log_update(event)
            case CheckpointRequest() if event.checkpoint.counters["updates"] > self._saved_update:
                self.save_checkpoint(event)
            case _:
                return False
        return True

    def _log_update(self, update: UpdateCompleted) -> None:
        with self._convert_write_errors():
            self._jsonl_logger.log(update.metrics, update.clip)
            # Set now, so that the record is not appended twice if another logger fails.
            self._logged_update = update.metrics["updates"]
            for logger in self._other_loggers:
                logger.log(update.metrics, update.clip)

    def save_checkpoint(self, request: CheckpointRequest) -> None:
        """Save the checkpoint of `request`, update `summary.json` and prune old checkpoints."""
        directory, checkpoint = self._directory, request.checkpoint
        with self._convert_write_errors():
            path = directory.add_checkpoint(checkpoint)
            if request.is_snapshot_due:
                directory.add_checkpoint(checkpoint.to_snapshot(), SNAPSHOTS_DIRECTORY)
            summary = checkpoint.counters | {
                "weights_sha256": read_weights_sha256(directory.path / path),
                "checkpoint": path,
                BEST_CHECKPOINT: request.best_records[-1] if request.best_records else None,
                EARLIER_BEST_KEY: request.best_records[:-1],
                "finished": request.finished,
            }
            directory.write_json(SUMMARY_FILE, summary)
            self._saved_update = checkpoint.counters["updates"]
            if self._keep_count:
                best_paths = [record["checkpoint"] for record in request.best_records]
                directory.prune_checkpoints(self._keep_count, best_paths)
            if directory.is_remote:  # an object store cannot append to an event file
                self._tensorboard_logger.upload_event_file()

    def close(self) -> None:
        """Close the metrics loggers."""
        for logger in (self._jsonl_logger, *self._other_loggers):
            with suppress(OSError):  # a full disk has already been reported
                logger.close()

    @contextmanager
    def _convert_write_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise TrainingError(
                f"cannot write to {self._directory}: {error.strerror or error}."
                " Its existing checkpoints are intact."
            ) from error
