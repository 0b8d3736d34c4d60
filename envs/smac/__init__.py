"""A batched simulator of the StarCraft Multi-Agent Challenge (Samvelyan et al., 2019)."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from warband.envs.smac.drop_in import MultiAgentEnv, StarCraft2Env, get_map_params

__all__ = ["MultiAgentEnv", "StarCraft2Env", "get_map_params"]


def __getattr__(name: str) -> Any:
    """Import the drop-in lazily, so that listing maps and validating settings skip Numba."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module("warband.envs.smac.drop_in"), name)
