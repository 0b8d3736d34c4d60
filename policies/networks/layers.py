"""Dense and recurrent layers, and their initialization.

Recurrent cells have features on the second last axis and rows on the last. Each gate is then one
contiguous block, which a CPU processes much faster than the narrow columns of the usual layout.
"""

from collections.abc import Sequence
from itertools import pairwise
from math import sqrt
from typing import TypeVar

import torch
from torch import Tensor, nn

from warband.policies.networks.base import PackedSequenceIndex

RELU_GAIN = sqrt(2)
ACTOR_HEAD_GAIN = 0.01  # makes the initial policy close to uniform
Layer = TypeVar("Layer", nn.Linear, nn.Conv2d)


def init_orthogonal(layer: Layer, gain: float = RELU_GAIN) -> Layer:
    """Give `layer` orthogonal weights scaled by `gain` and a zero bias, and return it."""
    assert layer.bias is not None
    nn.init.orthogonal_(layer.weight, gain)
    nn.init.zeros_(layer.bias)
    return layer


def create_linear(input_size: int, output_size: int, gain: float = RELU_GAIN) -> nn.Linear:
    """Return a linear layer that `init_orthogonal` has initialized."""
    return init_orthogonal(nn.Linear(input_size, output_size), gain)


def create_mlp(
    input_size: int, widths: Sequence[int], activation: str, layer_norm: bool = False
) -> nn.Sequential:
    """Return a linear layer of each of `widths`, each followed by `activation`.

    With `layer_norm`, the input and the output of each activation are normalized.
    """
    layers = nn.Sequential()
    if layer_norm:
        layers.append(nn.LayerNorm(input_size))
    for previous_width, width in pairwise([input_size, *widths]):
        layers.append(create_linear(previous_width, width))
        layers.append(nn.ReLU(inplace=True) if activation == "relu" else nn.Tanh())
        if layer_norm:
            layers.append(nn.LayerNorm(width))
    return layers


def create_glorot_weight(*shape: int) -> nn.Parameter:
    """Return matrices on the last two axes of `shape`, uniform as in Glorot and Bengio (2010)."""
    bound = sqrt(6 / (shape[-2] + shape[-1]))
    return nn.Parameter(torch.empty(shape).uniform_(-bound, bound))


def create_lstm_bias(*batch_shape: int, width: int) -> nn.Parameter:
    """Return a `[*batch_shape, 4 * width, 1]` bias: 1 for the forget gate, otherwise 0."""
    bias = torch.zeros(*batch_shape, 4 * width, 1)
    bias[..., width : 2 * width, :] = 1
    return nn.Parameter(bias)


def apply_lstm_gates(gates: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
    """Return an LSTM's next hidden state and cell state.

    `gates` stacks the pre-activations of the input, forget, candidate and output gates.
    """
    input_gate, forget_gate, candidate, output_gate = gates.chunk(4, dim=-2)
    cell = torch.addcmul(forget_gate.sigmoid() * cell, input_gate.sigmoid(), candidate.tanh())
    return output_gate.sigmoid() * cell.tanh(), cell


def gather_initial_state(packed: PackedSequenceIndex, memory: Tensor) -> Tensor:
    """Return each sequence's initial state, `[sequences, size]`, from `[columns, agents, size]`."""
    state = memory.flatten(0, 1).index_select(0, packed.state_indices)
    return state.masked_fill_(packed.resets_state[:, None], 0)


def scatter_final_state(packed: PackedSequenceIndex, memory: Tensor, state: Tensor) -> Tensor:
    """Return a copy of `memory` in which the slots of `packed` hold `[sequences, size]` `state`."""
    return memory.flatten(0, 1).index_copy(0, packed.state_indices, state).view_as(memory)


class RecurrentLayer(nn.Module):
    """A recurrent layer over packed rows."""

    width: int
    state_vector_count: int  # the state is this many vectors of `width`; the first is the output

    @property
    def size(self) -> int:
        """The width of the complete state."""
        return self.state_vector_count * self.width

    def step_cell(self, x: Tensor, state: Sequence[Tensor]) -> Sequence[Tensor]:
        """Return the next state. `x` and each vector of `state` are `[features, rows]`."""
        raise NotImplementedError

    def forward(
        self, x: Tensor, packed: PackedSequenceIndex, memory: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Run the layer over the `[rows, features]` input `x`, in the order of `packed`.

        Returns:
            The `[rows, width]` outputs, and the `[columns, agents, size]` memory. The memory is
            updated only for a single step without gradients, which is the case in sampling.
        """
        initial_state = gather_initial_state(packed, memory).T.contiguous()
        state: Sequence[Tensor] = initial_state.chunk(self.state_vector_count)
        outputs: list[Tensor] = []
        for step_rows in x.split(packed.counts):
            if outputs and len(step_rows) < state[0].shape[1]:
                state = [vector[:, : len(step_rows)] for vector in state]
            state = self.step_cell(step_rows.T, state)
            outputs.append(state[0])
        if len(outputs) == 1 and not torch.is_grad_enabled():
            memory = scatter_final_state(packed, memory, torch.cat(list(state)).T)
        return torch.cat(outputs, dim=1).T, memory


class LSTM(RecurrentLayer):
    """A long short-term memory layer. Its state is the hidden state and then the cell state."""

    state_vector_count = 2

    def __init__(self, input_size: int, width: int):
        super().__init__()
        self.width = width
        self.weight_ih = create_glorot_weight(4 * width, input_size)
        self.weight_hh = create_glorot_weight(4 * width, width)
        self.bias = create_lstm_bias(width=width)

    def step_cell(self, x: Tensor, state: Sequence[Tensor]) -> Sequence[Tensor]:
        hidden, cell = state
        gates = torch.addmm(self.bias, self.weight_ih, x).addmm_(self.weight_hh, hidden)
        return apply_lstm_gates(gates, cell)


class GRU(RecurrentLayer):
    """A gated recurrent unit, with the equations of `torch.nn.GRUCell`."""

    state_vector_count = 1

    def __init__(self, input_size: int, width: int):
        super().__init__()
        self.width = width
        self.weight_ih = create_glorot_weight(3 * width, input_size)
        self.weight_hh = create_glorot_weight(3 * width, width)
        self.input_bias = nn.Parameter(torch.zeros(3 * width, 1))
        self.output_bias = nn.Parameter(torch.zeros(3 * width, 1))

    def step_cell(self, x: Tensor, state: Sequence[Tensor]) -> Sequence[Tensor]:
        (hidden,) = state
        sizes = [2 * self.width, self.width]
        x_gates, x_new = torch.addmm(self.input_bias, self.weight_ih, x).split(sizes)
        h_gates, h_new = torch.addmm(self.output_bias, self.weight_hh, hidden).split(sizes)
        reset_gate, update_gate = (x_gates + h_gates).sigmoid().chunk(2)
        candidate = torch.addcmul(x_new, reset_gate, h_new).tanh()
        return (torch.lerp(candidate, hidden, update_gate),)
