"""A run's directory: its config, metrics, checkpoints and summary."""

import json
import logging
import os
import re
import secrets
import shutil
import tempfile
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any, Self

from warband.common.errors import DamagedCheckpointError, RunDirectoryError
from warband.common.files import PARTIAL_SUFFIX, to_json, write_file_atomically
from warband.common.filesystem import Location, is_remote, redact_credentials, to_local_path
from warband.common.run_paths import (
    BEST_CHECKPOINT,
    CHECKPOINTS_DIRECTORY,
    SUMMARY_FILE,
    format_checkpoint_name,
    list_run_checkpoints,
)
from warband.experiments.directory_lock import (
    create_not_empty_error,
    create_write_error,
    lock_directory,
)
from warband.experiments.metrics_file import split_records
from warband.experiments.provenance import collect_provenance
from warband.experiments.remote_sync import METRICS_FILE, RemoteSync
from warband.policies.checkpoints.format import Checkpoint
from warband.policies.checkpoints.migrations import drop_removed_settings
from warband.tune_configs.loader import SETTINGS_DIALECT, read_config_file

FORMAT_VERSION = 1
CONFIG_FILE = "config.yaml"
RUN_INFO_FILE = "run.json"
DISCARDED_METRICS_FILE = "metrics-discarded.jsonl"
DAMAGED_CHECKPOINTS_DIRECTORY = "damaged"
CHOSEN_SETTINGS_KEY = "chosen_settings"  # in `RUN_INFO_FILE`
EARLIER_BEST_KEY = "earlier_best"  # in `SUMMARY_FILE`

logger = logging.getLogger("warband")


