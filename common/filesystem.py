"""File access by location: a local path, or a storage URI such as `s3://bucket/run`."""

import os
import re
from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from urllib.parse import urlsplit
from urllib.request import url2pathname

from warband.common.errors import CheckpointError
from warband.common.files import replace_atomically

OBJECT_STORE_TYPES = ("s3", "gcs", "abfs")  # values of PyArrow's `FileSystem.type_name`

Location = str | os.PathLike[str]


def is_remote(location: Location) -> bool:
    """Return whether `location` is a URI with a scheme other than `file`."""
    text = os.fspath(location)
    return "://" in text and not text.startswith("file://")


def to_local_path(location: Location) -> Path:
    """Convert a path or a `file://` URI to a `Path`, and expand `~`."""
    text = os.fspath(location)
    if text.startswith("file://"):
        text = url2pathname(urlsplit(text).path)
    return Path(text).expanduser()


def redact_credentials(location: Location) -> str:
    """Return `location` without the `user:password@` of any URI in it."""
    return re.sub(r"://[^/\s]*:[^/\s]*@", "://", os.fspath(location))


def split_query(location: Location) -> tuple[str, str]:
    """Split `location` into its base and its query, such as `?endpoint_override=...`.

    The query includes the question mark. A local path has an empty query.
    """
    if not is_remote(location):
        return os.fspath(location), ""
    base, separator, query = os.fspath(location).partition("?")
    return base, separator + query


def join_location(location: Location, name: str) -> str:
    """Append the relative path `name` to `location`. A URI's query stays at the end."""
    base, query = split_query(location)
    return f"{base.rstrip('/')}/{name}{query}"


class RemoteDirectory:
    """A directory at a storage URI. As in Tune, PyArrow determines the supported schemes.

    File names are POSIX paths relative to the directory.
    """

    def __init__(self, uri: str):
        from pyarrow import fs

        self.uri = uri
        try:
            self._filesystem, root = fs.FileSystem.from_uri(uri)
        except (OSError, ValueError, ImportError) as error:
            raise CheckpointError(
                f"cannot open {redact_credentials(uri)}: {redact_credentials(str(error))}"
            ) from None
        self.root = PurePosixPath(root)

    def list_files(self) -> list[str]:
        """Return the sorted names of all files, including those in subdirectories."""
        from pyarrow import fs

        selector = fs.FileSelector(str(self.root), allow_not_found=True, recursive=True)
        files = (entry for entry in self._filesystem.get_file_info(selector) if entry.is_file)
        return sorted(str(PurePosixPath(entry.path).relative_to(self.root)) for entry in files)

    def read_file(self, name: str) -> bytes:
        """Return the content of the file `name`."""
        with self._filesystem.open_input_stream(str(self.root / name), compression=None) as file:
            return bytes(file.read())

    def write_file(self, name: str, content: bytes) -> None:
        """Write `content` to the file `name` atomically."""
        path = self.root / name
        if self._filesystem.type_name in OBJECT_STORE_TYPES:  # an upload is already atomic
            self._write_stream(path, content)
            return
        self._filesystem.create_dir(str(path.parent))
        with replace_atomically(path, rename=self._filesystem.move) as partial_path:
            self._write_stream(partial_path, content)

    def delete_file(self, name: str) -> None:
        """Delete the file `name`."""
        self._filesystem.delete_file(str(self.root / name))

    def download_files(self, names: Iterable[str], output_directory: Path) -> None:
        """Copy the files `names` to the same relative paths in `output_directory`."""
        for name in names:
            if ".." in PurePosixPath(name).parts:
                raise CheckpointError(
                    f"{redact_credentials(self.uri)} lists a file outside itself: {name}"
                )
            path = output_directory / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(self.read_file(name))

    def _write_stream(self, path: PurePosixPath, content: bytes) -> None:
        with self._filesystem.open_output_stream(str(path), compression=None) as file:
            file.write(content)
