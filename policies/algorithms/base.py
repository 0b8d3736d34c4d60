"""The two halves of an algorithm: a `Sampler` collects rollouts and a `Trainer` learns from them.

Neither depends on Ray. A shard hosts one sampler, and a learner one trainer for each policy.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple, TypeAlias

import numpy as np
from torch import Tensor

from warband.common.errors import ConfigError
from warband.envs.base import Arrays, BatchEnv
from warband.policies.algorithms.all_reduce import BatchPartition
from warband.policies.checkpoints.format import Weights
from warband.policies.policy import Policy
from warband.policies.population.assignment import Population
from warband.policies.rollouts.buffer import Rollout, Sample

# A `warband.tune_configs.Settings`. That class is in a layer which this one must not import.
RunSettings: TypeAlias = Any


class Sampler(ABC):
    """Collects rollouts from a batch of worlds.

    Args:
        env: The worlds.
        world_indices: Their global indices.
        population: Assigns the agents to players.
        policies: The sampler's own copy of each trainable policy, by name.
        settings: The run's settings, with the seed drawn.
    """

    def __init__(
        self,
        env: BatchEnv,
        world_indices: range,
        population: Population,
        policies: Mapping[str, Policy],
        settings: RunSettings,
    ):
        self.env = env
        self.world_indices = world_indices
        self.population = population
        self.policies = policies
        self.settings = settings

    @abstractmethod
    def collect(self, weights: Weights, rollout_index: int) -> Sample:
        """Collect one rollout for each trainable policy.

        Args:
            weights: The weights of each trainable policy, and each opponent pool, by name.
            rollout_index: The number of earlier rollouts in the run. For exact resumption, derive
                all randomness from it and `settings.seed`.
        """

    @abstractmethod
    def state_dict(self) -> Arrays:
        """Return copies of the state between rollouts, or `{}` if `env` cannot be saved.

        Every array is `[worlds, ...]`, so that a run can resume with another number of shards.
        """

    @abstractmethod
    def load_state_dict(self, state: Arrays) -> None:
        """Restore the rows of a `state_dict` that belong to `world_indices`."""


class UpdateContext(NamedTuple):
    """The inputs of an update other than the rollout."""

    update_index: int  # the number of earlier updates in the run
    progress: float  # from 0 to 1, by the nearest `stop` limit
    rng: np.random.Generator  # seeded from the run's seed and `update_index`
    partition: BatchPartition | None = None  # this learner's part of the batch


class Trainer(ABC):
    """Updates one policy from rollouts.

    The options in the `algorithm` section of the settings are passed to a subclass's constructor
    as keyword arguments.

    Args:
        policy: The policy to train, already on the learner's device.
        settings: The run's settings.

    Attributes:
        sampler_class: Collects this algorithm's rollouts. None selects `RolloutSampler`.
        supports_multiple_learners: Whether `update` sums its gradients over all learners, through
            `context.partition`.
        supports_method: Whether `update` calls all the hooks of `policy.method`.
        finite_metric_names: NaN or infinity in one of these metrics, as in a weight, ends the run.
    """

    sampler_class: ClassVar[type[Sampler] | None] = None
    supports_multiple_learners: ClassVar[bool] = False
    supports_method: ClassVar[bool] = False
    finite_metric_names: ClassVar[tuple[str, ...]] = ()

    def __init__(self, policy: Policy, settings: RunSettings):
        self.policy = policy
        self.settings = settings

    @classmethod
    def check_supported(cls, policy: Policy, settings: RunSettings) -> None:
        """Raise ConfigError if this class cannot train `policy` with `settings`.

        It is called before Ray starts.
        """
        prefix = f"algorithm.id={settings.algorithm.id} does not support"
        if settings.learners.count > 1 and not cls.supports_multiple_learners:
            raise ConfigError(
                f"{prefix} learners.count={settings.learners.count}; it must be 0 or 1."
            )
        if settings.method.id and not cls.supports_method:
            raise ConfigError(f"{prefix} method.id={settings.method.id}; it must be null.")

    @abstractmethod
    def update(self, rollout: Rollout, context: UpdateContext) -> Mapping[str, Any]:
        """Update `policy` in place.

        Returns:
            Metrics by name: numbers, scalar tensors, or dicts of those.
        """

    @abstractmethod
    def state_dict(self) -> Mapping[str, np.ndarray | Tensor]:
        """Return everything but the policy's weights that later updates depend on.

        The result is copied to the driver after every update, and stored in checkpoints.
        """

    @abstractmethod
    def load_state_dict(self, state: Arrays) -> None:
        """Restore a `state_dict`, whose values have been converted to NumPy arrays."""

    def set_weights(self, weights: Arrays) -> None:
        """Replace the policy's weights. Override it to also reset a copy, such as a target network.

        When a run resumes, `load_state_dict` is called afterwards.
        """
        self.policy.set_weights(weights)
