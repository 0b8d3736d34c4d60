"""Runs one `Trainer` for each trainable policy, on the samples that a learner receives."""

from collections.abc import Mapping, Sequence
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from warband.common.errors import TrainingError
from warband.common.seeding import SeedStream, derive_seed
from warband.envs.adapters.wrapper_statistics import merge_statistics
from warband.policies.algorithms.all_reduce import SINGLE_PROCESS, BatchPartition
from warband.policies.algorithms.base import RunSettings, UpdateContext
from warband.policies.algorithms.registry import import_trainer_class
from warband.policies.checkpoints.format import Weights
from warband.policies.metrics import RecentResults
from warband.policies.policy import Policy
from warband.policies.results import Results
from warband.policies.rollouts.buffer import Rollout, Sample
from warband.policies.threads import use_torch_threads

SAMPLING_PHASES = ("environment", "inference")


class TrainingState(NamedTuple):
    """Host copies of everything that later updates depend on, by policy."""

    weights: Weights
    trainer_states: Weights


class MultiPolicyTrainer:
    """The work of one learner, without Ray.

    Args:
        policies: The trainable policies by name. They are moved to `device`.
        settings: The run's settings.
        device: Where the updates run.

    Attributes:
        all_reduce_group: The learners that share each batch. Set it before the first update.
    """

    def __init__(self, policies: Mapping[str, Policy], settings: RunSettings, device: torch.device):
        self.policies = policies
        self.settings = settings
        self.thread_count: int = settings.learners.threads or 1
        self.all_reduce_group = SINGLE_PROCESS
        self._gpu = device if device.type == "cuda" else None
        self._recent_results = RecentResults()
        options = settings.algorithm.options
        trainer_class = import_trainer_class(settings.algorithm.id, options)
        self.trainers = {
            name: trainer_class(policy.to(device), settings, **options)
            for name, policy in policies.items()
        }

    def update(
        self,
        samples: Sequence[Sample],
        update_index: int,
        progress: float,
        include_state: bool = True,
    ) -> dict[str, Any]:
        """Update every policy, and return a report of the update and its samples.

        Args:
            samples: This learner's share of the batch. It may be empty.
            update_index: The number of earlier updates in the run.
            progress: From 0 to 1, by the nearest `stop` limit.
            include_state: Whether the report's `state` is the new `TrainingState`, or None.

        Raises:
            TrainingError: A loss or a weight is not finite.
        """
        start_time = perf_counter()
        world_indices = np.array([i for sample in samples for i in sample.world_indices], int)
        seed = derive_seed(self.settings.seed or 0, SeedStream.MINIBATCHES, update_index)
        partition = BatchPartition(self.all_reduce_group, world_indices, self.settings.env.worlds)
        context = UpdateContext(update_index, progress, np.random.default_rng(seed), partition)
        env_statistics = merge_statistics(sample.env_statistics for sample in samples)

        agent_steps = 0
        rewards: dict[str, float] = {}  # of the first policy
        losses: dict[str, dict[str, Any]] = {}
        for name, trainer in self.trainers.items():
            trainer.policy.env_statistics = env_statistics or trainer.policy.env_statistics
            rollout = self._concatenate_rollouts(name, samples)
            agent_steps += int(np.count_nonzero(rollout.alive))
            if not rewards:
                rewards["sum"] = float(rollout.reward.sum(where=rollout.ongoing))
                rewards["count"] = int(np.count_nonzero(rollout.ongoing))
            with use_torch_threads(self.thread_count):
                losses[name] = _convert_to_floats(trainer.update(rollout, context))

        state = TrainingState(self.get_weights(), self.state_dict()) if include_state else None
        self._check_finite(losses, state.weights if state else {}, update_index)
        seconds = {
            phase: max((sample.seconds[phase] for sample in samples), default=0.0)
            for phase in SAMPLING_PHASES
        }
        return {
            "state": state,
            "losses": losses,
            "env_steps": len(world_indices) * self.settings.rollout_length,
            "agent_steps": agent_steps,
            "rewards": rewards,
            "summary": self._recent_results.add(Results.join(s.results for s in samples)),
            "games": [sample.outcomes for sample in samples],
            "seconds": seconds | {"learning": perf_counter() - start_time},
            "gpu_bytes": torch.cuda.memory_reserved() if self._gpu else 0,
        }

    def get_weights(self) -> Weights:
        """Return a host copy of each policy's weights."""
        return {name: policy.get_weights() for name, policy in self.policies.items()}

    def set_weights(self, weights: Weights) -> None:
        """Replace the weights of the policies that `weights` names."""
        for name, policy_weights in weights.items():
            self.trainers[name].set_weights(policy_weights)

    def state_dict(self) -> Weights:
        """Return a host copy of each trainer's `state_dict`."""
        return {
            name: {key: _copy_to_host(value) for key, value in trainer.state_dict().items()}
            for name, trainer in self.trainers.items()
        }

    def load_state_dict(self, state: Weights) -> None:
        """Restore every trainer, and forget the recent episodes. A file omits an empty state."""
        self._recent_results = RecentResults()
        for name, trainer in self.trainers.items():
            # Copied, because a trainer may keep an array and modify it.
            trainer.load_state_dict({k: v.copy() for k, v in state.get(name, {}).items()})

    def _concatenate_rollouts(self, name: str, samples: Sequence[Sample]) -> Rollout:
        rollouts = [sample.rollouts[name] for sample in samples]
        if not rollouts:  # this learner's shards are down: use one world without living agents
            policy, settings = self.policies[name], self.settings
            agents = np.arange(policy.spec.agents)[None]
            rollouts = [
                Rollout.allocate(policy, agents, settings.rollout_length, settings.bptt_steps)
            ]
        return Rollout.concatenate(rollouts, self._gpu)

    def _check_finite(
        self, losses: Mapping[str, Mapping[str, Any]], weights: Weights, update_index: int
    ) -> None:
        for name, metrics in losses.items():
            keys = self.trainers[name].finite_metric_names
            values = {key: metrics[key] for key in keys if key in metrics} | weights.get(name, {})
            for key, value in values.items():
                if not np.isfinite(value).all():
                    raise TrainingError(
                        f"{key} of {name} is not finite at update {update_index + 1}, which is"
                        " discarded. Lower lr, or scale the environment's rewards and observations"
                        " down."
                    )


def _convert_to_floats(metrics: Mapping[str, Any]) -> dict[str, Any]:
    def convert_value(value: Any) -> Any:
        if isinstance(value, Mapping):
            return _convert_to_floats(value)
        return float(value.detach() if isinstance(value, Tensor) else value)

    return {name: convert_value(value) for name, value in metrics.items()}


def _copy_to_host(value: np.ndarray | Tensor) -> np.ndarray:
    if isinstance(value, Tensor):
        return value.detach().cpu().numpy().copy()
    return np.array(value)
