"""The interface of a network: its inputs, its outputs, and the order of its rows.

A network processes a block of `[steps, columns, agents]` slots. A column is a world, or a single
agent in the update of a network whose agents are independent. The slots of living agents are the
block's *rows*. Only their observations are passed, so a dead agent's slot cannot affect a gradient.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn


class PackedSequenceIndex(NamedTuple):
    """An order of rows in which a recurrent layer can process them one time step at a time.

    The rows of one agent episode form a sequence. As in torch's `PackedSequence`, the first rows of
    all sequences come first, then the second rows, and so on, each time from the longest sequence.
    """

    rows: Tensor  # [rows]: flat indices into [steps, columns, agents]
    counts: list[int]  # the number of sequences that have a first row, a second row, ...
    state_indices: Tensor  # [sequences]: flat indices into the [columns, agents] axes of the memory
    resets_state: Tensor  # bool [sequences]: starts an agent episode, and so from zero memory


def pack_sequences(present: np.ndarray, first: np.ndarray) -> PackedSequenceIndex:
    """Return the packed order of the slots where `present` is true.

    Args:
        present: Boolean, `[steps, columns, agents]`.
        first: Boolean, with the same shape. True at the first step of an agent episode.
    """
    step_count = len(present)
    slots_per_step = present[0].size
    if step_count == 1:
        rows = state_indices = np.flatnonzero(present)
        counts = [len(rows)]
    else:
        slot, step = np.nonzero(present.reshape(step_count, slots_per_step).T)
        rows = step * slots_per_step + slot
        starts_sequence = first.ravel()[rows] | (np.diff(slot, prepend=-1) != 0)
        sequence = starts_sequence.cumsum() - 1
        position = np.arange(len(rows)) - np.flatnonzero(starts_sequence)[sequence]
        longest_first = np.argsort(-np.bincount(sequence), kind="stable")
        position_counts = np.bincount(position, minlength=1)
        position_offsets = position_counts.cumsum() - position_counts
        packed_index = position_offsets[position] + longest_first.argsort()[sequence]
        rows[packed_index] = rows.copy()
        counts = position_counts.tolist()
        state_indices = slot[starts_sequence][longest_first]
    resets_state = first.ravel()[rows[: counts[0]]]
    return PackedSequenceIndex(
        rows=torch.from_numpy(rows),
        counts=counts,
        state_indices=torch.from_numpy(state_indices),
        resets_state=torch.from_numpy(resets_state),
    )


def round_up_size(size: int) -> int:
    """Round `size` up to one of eight evenly spaced sizes between consecutive powers of two."""
    spacing = 1 << max(size.bit_length() - 4, 0)
    return -(-size // spacing) * spacing


def pad_sequences(
    packed: PackedSequenceIndex, step_count: int, padding_slot: int
) -> tuple[PackedSequenceIndex, Tensor]:
    """Pad `packed` to the same number of rows, from `round_up_size`, at each of `step_count` steps.

    The added rows refer to `padding_slot`, and come after the end of a real sequence.

    Returns:
        The padded index, and a boolean `[rows]` mask that is false for the added rows.
    """
    sequence_count = round_up_size(packed.counts[0])
    counts = np.zeros(step_count, int)
    counts[: len(packed.counts)] = packed.counts
    is_real = (np.arange(sequence_count) < counts[:, None]).ravel()

    def pad_values(values: Tensor, size: int, fill_value: int) -> Tensor:
        padded = np.full(size, fill_value, values.numpy().dtype)
        padded[is_real[:size]] = values.numpy()
        return torch.from_numpy(padded)

    padded_index = PackedSequenceIndex(
        rows=pad_values(packed.rows, len(is_real), padding_slot),
        counts=[sequence_count] * step_count,
        state_indices=pad_values(packed.state_indices, sequence_count, padding_slot),
        resets_state=pad_values(packed.resets_state, sequence_count, True),
    )
    return padded_index, torch.from_numpy(is_real)


class NetworkOutput(NamedTuple):
    """The result of `Network.forward`."""

    logits: Tensor  # [rows, sum(heads)], or the means of continuous actions
    values: Tensor  # [steps, columns, agents]: a dead agent's return may continue
    memory: Tensor  # [columns, agents, memory_size]; valid only after a block of one step
    extra_outputs: Mapping[str, Tensor] = {}  # [rows, ...], for `Method.loss`


@dataclass
class NetworkInput:
    """The argument of `Network.forward`."""

    obs: dict[str, Tensor]  # [rows, ...], in the order of `living.rows`
    living: PackedSequenceIndex
    all_agents: PackedSequenceIndex | None  # every slot, if the network `computes_dead_agents`
    agent_ids: Tensor  # [steps, columns, agents]
    state: Tensor | None  # [steps, columns, ...], if the network `uses_state`
    memory: Tensor  # [columns, agents, memory_size], from before the first step
    noise: Tensor | None = None  # [steps, columns, agents, noise_size], uniform in (0, 1)
    compute_values: bool = True  # if false, a network may skip its critic and return any values
    alive_mask: Tensor | None = None  # bool [rows]; set only if `living` lists dead agents too

    @property
    def shape(self) -> torch.Size:
        """`[steps, columns, agents]`."""
        return self.agent_ids.shape

    def get_flat_state(self) -> Tensor:
        """Return the state as floats of shape `[steps * columns, state_size]`."""
        assert self.state is not None, "a network that reads the state must set uses_state"
        return self.state.unsqueeze(-1).flatten(2).flatten(0, 1).float()

    def create_actor_output(self, logits: Tensor, actor_memory: Tensor) -> NetworkOutput:
        """Return the output of a pass that skipped the critic.

        The values are zeros. The critic's memory, which follows the actor's, is unchanged.
        """
        memory = torch.cat([actor_memory, self.memory[..., actor_memory.shape[2] :]], dim=2)
        return NetworkOutput(logits, logits.new_zeros(self.shape), memory)


class Network(nn.Module, ABC):
    """An actor and a critic for one group of agents."""

    memory_size: int = 0  # the width of one agent's recurrent state
    noise_size: int = 0  # the number of uniform random values per agent and step
    uses_state: bool = False  # whether any part of it reads the global state
    actor_uses_state: bool = False  # whether more than the critic may read the state
    needs_complete_worlds: bool = False  # whether a minibatch must keep a world's agents together
    computes_dead_agents: bool = False  # whether it needs `NetworkInput.all_agents`
    supports_cuda_graphs: bool = True  # whether it is known to work inside a CUDA graph

    @abstractmethod
    def forward(self, inputs: NetworkInput) -> NetworkOutput:
        """Compute the logits, the values and the next memory for a block of slots."""

    @abstractmethod
    def critic_parameters(self) -> Iterator[nn.Parameter]:
        """Yield the parameters that only the critic uses. All others count as the actor's."""
