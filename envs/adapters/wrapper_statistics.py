"""The running statistics of users' wrappers, such as Gymnasium's `NormalizeObservation`.

They are part of the function that a policy has learned, so they are stored with its weights.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from warband.envs.base import Arrays

FIELDS = ("mean", "var", "count")
INNER_ENV_ATTRIBUTES = ("env", "aec_env", "par_env")


def get_statistics(env: Any) -> Arrays:
    """Return copies of the statistics in `env` and the environments that it wraps."""
    return {
        f"{name}.{field}": np.array(getattr(accumulator, field), np.float64)
        for name, _, accumulator in _find_accumulators(env)
        for field in FIELDS
    }


def set_statistics(env: Any, statistics: Arrays, frozen: bool) -> None:
    """Load `statistics` into the wrappers of `env`.

    Args:
        frozen: Stop updating them, as in an evaluation. Otherwise a wrapper that has already seen
            as many samples keeps its own.
    """
    for name, wrapper, accumulator in _find_accumulators(env):
        stored_count = statistics.get(f"{name}.count")
        if stored_count is not None and (frozen or np.all(accumulator.count < stored_count)):
            for field in FIELDS:
                setattr(accumulator, field, statistics[f"{name}.{field}"].copy()[()])
            if frozen and hasattr(type(wrapper), "update_running_mean"):
                wrapper.update_running_mean = False


def merge_statistics(parts: Iterable[Arrays]) -> Arrays:
    """Return the mean and variance of all the `parts`' samples, with the smallest count."""
    tables = [part for part in parts if part]
    if not tables:
        return {}
    merged: Arrays = {}
    for name in {key.rpartition(".")[0] for key in tables[0]}:
        means, variances, counts = (
            np.stack([table[f"{name}.{field}"] for table in tables]) for field in FIELDS
        )
        weights = counts.reshape(len(tables), -1).mean(axis=1)
        mean = np.average(means, 0, weights)
        variance = np.average(variances + (means - mean) ** 2, 0, weights)
        merged[f"{name}.mean"] = np.asarray(mean)
        merged[f"{name}.var"] = np.asarray(variance)
        merged[f"{name}.count"] = np.asarray(counts.min(axis=0))
    return merged


def list_wrappers(env: Any) -> list[Any]:
    """Return `env` and each environment inside it, outermost first."""
    chain: list[Any] = []
    while env is not None and not any(env is outer for outer in chain):
        chain.append(env)
        attributes = getattr(env, "__dict__", {})
        env = next((attributes[key] for key in INNER_ENV_ATTRIBUTES if key in attributes), None)
    return chain


def _find_accumulators(env: Any) -> Iterator[tuple[str, Any, Any]]:
    """Yield the name, the wrapper and the object for each attribute that has all of `FIELDS`."""
    index = 0
    for wrapper in reversed(list_wrappers(env)):
        for attribute, value in getattr(wrapper, "__dict__", {}).items():
            if getattr(value, "__dict__", {}).keys() >= set(FIELDS):
                yield f"{index}.{attribute}", wrapper, value
                index += 1
