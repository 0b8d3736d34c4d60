"""Logs a run's metrics as TensorBoard events, with CleanRL's tag names where they exist."""

import socket
import time
from math import isfinite
from typing import Any

from ray.tune.utils import flatten_dict
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.proto.summary_pb2 import Summary
from tensorboardX.record_writer import RecordWriter

from warband.distributed.loggers.base import MetricsLogger
from warband.experiments.run_directory import RunDirectory
from warband.policies.metrics import Counters

TENSORBOARD_DIRECTORY = "tensorboard"
CLEANRL_NAMES = {
    "return": "episodic_return",
    "length": "episodic_length",
    "clip_fraction": "clipfrac",
}


class TensorBoardLogger(MetricsLogger):
    """Writes synchronously: `SummaryWriter`'s background thread would hide a full disk."""

    def __init__(self, directory: RunDirectory, counters: Counters):
        """Log to `directory`, for a run that starts or resumes at `counters`."""
        self._directory = directory
        self._env_steps = counters.env_steps
        self._train_seconds = counters.train_seconds
        self._writer: RecordWriter | None = None
        self._file_name = ""

    def log(self, metrics: dict[str, Any], clip: bytes | None) -> None:
        writer = self._writer or self._open_event_file()
        step_count = metrics["env_steps"] - self._env_steps
        seconds = metrics["train_seconds"] - self._train_seconds
        self._env_steps = metrics["env_steps"]
        self._train_seconds = metrics["train_seconds"]
        values = [
            Summary.Value(tag=tag, simple_value=value)
            for tag, value in (_to_tags(metrics) | {"charts/SPS": step_count / seconds}).items()
            if isinstance(value, int | float) and isfinite(value)
        ]
        _write_event(writer, step=self._env_steps, summary=Summary(value=values))

    def close(self) -> None:
        writer, self._writer = self._writer, None
        if writer:
            writer.close()

    def upload_event_file(self) -> None:
        """Close and upload the current file. The next record starts a new one."""
        if self._writer:
            self.close()
            self._directory.upload(self._file_name)

    def _open_event_file(self) -> RecordWriter:
        (self._directory.path / TENSORBOARD_DIRECTORY).mkdir(exist_ok=True)
        # TensorBoard reads the files in the order of their names.
        suffix = f"{int(time.time())}.{socket.gethostname()}.{time.time_ns()}"
        self._file_name = f"{TENSORBOARD_DIRECTORY}/events.out.tfevents.{suffix}"
        self._writer = writer = RecordWriter(str(self._directory.path / self._file_name))
        _write_event(writer, file_version="brain.Event:2")
        # This makes TensorBoard drop what a killed run wrote after its last checkpoint.
        session_start = SessionLog(status=SessionLog.START)
        _write_event(writer, step=self._env_steps + 1, session_log=session_start)
        return writer


def _write_event(writer: RecordWriter, **fields: Any) -> None:
    writer.write(Event(wall_time=time.time(), **fields).SerializeToString())
    writer.flush()


def _to_tags(metrics: dict[str, Any]) -> dict[str, Any]:
    """Return the values of `metrics` by TensorBoard tag."""
    values = {}
    for key, value in flatten_dict(metrics | {"learners": {}}).items():
        values[key if "/" in key else f"charts/{CLEANRL_NAMES.get(key, key)}"] = value
    for policy, losses in metrics["learners"].items():
        prefix = f"losses/{policy}" if len(metrics["learners"]) > 1 else "losses"
        for key, value in losses.items():
            tag = f"{prefix}/{CLEANRL_NAMES.get(key, key)}"
            values["charts/learning_rate" if key == "lr" else tag] = value
    return values
