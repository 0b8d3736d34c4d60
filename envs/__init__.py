"""Vectorized environments.

This package imports neither torch nor Ray. Numba is imported when a simulator is first built.
"""

import secrets
from functools import partial
from typing import TYPE_CHECKING, Any

from warband.common.errors import TrainingError
from warband.envs.base import BatchEnv, GroupStep, Step
from warband.envs.registry import get_options_class, make
from warband.envs.specs import ArraySpec, GroupSpec

if TYPE_CHECKING:
    from pettingzoo import ParallelEnv

__all__ = [
    "ArraySpec",
    "BatchEnv",
    "GroupSpec",
    "GroupStep",
    "Step",
    "TrainingError",
    "make",
    "parallel_env",
]


def parallel_env(
    env_id: str, /, seed: int | None = None, **options: Any
) -> "ParallelEnv[str, Any, Any]":
    """Build one world of an environment, with PettingZoo's parallel API.

    Args:
        env_id: Any id that `make` accepts.
        seed: The environment's seed. `None` chooses a random one.
        **options: The environment's options. The defaults are those of an evaluation.
    """
    from warband.envs.adapters.to_pettingzoo import ParallelEnvAdapter

    options = get_options_class(env_id).evaluation_overrides | options
    create_env = partial(make, env_id, 1, **options)  # a partial keeps the result picklable
    return ParallelEnvAdapter(env_id, create_env, secrets.randbits(31) if seed is None else seed)
