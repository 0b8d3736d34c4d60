"""The constructor and the actor methods that shards and learners share."""

from collections.abc import Callable
from typing import Any

import torch
from ray.rllib.utils.debug import update_global_seed_if_necessary


class WorkerMixin:
    """Precedes RLlib's `EnvRunner` or `Learner` among the base classes of an actor."""

    def __init__(self, *, config: Any, **kwargs: Any):
        # RLlib gets no seed, because its way of seeding torch imports torch's compiler.
        unseeded_config = config.copy(copy_frozen=False)
        unseeded_config.seed = None
        super().__init__(**kwargs | {"config": unseeded_config})
        self.config: Any = config
        if config.seed is not None:  # for users' code that draws from the global generators
            seed = config.seed + kwargs.get("worker_index", 0)
            update_global_seed_if_necessary(seed=seed)
            torch.manual_seed(seed)

    def apply(self, func: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Call `func` on this actor, and raise its exceptions. RLlib's version logs and exits."""
        return func(self, *args, **kwargs)

    def reinitialize(self, **kwargs: Any) -> None:
        """Run the constructor for another run, which avoids the imports of a new process."""
        type(self).__init__(self, **kwargs)

    def ping(self) -> str:
        """Answer a health check."""
        return "pong"
