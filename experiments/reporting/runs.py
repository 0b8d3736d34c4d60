"""Finds and reads the runs of a report. It takes no locks and writes nothing to them."""

import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow
import pyarrow.compute
import pyarrow.json

from warband.common.errors import ConfigError, RunDirectoryError
from warband.common.filesystem import (
    RemoteDirectory,
    is_remote,
    redact_credentials,
    to_local_path,
)
from warband.common.options import suggest_name
from warband.common.run_paths import (
    BEST_CHECKPOINT,
    CHECKPOINTS_DIRECTORY,
    SNAPSHOTS_DIRECTORY,
    SUMMARY_FILE,
)
from warband.experiments.metrics_file import parse_update_number, split_records
from warband.experiments.remote_sync import METRICS_FILE, METRICS_PARTS_DIRECTORY
from warband.experiments.run_directory import CONFIG_FILE, RUN_INFO_FILE, RunDirectory
from warband.experiments.sweeps.directory import SWEEP_FILE, TRIALS_DIRECTORY, SweepDirectory

MAX_RUNS = 5000
MAX_SEARCH_DEPTH = 4
PHASES = ("environment", "inference", "learning", "evaluation", "rating")
DEFAULT_METRICS = ("win_rate", "lifetime", "return")  # in order of preference
JSON_BLOCK_BYTES = 2**24  # a metrics record must fit in one block


class SweepInfo(NamedTuple):
    """The sweep that a run belongs to."""

    directory: Path
    metric: str
    is_minimized: bool
    swept_keys: tuple[str, ...]


class Series(NamedTuple):
    """The finite values of one metric, with the world steps and training time of each."""

    steps: np.ndarray
    seconds: np.ndarray
    values: np.ndarray


@dataclass
class RunData:
    """What a report uses of one run.

    Attributes:
        location: Its path or URI, without credentials.
        settings: Its config by dotted key, and its `rules_version`.
        point_label: In a sweep, a label such as "point 3".
        last_record: The last record of its metrics.
        training: The series from training episodes, by metric.
        evaluation: The series from evaluations, by metric.
        phase_seconds: The total time of each of `PHASES`.
        ratings: The latest rating, by player.
        tasks: The latest statistics, by task.
    """

    location: str
    settings: dict[str, Any]
    is_finished: bool
    sweep: SweepInfo | None
    point_label: str
    last_record: dict[str, Any]
    training: dict[str, Series]
    evaluation: dict[str, Series]
    phase_seconds: dict[str, float]
    ratings: dict[str, Any]
    tasks: dict[str, Any]
    damaged_record_count: int


def read_runs(locations: Sequence[str], metric: str | None) -> list[RunData]:
    """Read every run at or below `locations`, each once.

    Args:
        metric: The metric to read. None reads a sweep's own and `DEFAULT_METRICS`.

    Raises:
        ConfigError: If `locations` is empty, or no run reports `metric`.
        RunDirectoryError: If a location holds no run, or a run cannot be read.
    """
    if not locations:
        raise ConfigError("directories is empty; a report needs at least one run or sweep.")
    found = dict(entry for location in locations for entry in _find_runs(location))
    if len(found) > MAX_RUNS:
        raise RunDirectoryError(
            f"found {len(found):,} runs; the maximum for a report is {MAX_RUNS:,}."
        )
    runs = []
    sweeps: dict[Path, SweepInfo | None] = {}
    for location in found.values():
        if is_remote(location):
            with tempfile.TemporaryDirectory() as local_copy:
                _download_run(location, Path(local_copy))
                runs.append(_read_run(location, Path(local_copy), None, metric))
            continue
        path = Path(location).resolve()
        sweep_path = path.parent.parent
        if path.parent.name == TRIALS_DIRECTORY and sweep_path not in sweeps:
            sweeps[sweep_path] = _read_sweep_info(sweep_path)
        runs.append(_read_run(location, path, sweeps.get(sweep_path), metric))

    if metric and not any(run.training or run.evaluation for run in runs):
        reported_metrics = dict.fromkeys(
            key for run in runs for key, value in run.last_record.items() if type(value) is float
        )
        raise ConfigError(f"no run reports {metric}. {suggest_name(metric, reported_metrics)}")
    return runs


def _find_runs(location: str) -> Iterator[tuple[str, str]]:
    """Yield the canonical location of each run, and the location to display."""
    if is_remote(location):
        yield location, location
        return
    path = to_local_path(location)
    is_in_checkpoints = path.parent.name in (CHECKPOINTS_DIRECTORY, SNAPSHOTS_DIRECTORY)
    # A checkpoint stands for its run.
    if path.name == BEST_CHECKPOINT and not path.exists():
        path = path.parent
    elif is_in_checkpoints and not (path / CONFIG_FILE).exists():
        path = path.parent.parent
    if not path.is_dir():
        raise RunDirectoryError(f"{location} is not a directory; pass that of a run or a sweep.")
    run_paths = [
        info_file.parent
        for depth in range(MAX_SEARCH_DEPTH + 1)
        for info_file in path.glob("*/" * depth + RUN_INFO_FILE)
        if info_file.with_name(CONFIG_FILE).exists()
    ]
    if not run_paths:
        raise RunDirectoryError(f"{location} holds no run, or none that has started.")
    for run_path in sorted(run_paths, key=_get_natural_sort_key):
        yield str(run_path.resolve()), str(run_path)


def _get_natural_sort_key(path: Path) -> list[str]:
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", str(path))]


