"""Validates and writes the files that `evaluate`, `record_replay` and the others produce."""

import os
from collections.abc import Collection
from pathlib import Path
from tempfile import TemporaryFile

from warband.common.errors import ConfigError, RunDirectoryError
from warband.common.files import write_file_atomically
from warband.common.filesystem import Location

TEMPLATES_DIRECTORY = Path(__file__).with_name("templates")


def validate_output_path(location: Location, suffixes: Collection[str]) -> Path:
    """Return `location` as a path, after checking that the file can be written.

    Raises:
        ConfigError: If it is a URI or a directory, or does not end in one of `suffixes`.
        RunDirectoryError: If its nearest existing parent directory is not writable.
    """
    path = Path(location).expanduser()
    if path.suffix.lower() not in suffixes:
        raise ConfigError(f"{location} must end in {' or '.join(suffixes)}.")
    if "://" in os.fspath(location) or path.is_dir():
        raise ConfigError(f"{location} must name a local file.")
    try:
        directory = next(parent for parent in path.absolute().parents if parent.exists())
        TemporaryFile(dir=directory).close()
    except OSError as error:
        raise RunDirectoryError(f"cannot write {path}: {error.strerror}.") from None
    return path


def write_output_file(path: Path, content: str | bytes) -> None:
    """Write `content` atomically to `path`, creating its parents, or raise RunDirectoryError."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_file_atomically(path, content)
    except OSError as error:
        raise RunDirectoryError(f"cannot write {path}: {error.strerror}.") from None


def render_template(name: str, **variables: object) -> str:
    """Render the Jinja template `name`, escaping every variable that is not marked as safe."""
    from jinja2 import Environment, FileSystemLoader

    environment = Environment(loader=FileSystemLoader(TEMPLATES_DIRECTORY), autoescape=True)
    return environment.get_template(name).render(variables)