class RunDirectory:
    """The files of one run.

    `RunDirectory(path)` reads a local run, even one in progress. `RunDirectory.acquire(location)`
    locks a run for writing, and also accepts a storage URI.

    Attributes:
        location: The run's path or URI.
        path: The directory itself or, for a run at a URI, its local copy.
    """

    def __init__(
        self, location: Location, path: Path | None = None, remote_sync: RemoteSync | None = None
    ):
        if path is None and is_remote(location):
            raise RunDirectoryError(
                f"{redact_credentials(location)} is a URI; open it with"
                " RunDirectory.acquire(location, allow_existing=True)."
            )
        self.location = os.fspath(location)
        self.path = path or to_local_path(location)
        self._remote_sync = remote_sync
        self._damaged_checkpoints: list[Path] = []  # those that `load_latest_checkpoint` skipped

    def __str__(self) -> str:
        return redact_credentials(self.location)

    @property
    def is_remote(self) -> bool:
        """Whether writes are uploaded to a storage URI."""
        return self._remote_sync is not None

    @classmethod
    @contextmanager
    def acquire(cls, location: Location, allow_existing: bool = False) -> Iterator[Self]:
        """Lock `location` for writing. A new local directory is removed if no update is logged.

        Args:
            location: A local path or a storage URI.
            allow_existing: Whether the directory may already contain a run.

        Raises:
            RunDirectoryError: If the directory is locked, has other content or is not writable.
        """
        acquire_directory = cls._acquire_remote if is_remote(location) else cls._acquire_local
        with ExitStack() as stack:
            try:
                directory = acquire_directory(os.fspath(location), allow_existing, stack)
                (directory.path / CHECKPOINTS_DIRECTORY).mkdir(exist_ok=True)
            except OSError as error:
                raise create_write_error(location, error) from None
            yield directory

    @classmethod
    def _acquire_local(cls, location: str, allow_existing: bool, stack: ExitStack) -> Self:
        path = to_local_path(location)
        run_info_path = path / RUN_INFO_FILE
        has_run = run_info_path.is_file() and _is_valid_run_info(run_info_path.read_bytes())
        stack.enter_context(lock_directory(path, "run", is_resumable=has_run and allow_existing))
        directory = cls(path)
        if not has_run:
            stack.callback(directory._remove_files_if_untrained)
        return directory

    @classmethod
    def _acquire_remote(cls, location: str, allow_existing: bool, stack: ExitStack) -> Self:
        path = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="warband-")))
        remote_sync = RemoteSync(location, path)
        remote = remote_sync.remote
        has_run = RUN_INFO_FILE in remote.list_files() and _is_valid_run_info(
            remote.read_file(RUN_INFO_FILE)
        )
        if not ((has_run and allow_existing) or remote_sync.is_empty()):
            raise create_not_empty_error(location, "run")
        stack.enter_context(remote_sync.lease.acquire())
        remote_sync.download_run()
        return cls(location, path, remote_sync)

    def _remove_files_if_untrained(self) -> None:
        if not (self.path / METRICS_FILE).exists():
            for name in (CONFIG_FILE, RUN_INFO_FILE):
                (self.path / name).unlink(missing_ok=True)
            with suppress(OSError):
                (self.path / CHECKPOINTS_DIRECTORY).rmdir()

    def read_config(self) -> dict[str, Any]:
        """Return the settings in `config.yaml`, as nested dicts that have not been validated."""
        dialect = SETTINGS_DIALECT
        if CHOSEN_SETTINGS_KEY not in self.read_json(RUN_INFO_FILE):
            dialect = dialect._replace(boolean_words=())  # up to 0.4.0, `off` was a string
        return drop_removed_settings(read_config_file(self.path / CONFIG_FILE, dialect))

    def read_summary(self) -> dict[str, Any]:
        """Return the content of `summary.json`, or an empty dict before the first checkpoint."""
        return self.read_json(SUMMARY_FILE)

    def read_metrics(self) -> list[dict[str, Any]]:
        """Return the records in `metrics.jsonl`, one per update, without any damaged lines."""
        try:
            records, _ = split_records((self.path / METRICS_FILE).read_bytes())
        except FileNotFoundError:
            return []
        return [json.loads(line) for line in records.splitlines()]

    def read_json(self, name: str) -> dict[str, Any]:
        """Return the object in the JSON file `name`, or an empty dict if there is no such file."""
        try:
            return dict(json.loads((self.path / name).read_bytes()))
        except FileNotFoundError:
            return {}
        except (ValueError, TypeError):
            raise RunDirectoryError(f"{name} in {self} is damaged.") from None

    def check_format(self) -> None:
        """Raise RunDirectoryError if a newer release wrote the directory."""
        format_version = self.read_json(RUN_INFO_FILE).get("format_version", 0)
        if format_version > FORMAT_VERSION:
            raise RunDirectoryError(
                f"{self} has format {format_version}, from a newer release: upgrade warband."
            )

    def load_latest_checkpoint(self) -> Checkpoint | None:
        """Return the latest intact checkpoint, or None if the run has never saved one.

        Raises:
            DamagedCheckpointError: If every checkpoint is damaged.
            RunDirectoryError: If the run had checkpoints and they were removed.
        """
        self.check_format()
        self._damaged_checkpoints = []
        errors = []
        for path in reversed(list_run_checkpoints(self.path)):
            try:
                return Checkpoint.load(path)
            except DamagedCheckpointError as error:
                errors.append(error)
                self._damaged_checkpoints.append(path)
        if errors:
            raise errors[0]
        if self.read_summary():
            raise RunDirectoryError(
                f"the checkpoints of {self} have been removed, so it cannot be resumed. To train"
                f" it again, pass its {CONFIG_FILE} to `warband train` with another --out."
            )
        return None

    def read_best_records(self) -> list[dict[str, Any]]:
        """Return the best checkpoint under each metric that the run has used, latest last."""
        summary = self.read_summary()
        records = filter(None, [*summary.get(EARLIER_BEST_KEY, ()), summary.get(BEST_CHECKPOINT)])
        intact = set(list_run_checkpoints(self.path)).difference(self._damaged_checkpoints)
        return [record for record in records if self.path / record["checkpoint"] in intact]

    def write_run_info(
        self, config_text: str, chosen_settings: dict[str, Any], device: str, rules_version: int
    ) -> str:
        """Write `run.json` and `config.yaml`, and return the run's id.

        A resumed run keeps its id and its first provenance. Each resumption is appended to the
        list `resumed`, with the previous config if `config_text` differs from it.
        """
        run_info = collect_provenance() | {"rules_version": rules_version, "device": device}
        if previous_info := self.read_json(RUN_INFO_FILE):
            with suppress(FileNotFoundError):
                previous_config = (self.path / CONFIG_FILE).read_text("utf-8", "backslashreplace")
                if previous_config != config_text:
                    run_info["config_before"] = previous_config
            run_info = previous_info | {"resumed": [*previous_info.get("resumed", ()), run_info]}
        run_info = {"format_version": FORMAT_VERSION, "id": secrets.token_hex(8)} | run_info
        # This file is written first, because it identifies the directory as a run.
        self.write_json(RUN_INFO_FILE, run_info | {CHOSEN_SETTINGS_KEY: chosen_settings})
        self._write_text(CONFIG_FILE, config_text)
        return str(run_info["id"])

    def rewind_to_update(self, update_number: int) -> None:
        """Prepare the directory for a run that continues after update `update_number`.

        Damaged checkpoints, damaged metrics and the metrics of later updates are moved aside.
        """
        self._move_damaged_checkpoints()
        metrics_path = self.path / METRICS_FILE
        if not metrics_path.exists():
            return
        content = metrics_path.read_bytes()
        kept, discarded = split_records(content, update_number)
        if discarded:
            with open(self.path / DISCARDED_METRICS_FILE, "ab") as file:
                file.write(discarded)
            self.upload(DISCARDED_METRICS_FILE)
        if kept != content:
            write_file_atomically(metrics_path, kept)
        if self._remote_sync:
            self._remote_sync.rewind_metrics(format_checkpoint_name(update_number))

    def _move_damaged_checkpoints(self) -> None:
        for path in self._damaged_checkpoints:
            name = f"{DAMAGED_CHECKPOINTS_DIRECTORY}/{path.name}-{secrets.token_hex(4)}"
            shutil.copytree(path, self.path / name)
            self.upload(name)
            self._remove_checkpoint(path)
            logger.warning(f"{path.name} is damaged, and has been moved to {name} in {self}.")
        self._damaged_checkpoints = []

    def append_metrics(self, metrics: dict[str, Any]) -> None:
        """Append one update's `metrics` to `metrics.jsonl`."""
        with open(self.path / METRICS_FILE, "a", encoding="utf-8") as file:
            file.write(to_json(metrics) + "\n")

    def write_json(self, name: str, content: dict[str, Any]) -> None:
        """Write `content` atomically to the file `name`."""
        self._write_text(name, to_json(content, indent=2) + "\n")

    def add_checkpoint(
        self, checkpoint: Checkpoint, subdirectory: str = CHECKPOINTS_DIRECTORY
    ) -> str:
        """Save `checkpoint` in `subdirectory`, and return its path relative to the run.

        It gets its final name only after it and the metrics up to it are on disk.
        """
        name = format_checkpoint_name(checkpoint.counters["updates"])
        path = self.path / subdirectory / name
        partial_path = path.with_name(PARTIAL_SUFFIX)
        try:
            checkpoint.save(partial_path)
            with open(self.path / METRICS_FILE, "ab") as file:
                os.fsync(file.fileno())
            if not path.exists():  # it exists when a failed upload is retried
                partial_path.rename(path)
        finally:
            shutil.rmtree(partial_path, ignore_errors=True)
        if self._remote_sync:
            self._remote_sync.upload_metrics(name)
            self._remote_sync.upload(f"{subdirectory}/{name}")
        return f"{subdirectory}/{name}"

    def prune_checkpoints(self, keep_count: int, protected_paths: Collection[str]) -> None:
        """Delete all but the latest `keep_count` checkpoints and those at `protected_paths`."""
        for path in list_run_checkpoints(self.path)[:-keep_count]:
            if path.relative_to(self.path).as_posix() not in protected_paths:
                self._remove_checkpoint(path)

    def _remove_checkpoint(self, path: Path) -> None:
        if self._remote_sync:
            self._remote_sync.delete_checkpoint(path)
        partial_path = path.with_name(PARTIAL_SUFFIX)
        shutil.rmtree(partial_path, ignore_errors=True)  # a killed run may have left one
        shutil.rmtree(path.rename(partial_path))

    def upload(self, name: str) -> None:
        """Upload the file or checkpoint `name`, if the run is at a storage URI."""
        if self._remote_sync:
            self._remote_sync.upload(name)

    def _write_text(self, name: str, text: str) -> None:
        write_file_atomically(self.path / name, text)
        self.upload(name)


def _is_valid_run_info(content: bytes) -> bool:
    """Return whether `content` is a `run.json` that warband wrote."""
    try:
        run_info = json.loads(content)
        return isinstance(run_info["format_version"], int) and "warband" in run_info["versions"]
    except (ValueError, LookupError, TypeError):
        return False


def resolve_persistent_path(location: Location) -> str:
    """Return `location`, relative to the home directory if this process is a Ray job.

    Ray deletes a job's working directory when the job ends.
    """
    is_ray_job = "working_dir_files" in Path.cwd().parts
    if is_ray_job and not is_remote(location):
        return str(Path.home() / to_local_path(location))
    return os.fspath(location)


def get_default_output_directory(name: str | None, tag: str | None = None) -> str:
    """Return `runs/NAME-TAG`, or without a `tag` an unused path `runs/NAME-DATE-TIME`."""
    safe_name = re.sub(r"[^\w.-]+", "-", name or "").strip("-.")[:50] or "run"
    suffix = tag or f"{datetime.now():%Y%m%d-%H%M%S}"
    stem = resolve_persistent_path(f"runs/{safe_name}-{suffix}")
    candidates = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
    return next(path for path in candidates if tag or not os.path.exists(path))
