"""FCMNet's communication channels, with optional message loss and binarization."""

import torch
from torch import Tensor, nn

from warband.policies.networks.layers import (
    apply_lstm_gates,
    create_glorot_weight,
    create_linear,
    create_lstm_bias,
)

CODEC_WIDTH = 40  # from Wang and Sartoretti (2022)


class MessageLink(nn.Module):
    """Transmits a message from one agent to the next.

    Its randomness is an input, so that an update can replay the noise of the rollout.
    """

    def __init__(self, message_size: int, loss_probability: float, bit_count: int):
        """With `bit_count` above 0, a message is encoded to that many bits and decoded again."""
        super().__init__()
        self.loss_probability = loss_probability
        self.bit_count = bit_count
        self.noise_size = bit_count + (1 if loss_probability else 0)
        if bit_count:
            self.encoder = _create_codec(message_size, bit_count)
            self.decoder = _create_codec(bit_count, message_size)

    def forward(self, message: Tensor, noise: Tensor) -> Tensor:
        """Return the received message.

        Args:
            message: `[channels, message_size, teams]`.
            noise: `[channels, noise_size, teams]`, uniform in (0, 1).
        """
        if self.bit_count:
            bit_means = self.encoder(message.mT).tanh()
            bits = torch.where(2 * noise[:, : self.bit_count].mT - 1 < bit_means, 1.0, -1.0)
            straight_through_bits = bit_means + (bits - bit_means).detach()
            message = self.decoder(straight_through_bits).mT
        if self.loss_probability:
            message = message * (noise[:, -1:] >= self.loss_probability)
        return message


def _create_codec(input_size: int, output_size: int) -> nn.Sequential:
    return nn.Sequential(
        create_linear(input_size, CODEC_WIDTH, gain=1.0),
        nn.Tanh(),
        create_linear(CODEC_WIDTH, output_size, gain=1.0),
    )


class CommunicationChannels(nn.Module):
    """One LSTM for each of a team's N agents, run across the team from a zero state.

    Channel k visits the other agents in index order, and agent k last. Each hop is computed for all
    N channels in one batched matrix product.
    """

    agent_major_order: Tensor

    def __init__(
        self,
        agent_count: int,
        input_size: int,
        width: int,
        loss_probability: float = 0,
        bit_count: int = 0,
    ):
        super().__init__()
        self.weight_ih = create_glorot_weight(agent_count, 4 * width, input_size)
        self.weight_hh = create_glorot_weight(agent_count, 4 * width, width)
        self.bias = create_lstm_bias(agent_count, width=width)
        self.link = MessageLink(2 * width, loss_probability, bit_count)
        self.noise_size = (agent_count - 1) * self.link.noise_size  # per channel
        routes = [[*range(k), *range(k + 1, agent_count), k] for k in range(agent_count)]
        # For each (hop, channel) pair, the index of its (agent, channel) pair.
        pair_indices = (torch.tensor(routes).T * agent_count + torch.arange(agent_count)).flatten()
        self.register_buffer("agent_major_order", pair_indices.argsort(), persistent=False)

    def forward(self, x: Tensor, noise: Tensor | None = None) -> Tensor:
        """Return the outputs of all channels at each agent, `[agents, N * width, teams]`.

        Args:
            x: `[agents, input_size, teams]`.
            noise: `[channels, noise_size, teams]`. Without it, messages are transmitted unchanged.
        """
        agent_count, _, team_count = x.shape
        cell = x.new_zeros(agent_count, self.weight_hh.shape[2], team_count)
        agent_inputs = x.unbind()
        noise_by_link: tuple[Tensor, ...] = ()
        if self.noise_size and noise is not None:
            noise_by_link = noise.chunk(agent_count - 1, dim=1)
        outputs: list[Tensor] = []
        for hop in range(agent_count):
            hop_inputs = x  # at the last hop, each channel visits its own agent
            if remaining_count := agent_count - hop - 1:
                # Channels 0 to `hop` have skipped their own agents, and so are one agent ahead.
                ahead = agent_inputs[hop + 1].expand(hop + 1, -1, -1)
                hop_inputs = torch.cat([ahead, agent_inputs[hop].expand(remaining_count, -1, -1)])
            gates = torch.baddbmm(self.bias, self.weight_ih, hop_inputs)
            if outputs:
                hidden = outputs[-1]
                if noise_by_link:
                    message = self.link(torch.cat([hidden, cell], dim=1), noise_by_link[hop - 1])
                    hidden, cell = message.chunk(2, dim=1)
                gates.baddbmm_(self.weight_hh, hidden)
            hidden, cell = apply_lstm_gates(gates, cell)
            outputs.append(hidden)
        by_agent = torch.cat(outputs).index_select(0, self.agent_major_order)
        return by_agent.view(agent_count, -1, team_count)
