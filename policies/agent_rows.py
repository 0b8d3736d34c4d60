"""Maps between the `[worlds, agents, ...]` tensors of one step and a network's `[rows, ...]`.

`Policy.step` takes either mapping: `LivingRows` to sample quickly, or `AllRows` to be exported.
"""

from abc import ABC, abstractmethod

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from warband.policies.networks.base import PackedSequenceIndex, pack_sequences


class AgentRows(ABC):
    """A selection of agent slots. The attributes are the fields of `NetworkInput`."""

    living: PackedSequenceIndex
    all_agents: PackedSequenceIndex | None
    alive_mask: Tensor | None = None

    @abstractmethod
    def gather(self, values: Tensor) -> Tensor:
        """Return the selected rows of `[worlds, agents, ...]` `values`."""

    def gather_obs(self, obs: Tensor) -> Tensor:
        """Like `gather`, but no value of a dead agent, which may be NaN, is in the result."""
        return self.gather(obs)

    @abstractmethod
    def scatter(self, rows: Tensor) -> Tensor:
        """Return `[rows, ...]` values as `[worlds, agents, ...]`, with zeros for dead agents."""

    def restore_dead_memory(self, memory: Tensor, previous_memory: Tensor) -> Tensor:
        """Return `memory`, in which dead agents have their `previous_memory`."""
        return memory


class LivingRows(AgentRows):
    """Selects only the living agents, so the number of rows depends on the data."""

    def __init__(
        self, alive: np.ndarray, first: np.ndarray, needs_all_agents: bool, device: torch.device
    ):
        """`alive` and `first` are boolean `[worlds, agents]` arrays."""
        self._shape = alive.shape
        self.living = pack_sequences(alive[None], first[None])
        self.all_agents = None
        if needs_all_agents:
            self.all_agents = pack_sequences(np.ones_like(first[None]), first[None])
        if device.type != "cpu":
            self.living, self.all_agents = tree_map_only(
                Tensor, lambda tensor: tensor.to(device), (self.living, self.all_agents)
            )

    def gather(self, values: Tensor) -> Tensor:
        return values.flatten(0, 1).index_select(0, self.living.rows)

    def scatter(self, rows: Tensor) -> Tensor:
        slots = rows.new_zeros(self._shape + rows.shape[1:])
        slots.flatten(0, 1).index_copy_(0, self.living.rows, rows)
        return slots


class AllRows(AgentRows):
    """Selects every slot and masks the dead agents, so no shape depends on the data."""

    def __init__(self, alive: Tensor, first: Tensor):
        """`alive` and `first` are boolean `[worlds, agents]` tensors."""
        self._alive = alive
        rows = torch.arange(alive.numel(), device=alive.device)
        self.living = PackedSequenceIndex(rows, [alive.numel()], rows, first.flatten())
        self.all_agents = self.living
        self.alive_mask = alive.flatten()

    def gather(self, values: Tensor) -> Tensor:
        return values.flatten(0, 1)

    def gather_obs(self, obs: Tensor) -> Tensor:
        return self.gather(self._mask_dead_agents(obs))

    def scatter(self, rows: Tensor) -> Tensor:
        return self._mask_dead_agents(rows.unflatten(0, self._alive.shape))

    def restore_dead_memory(self, memory: Tensor, previous_memory: Tensor) -> Tensor:
        return memory.where(self._alive[..., None], previous_memory)

    def _mask_dead_agents(self, values: Tensor) -> Tensor:
        # ONNX Runtime implements Where for few types, so all but int64 are converted to float32.
        if values.dtype != torch.int64:
            values = values.float()
        return values.where(self._alive[(..., *[None] * (values.dim() - 2))], 0)