def _download_run(uri: str, destination: Path) -> None:
    try:
        remote = RemoteDirectory(uri)
        names = remote.list_files()
        if CONFIG_FILE not in names:
            raise RunDirectoryError(f"{redact_credentials(uri)} is not a run's directory.")
        metadata = [name for name in names if name in (CONFIG_FILE, RUN_INFO_FILE, SUMMARY_FILE)]
        remote.download_files(metadata, destination)
        parts = [name for name in names if name.startswith(f"{METRICS_PARTS_DIRECTORY}/update")]
        (destination / METRICS_FILE).write_bytes(b"".join(map(remote.read_file, parts)))
    except OSError as error:
        reason = redact_credentials(str(error))
        raise RunDirectoryError(f"cannot read {redact_credentials(uri)}: {reason}") from None


def _read_sweep_info(path: Path) -> SweepInfo | None:
    if not (path / SWEEP_FILE).exists():
        return None
    plan = SweepDirectory(path).read_sweep().plan
    return SweepInfo(path, plan.metric, plan.mode == "min", tuple(plan.space))


def _read_run(location: str, path: Path, sweep: SweepInfo | None, metric: str | None) -> RunData:
    directory = RunDirectory(location, path)
    directory.check_format()
    settings = _read_flat_settings(directory)
    records, damaged_record_count = _read_records(directory)
    last_record = records[-1].as_py() if len(records) else {}
    summary = directory.read_json(SUMMARY_FILE)
    # A run that is resumed with a higher limit keeps its finished summary until it next saves.
    is_summary_current = summary.get("updates", 0) >= last_record.get("updates", 1)
    metrics = [metric] if metric else [*([sweep.metric] if sweep else []), *DEFAULT_METRICS]
    return RunData(
        location=redact_credentials(location),
        settings=settings,
        is_finished=bool(summary.get("finished", True)) and is_summary_current,
        sweep=sweep,
        point_label=re.sub(r"-(map|seed)-.*", "", path.name).replace("-", " ") if sweep else "",
        last_record=last_record,
        training=_extract_series(records, metrics),
        evaluation=_extract_series(records, metrics, prefix="evaluation."),
        phase_seconds={
            phase: float(np.nansum(_get_numeric_column(records, f"seconds.{phase}")))
            for phase in PHASES
        },
        ratings=_get_latest_entries(records, "rating"),
        tasks=_get_latest_entries(records, "evaluation.tasks")
        or _get_latest_entries(records, "tasks"),
        damaged_record_count=damaged_record_count,
    )


def _read_flat_settings(directory: RunDirectory) -> dict[str, Any]:
    settings = {"rules_version": directory.read_json(RUN_INFO_FILE).get("rules_version")}
    for name, value in directory.read_config().items():
        if value and isinstance(value, dict):
            settings |= {f"{name}.{key}": entry for key, entry in value.items()}
        else:
            settings[name] = value
    if "env.id" not in settings:
        raise RunDirectoryError(f"{CONFIG_FILE} in {directory} is damaged: it has no env.id.")
    return settings


def _read_records(directory: RunDirectory) -> tuple[Any, int]:
    """Return the metrics as an Arrow struct array, and the number of damaged lines skipped."""
    path = directory.path / METRICS_FILE
    try:
        content = path.read_bytes() if path.exists() else b""
        last_line_offset = content.rfind(b"\n") + 1
        if parse_update_number(content[last_line_offset:]) is None:  # partly written, or truncated
            content = content[:last_line_offset]
        with suppress(pyarrow.ArrowInvalid):
            return _parse_records(content), 0
        intact, damaged = split_records(content)
        return _parse_records(intact or content), damaged.count(b"\n")
    except (OSError, pyarrow.ArrowInvalid) as error:
        raise RunDirectoryError(f"cannot read {METRICS_FILE} in {directory}: {error}") from None


def _parse_records(content: bytes) -> Any:
    if not content or content.isspace():
        return pyarrow.array([], pyarrow.struct([]))
    options = pyarrow.json.ReadOptions(block_size=JSON_BLOCK_BYTES)
    return pyarrow.json.read_json(pyarrow.BufferReader(content), options).to_struct_array()


def _extract_series(records: Any, metrics: list[str], prefix: str = "") -> dict[str, Series]:
    """Return the series of each of `metrics` that has a finite value under the key `prefix`."""
    steps = _get_numeric_column(records, "env_steps")
    seconds = _get_numeric_column(records, "train_seconds")
    series = {}
    for metric in metrics:
        values = _get_numeric_column(records, prefix + metric)
        is_finite = np.isfinite(values)
        if is_finite.any():
            series[metric] = Series(steps[is_finite], seconds[is_finite], values[is_finite])
    return series


def _find_column(records: Any, key: str) -> Any:
    """Return the column at the dotted `key`, or None. A task or player name may contain dots."""
    if not pyarrow.types.is_struct(records.type):
        return None
    for name in records.type.names:
        if key == name:
            return pyarrow.compute.struct_field(records, [name])
        if key.startswith(f"{name}."):
            child = pyarrow.compute.struct_field(records, [name])
            column = _find_column(child, key.removeprefix(f"{name}."))
            if column is not None:
                return column
    return None


def _get_numeric_column(records: Any, key: str) -> np.ndarray:
    """Return the column at `key` as floats, with NaN wherever it has no number."""
    column = _find_column(records, key)
    if column is None or not (
        pyarrow.types.is_floating(column.type) or pyarrow.types.is_integer(column.type)
    ):
        return np.full(len(records), np.nan)
    return np.asarray(column.cast("float64"), float)


def _get_latest_entries(records: Any, key: str) -> dict[str, Any]:
    """Return the non-empty entries of the last non-null dict at `key`."""
    column = _find_column(records, key)
    values: Any = () if column is None else column.drop_null()
    if not len(values):
        return {}
    return {name: entry for name, entry in values[-1].as_py().items() if entry}
