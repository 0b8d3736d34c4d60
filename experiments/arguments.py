"""Normalizes the arguments that the public functions have in common."""

import os
from collections.abc import Iterable
from typing import Any

from warband.common.errors import ConfigError
from warband.common.filesystem import Location
from warband.experiments.directory_lock import Owner
from warband.experiments.run_directory import get_default_output_directory, resolve_persistent_path


def normalize_overrides(overrides: str | Iterable[str]) -> list[str]:
    """Return `overrides` as a list. A single string is one override.

    Raises:
        TypeError: If `overrides` is a dict, or has an item that is not a string.
    """
    items: list[Any] = [overrides] if isinstance(overrides, str | dict) else list(overrides)
    for item in items:
        if not isinstance(item, str):
            raise TypeError(f"overrides must be strings such as 'lr=3e-4', not {item!r}")
    return items


def normalize_locations(locations: Location | Iterable[Location]) -> list[str]:
    """Return one or several paths or URIs as a list of strings."""
    if isinstance(locations, str | os.PathLike):
        return [os.fspath(locations)]
    return [os.fspath(location) for location in locations]


def resolve_output_directory(
    output_directory: Location | None, name: str | None, owner: Owner, resume: bool
) -> str:
    """Return `output_directory` or, without one, a new directory for the experiment `name`.

    Raises:
        ConfigError: If `resume` is set without `output_directory`. The message names the `owner`.
    """
    if output_directory:
        return resolve_persistent_path(output_directory)
    if resume:
        raise ConfigError(f"--resume needs --out (output_directory), which names the {owner}.")
    return get_default_output_directory(name)
