"""A sweep's directory: its definition, its event log and a run directory for each trial."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from warband.common.errors import ConfigError, RunDirectoryError
from warband.common.files import to_json, write_file_atomically
from warband.common.filesystem import is_remote, redact_credentials, to_local_path
from warband.experiments.directory_lock import lock_directory
from warband.experiments.sweeps.schedulers import SCHEDULERS
from warband.experiments.sweeps.state import EventRecord
from warband.policies.checkpoints.migrations import drop_removed_settings
from warband.tune_configs.loader import parse_overrides
from warband.tune_configs.sweep import Sweep, split_sweep_section, validate_sweep_settings
from warband.tune_configs.validation import validate_settings

FORMAT_VERSION = 1
SWEEP_FILE = "sweep.json"
EVENTS_FILE = "events.jsonl"
TRIALS_DIRECTORY = "trials"
BEST_CONFIG_FILE = "best.yaml"
RESULTS_STEM = "results"  # with the suffixes .md, .csv and .tex
MUTABLE_KEYS = ("points", "seconds", "concurrency")  # the `sweep` keys that a resume may change


def is_sweep_directory(location: str) -> bool:
    """Return whether `location` has a `sweep.json` that warband wrote."""
    if is_remote(location):
        return False
    path = to_local_path(location)
    try:
        stored = json.loads((path / SWEEP_FILE).read_bytes())
        return {"format_version", "sweep", "settings"} <= set(stored)
    except (OSError, TypeError):
        return False
    except ValueError:
        return (path / EVENTS_FILE).exists()  # `read_sweep` reports the damage


class SweepDirectory:
    """The files of the sweep at the local `path`. Use `acquire` to write to it."""

    def __init__(self, path: Path):
        self.path = path

    @classmethod
    @contextmanager
    def acquire(cls, location: str, allow_existing: bool = False) -> Iterator[Self]:
        """Create and lock the directory. A new one is removed if the block writes nothing.

        Args:
            location: A local path.
            allow_existing: Whether the directory may already hold a sweep.

        Raises:
            RunDirectoryError: If `location` is a URI, is locked or has other content.
        """
        if is_remote(location):
            raise RunDirectoryError(
                f"a sweep needs a local directory, and {redact_credentials(location)} is a URI."
            )
        path = to_local_path(location)
        with lock_directory(path, "sweep", allow_existing and is_sweep_directory(location)):
            yield cls(path)

    def get_trial_path(self, trial_id: str) -> Path:
        """Return the run directory of a trial."""
        return self.path / TRIALS_DIRECTORY / trial_id

    def write_sweep(self, sweep: Sweep) -> None:
        """Write `sweep` to `sweep.json`."""
        plan = sweep.plan.model_dump(mode="json", exclude_none=True, exclude={"methods"})
        content = {
            "format_version": FORMAT_VERSION,
            "name": sweep.name,
            "sweep": plan | {"methods": sweep.plan.methods},
            "settings": sweep.bases,
        }
        write_file_atomically(self.path / SWEEP_FILE, to_json(content, indent=2) + "\n")

    def read_sweep(self, overrides: Iterable[str] = ()) -> Sweep:
        """Return the stored sweep, without the cluster address on which it started.

        Args:
            overrides: `key=value` strings for `address` and the `sweep` keys in `MUTABLE_KEYS`.

        Raises:
            ConfigError: If another key is overridden, or the file is from a newer release.
            RunDirectoryError: If `sweep.json` is damaged.
        """
        run_changes, sweep_changes = split_sweep_section(parse_overrides(overrides))
        address = run_changes.pop("address", None)
        rejected_keys = [f"sweep.{key}" for key in sweep_changes if key not in MUTABLE_KEYS]
        if rejected_key := next(iter([*run_changes, *rejected_keys]), None):
            allowed_keys = ", ".join(f"sweep.{key}" for key in MUTABLE_KEYS)
            raise ConfigError(
                f"{rejected_key} would make trials differ. A resumed sweep accepts: {allowed_keys}."
            )
        try:
            stored = json.loads((self.path / SWEEP_FILE).read_bytes())
            if stored["format_version"] > FORMAT_VERSION:
                raise ConfigError(f"{self.path} is from a newer release: upgrade warband.")
            bases = {
                name: drop_removed_settings(base) | {"address": address}
                for name, base in stored["settings"].items()
            }
            sweep = Sweep(stored["name"], validate_sweep_settings(stored["sweep"]), bases)
        except (json.JSONDecodeError, KeyError):
            raise RunDirectoryError(f"{self.path / SWEEP_FILE} is damaged.") from None
        scheduler = sweep.plan.scheduler
        if "points" in sweep_changes and SCHEDULERS[scheduler].is_synchronous:
            raise ConfigError(
                f"sweep.points cannot change with sweep.scheduler={scheduler}, which trains all"
                " its trials synchronously."
            )
        return replace(sweep, plan=validate_sweep_settings(stored["sweep"] | sweep_changes))

    def check_same_sweep(self, sweep: Sweep) -> None:
        """Raise `RunDirectoryError` if the directory holds a sweep other than `sweep`."""
        if not is_sweep_directory(str(self.path)):
            return
        if _get_comparison_key(self.read_sweep()) != _get_comparison_key(sweep):
            raise RunDirectoryError(f"{self.path} holds a sweep with other settings.")

    def read_events(self) -> list[EventRecord]:
        """Return the records of `events.jsonl`, and truncate a last line that a kill cut short."""
        path = self.path / EVENTS_FILE
        if not path.exists():
            return []
        with open(path, "rb+") as file:
            content, newline, last_line = file.read().rpartition(b"\n")
            try:
                json.loads(last_line)
            except ValueError:
                file.truncate(len(content + newline))
            else:
                file.write(b"\n")  # the record is complete, but an editor has removed its newline
                content += newline + last_line
        try:
            return [json.loads(line) for line in content.splitlines() if line.strip()]
        except ValueError:
            raise RunDirectoryError(f"{path} is damaged.") from None

    def append_event(self, record: EventRecord) -> None:
        """Append `record` to `events.jsonl`, and flush it to disk."""
        with open(self.path / EVENTS_FILE, "a", encoding="utf-8") as file:
            file.write(to_json(record) + "\n")
            file.flush()
            os.fsync(file.fileno())


def _get_comparison_key(sweep: Sweep) -> Any:
    # Validation fills in the defaults of settings that an older release did not have.
    bases = {
        name: validate_settings(base | {"address": None}) for name, base in sweep.bases.items()
    }
    return sweep.plan.model_dump(exclude=set(MUTABLE_KEYS)), bases
