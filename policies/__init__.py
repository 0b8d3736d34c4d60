"""Networks, algorithms, rollouts, populations and checkpoints. Plain torch, without Ray."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from warband.policies.algorithms.base import Sampler, Trainer
    from warband.policies.algorithms.ppo.hooks import Method
    from warband.policies.inference import load_policy

__all__ = ["Method", "Sampler", "Trainer", "load_policy"]

_MODULE_BY_NAME = {
    "Method": ".algorithms.ppo.hooks",
    "Sampler": ".algorithms.base",
    "Trainer": ".algorithms.base",
    "load_policy": ".inference",
}


def __getattr__(name: str) -> Any:
    """Import the public names lazily, so that reading this package's settings loads no torch."""
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULE_BY_NAME[name], __name__), name)
