"""Conversion between nested dicts of arrays and the flat `OUTER/INNER` keys of safetensors."""

from collections.abc import Mapping

import numpy as np


def flatten_arrays(nested: Mapping[str, Mapping[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """Return `nested[outer][inner]` under the key `outer/inner`. Only `inner` may have a slash."""
    if invalid_names := [name for name in nested if "/" in name]:
        raise ValueError(f"a group name must not contain a slash: {invalid_names[0]}")
    return {
        f"{outer}/{inner}": array
        for outer, arrays in nested.items()
        for inner, array in arrays.items()
    }


def unflatten_arrays(flat: Mapping[str, np.ndarray]) -> dict[str, dict[str, np.ndarray]]:
    """Invert `flatten_arrays`: split each key of `flat` at its first slash."""
    nested: dict[str, dict[str, np.ndarray]] = {}
    for key, array in flat.items():
        outer, _, inner = key.partition("/")
        nested.setdefault(outer, {})[inner] = array
    return nested
