"""Conversion of a sweep file to a Tune search space."""

import os
from typing import Any

from ray import tune

from warband.common.errors import ConfigError
from warband.distributed.config import WarbandConfig
from warband.tune_configs.space import ParameterRange
from warband.tune_configs.sweep import load_sweep


def search_space(source: str | os.PathLike[str], *overrides: str) -> dict[str, Any]:
    """Return a sweep's settings, space, maps and seeds as a `param_space` for `tune.Tuner`.

    Args:
        source: The name of a shipped sweep, or the path of a sweep file.
        overrides: Strings of the form `key=value`.

    Raises:
        ConfigError: If the sweep is invalid, or has several `sweep.methods`.
    """
    sweep = load_sweep(source, overrides)
    plan = sweep.plan
    if len(sweep.bases) > 1:
        raise ConfigError("a param_space has one base config, so it cannot hold sweep.methods.")
    space = {key: _to_tune_domain(values) for key, values in plan.space.items()}
    for key, values in {"seed": plan.seeds, "env.id": plan.maps}.items():
        if values:
            space[key] = tune.grid_search(list(values)) if len(values) > 1 else values[0]
    (base,) = sweep.bases.values()
    return WarbandConfig().set(base).to_dict() | space


def _to_tune_domain(values: ParameterRange) -> Any:
    if values.grid:
        return tune.grid_search(list(values.grid))
    if values.choice:
        return tune.choice(list(values.choice))
    low, high = values.bounds
    if values.integer:
        return tune.randint(low, high + 1)
    return tune.loguniform(low, high) if values.log_uniform else tune.uniform(low, high)
