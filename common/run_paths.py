"""The layout of a run directory, and the resolution of a location to a checkpoint in it."""

import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from warband.common.errors import CheckpointError
from warband.common.filesystem import (
    Location,
    RemoteDirectory,
    is_remote,
    join_location,
    redact_credentials,
    split_query,
    to_local_path,
)

MANIFEST_FILE = "manifest.json"  # in a checkpoint directory
SUMMARY_FILE = "summary.json"
CHECKPOINTS_DIRECTORY = "checkpoints"
SNAPSHOTS_DIRECTORY = "snapshots"
CHECKPOINT_NAME_PREFIX = "update-"
CHECKPOINT_NAME_DIGITS = 9
BEST_CHECKPOINT = "best"  # `RUN/best` resolves to the checkpoint under this key of the summary
GITIGNORE_HINT = (
    ". `ray job submit` uploads files that git ignores only with RAY_RUNTIME_ENV_IGNORE_GITIGNORE=1"
)


def format_checkpoint_name(updates: int) -> str:
    """Return the directory name of the checkpoint that is saved after `updates` updates."""
    return f"{CHECKPOINT_NAME_PREFIX}{updates:0{CHECKPOINT_NAME_DIGITS}d}"


def list_run_checkpoints(run_directory: Path) -> list[Path]:
    """Return the checkpoint directories in `run_directory`, oldest first."""
    pattern = CHECKPOINT_NAME_PREFIX + "[0-9]" * CHECKPOINT_NAME_DIGITS
    return sorted((run_directory / CHECKPOINTS_DIRECTORY).glob(pattern))


def find_checkpoint(path: Path) -> Path:
    """Resolve the local `path` to a checkpoint directory.

    Args:
        path: A checkpoint directory, a run directory for its latest checkpoint, or `RUN/best`.

    Raises:
        CheckpointError: `path` is not a directory, or the run has no such checkpoint.
    """
    summary_path = path.parent / SUMMARY_FILE
    if path.name == BEST_CHECKPOINT and not path.exists() and summary_path.exists():
        best = json.loads(summary_path.read_bytes()).get(BEST_CHECKPOINT)
        if not best:
            raise CheckpointError(f"the run in {path.parent} has scored no checkpoint")
        return path.parent / str(best["checkpoint"])
    if not path.is_dir():
        is_in_ray_job = "working_dir_files" in path.absolute().parts
        hint = GITIGNORE_HINT if is_in_ray_job else ""
        raise CheckpointError(
            f"{path} is not a directory; expected a run directory or a checkpoint directory{hint}"
        )
    if (path / CHECKPOINTS_DIRECTORY).is_dir() and not (path / MANIFEST_FILE).exists():
        checkpoints = list_run_checkpoints(path)
        if not checkpoints:
            raise CheckpointError(f"the run in {path} has saved no checkpoint")
        return checkpoints[-1]
    return path


@contextmanager
def open_checkpoint_directory(location: Location) -> Iterator[tuple[Path, str]]:
    """Resolve `location` as `find_checkpoint` does, and download the checkpoint if it is remote.

    Yields:
        A local directory with the checkpoint's files, which is valid inside the block, and the
        checkpoint's permanent location.
    """
    if not is_remote(location):
        directory = find_checkpoint(to_local_path(location))
        yield directory, str(directory)
        return
    base, query = split_query(location)
    base = base.rstrip("/")
    selects_best = base.endswith(f"/{BEST_CHECKPOINT}")
    uri = base.removesuffix(f"/{BEST_CHECKPOINT}") + query
    with tempfile.TemporaryDirectory() as temporary_directory:
        local_root = Path(temporary_directory)
        try:
            subdirectory = _download_checkpoint(RemoteDirectory(uri), local_root, selects_best)
            checkpoint_uri = join_location(uri, str(subdirectory)) if subdirectory.parts else uri
            yield local_root / subdirectory, checkpoint_uri
        except (CheckpointError, OSError) as error:
            message = str(error).replace(temporary_directory, ".")
            raise CheckpointError(f"{redact_credentials(uri)}: {message}") from None


def _download_checkpoint(
    remote: RemoteDirectory, local_root: Path, selects_best: bool
) -> PurePosixPath:
    """Download one checkpoint to `local_root`, and return its path relative to `remote`."""
    names = remote.list_files()
    # The summary and the manifests suffice to select the checkpoint.
    index_files = [
        name
        for name in names
        if (name == SUMMARY_FILE or name.endswith(MANIFEST_FILE))
        and not name.startswith(SNAPSHOTS_DIRECTORY)
    ]
    remote.download_files(index_files, local_root)
    directory = find_checkpoint(local_root / BEST_CHECKPOINT if selects_best else local_root)
    subdirectory = PurePosixPath(directory.relative_to(local_root).as_posix())
    checkpoint_files = [name for name in names if PurePosixPath(name).parent == subdirectory]
    remote.download_files(checkpoint_files, local_root)
    return subdirectory
