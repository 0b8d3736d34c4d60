"""The arrays that a shard sends to a learner."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Self

import numpy as np
import torch

from warband.envs.base import Arrays
from warband.policies.policy import Policy
from warband.policies.results import Results
from warband.policies.rollouts.frame_stack import allocate_buffer

LARGE_FIELDS = ("obs", "state", "action_mask", "memory", "actions")


@dataclass
class Rollout:
    """One trainable policy's `[time, worlds, agents, ...]` arrays, named as in `GroupStep`."""

    agents: np.ndarray  # [1, worlds, agents]: each agent's index in its group
    obs: Arrays  # in the layout of `frame_stack.write_observation`
    state: np.ndarray | None  # [time, worlds, ...], if the network uses it
    action_mask: np.ndarray
    alive: np.ndarray  # the mask of the policy loss
    ongoing: np.ndarray  # the mask of the value loss: alive, or dead with an unfinished return
    first: np.ndarray
    memory: np.ndarray  # [sequences, worlds, agents, size], from before each sequence's first step
    actions: np.ndarray
    log_prob: np.ndarray
    value: np.ndarray  # [time + 1, worlds, agents], in reward units
    final_value: np.ndarray  # of the final observation, where truncated
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    noise: np.ndarray | None  # the network's random inputs, if it has any
    fields: Arrays  # recorded by the method

    @classmethod
    def allocate(cls, policy: Policy, agents: np.ndarray, step_count: int, bptt_steps: int) -> Self:
        """Return a rollout of zeros.

        Args:
            policy: Determines the shapes, and which optional fields exist.
            agents: `[worlds, agents]` indices in the group.
            step_count: The length of the rollout.
            bptt_steps: The interval at which a recurrent network's memory is stored.
        """
        spec, network = policy.spec, policy.network
        shape = (step_count, *agents.shape)
        sequence_count = step_count // bptt_steps if network.memory_size else step_count
        state = spec.state if network.uses_state else None
        return cls(
            agents=agents[None],
            obs={
                name: allocate_buffer(part, step_count, agents.shape)
                for name, part in spec.obs_parts.items()
            },
            state=np.zeros((*shape[:2], *state.shape), state.dtype) if state else None,
            action_mask=np.zeros((*shape, sum(spec.heads)), bool),
            alive=np.zeros(shape, bool),
            ongoing=np.zeros(shape, bool),
            first=np.zeros(shape, bool),
            memory=np.zeros((sequence_count, *agents.shape, network.memory_size), np.float32),
            actions=np.zeros((*shape, spec.action_size), spec.action_dtype),
            log_prob=np.zeros(shape, np.float32),
            value=np.zeros((step_count + 1, *agents.shape), np.float32),
            final_value=np.zeros(shape, np.float32),
            reward=np.zeros(shape, np.float32),
            terminated=np.zeros(shape, bool),
            truncated=np.zeros(shape, bool),
            noise=(
                np.zeros((*shape, network.noise_size), np.float32) if network.noise_size else None
            ),
            fields={
                name: np.zeros((*shape, *field_shape), np.float32)
                for name, field_shape in policy.method.fields.items()
            },
        )

    @classmethod
    def concatenate(cls, rollouts: Sequence[Self], gpu: torch.device | None = None) -> Self:
        """Return a copy of `rollouts`, concatenated along the world axis.

        With a `gpu`, the `LARGE_FIELDS` are copied directly to it, and are tensors.
        """

        def concatenate_field(name: str, parts: list[Any]) -> Any:
            if parts[0] is None:
                return None
            if isinstance(parts[0], dict):
                return {k: concatenate_field(name, [part[k] for part in parts]) for k in parts[0]}
            if gpu and name in LARGE_FIELDS:
                return torch.cat([torch.tensor(part, device=gpu) for part in parts], dim=1)
            return np.concatenate(parts, axis=1)

        names = [entry.name for entry in fields(cls)]
        return cls(*(concatenate_field(n, [getattr(r, n) for r in rollouts]) for n in names))

    @property
    def sequence_length(self) -> int:
        """The number of steps between stored memories."""
        return len(self.alive) // len(self.memory)

    @property
    def nbytes(self) -> int:
        """The total size of the NumPy arrays."""
        arrays = [*vars(self).values(), *self.obs.values(), *self.fields.values()]
        return sum(array.nbytes for array in arrays if isinstance(array, np.ndarray))


@dataclass
class Sample:
    """One shard's share of a batch."""

    rollouts: dict[str, Rollout]  # by policy
    world_indices: range
    results: Results
    seconds: dict[str, float]  # spent on `environment` and `inference`
    outcomes: dict[str, Arrays] = field(default_factory=dict)  # of each opponent pool's games
    env_statistics: Arrays = field(default_factory=dict)  # after the rollout
