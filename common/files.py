"""Atomic file writes and strict JSON."""

import json
import math
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePath
from typing import Any, TypeVar

PARTIAL_SUFFIX = ".partial"

PathT = TypeVar("PathT", bound=PurePath)


@contextmanager
def replace_atomically(
    path: PathT, rename: Callable[[str, str], object] = os.replace
) -> Iterator[PathT]:
    """Yield a temporary path next to `path`, and rename it to `path` if the block succeeds.

    Args:
        path: The file to create or replace.
        rename: Moves a file, given the source and the destination. Pass the `move` method of a
            PyArrow file system for a remote `path`.
    """
    partial_path = path.with_name(f".{path.name}{PARTIAL_SUFFIX}")
    yield partial_path
    rename(str(partial_path), str(path))


def write_files_atomically(contents: Mapping[Path, bytes]) -> None:
    """Write and fsync every file in `contents`, and then rename them in the mapping's order.

    No file is replaced until all are on disk, so a full disk leaves the old files intact.
    """
    with ExitStack() as stack:
        for path, content in reversed(list(contents.items())):  # the stack unwinds in reverse
            with open(stack.enter_context(replace_atomically(path)), "wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())


def write_file_atomically(path: Path, content: str | bytes) -> None:
    """Write `content` to `path`, so that a crash leaves either the old file or the new one."""
    data = content.encode(errors="replace") if isinstance(content, str) else content
    write_files_atomically({path: data})


def to_json(content: Any, indent: int | None = None) -> str:
    """Serialize `content` as strict JSON, in which NaN and infinity become null."""
    return json.dumps(_replace_non_finite(content), indent=indent)


def _replace_non_finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _replace_non_finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_replace_non_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
