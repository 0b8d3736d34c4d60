"""Exclusive use of the local output directory of a run or a sweep."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

from filelock import FileLock, Timeout

from warband.common.errors import RunDirectoryError
from warband.common.files import PARTIAL_SUFFIX
from warband.common.filesystem import Location, redact_credentials
from warband.common.run_paths import CHECKPOINTS_DIRECTORY

LOCK_FILE = ".lock"

Owner = Literal["run", "sweep"]


@contextmanager
def lock_directory(path: Path, owner: Owner, is_resumable: bool) -> Iterator[None]:
    """Create and lock the directory `path`. The lock also ends if the process is killed.

    If the block writes nothing, the lock file and a newly created directory are removed.

    Args:
        path: The output directory.
        owner: What writes to the directory, for error messages.
        is_resumable: Whether the caller will resume what the directory contains. Otherwise the
            directory must be unused.

    Raises:
        RunDirectoryError: If the directory is locked, has other content or is not writable.
    """
    lock = FileLock(path / LOCK_FILE, timeout=0)
    try:
        existed = path.exists()
        path.mkdir(parents=True, exist_ok=True)
        if not (is_resumable or is_unused_directory(path)):
            raise create_not_empty_error(path, owner)
        lock.acquire()
    except Timeout:
        raise create_locked_error(path, owner) from None
    except OSError as error:
        raise create_write_error(path, error) from None
    try:
        yield
    finally:
        with suppress(OSError):
            if os.listdir(path) == [LOCK_FILE]:
                (path / LOCK_FILE).unlink()
                if not existed:
                    path.rmdir()
        lock.release()


def is_unused_directory(directory: Path) -> bool:
    """Return whether `directory` is empty, apart from what a kill before the first write leaves."""
    names = set(os.listdir(directory))
    if LOCK_FILE in names and not (directory / LOCK_FILE).stat().st_size:
        names.remove(LOCK_FILE)
        names = {name for name in names if not name.endswith(f".json{PARTIAL_SUFFIX}")}
        checkpoints = directory / CHECKPOINTS_DIRECTORY
        if checkpoints.is_dir() and not os.listdir(checkpoints):
            names.remove(CHECKPOINTS_DIRECTORY)
    return not names


def create_locked_error(location: Location, owner: Owner) -> RunDirectoryError:
    """Return the error for a `location` that another process has locked."""
    return RunDirectoryError(
        f"{redact_credentials(location)} is in use by a {owner} that is still running."
    )


def create_not_empty_error(location: Location, owner: Owner) -> RunDirectoryError:
    """Return the error for a `location` whose content must not be overwritten."""
    return RunDirectoryError(
        f"{redact_credentials(location)} is in use, and nothing is overwritten. Choose another"
        f" output directory (--out). If it has a valid {owner}.json, `warband resume` continues"
        f" its {owner}."
    )


def create_write_error(location: Location, error: OSError) -> RunDirectoryError:
    """Return the error for a `location` that raised `error` on a write."""
    return RunDirectoryError(
        f"cannot write to {redact_credentials(location)}: {error.strerror or error}."
    )
