"""FCMNet (Wang and Sartoretti, AAMAS 2022): teammates communicate through recurrent channels."""

from collections.abc import Iterator
from itertools import groupby

import torch
from torch import Tensor, nn

from warband.common.errors import ConfigError
from warband.envs.specs import GroupSpec
from warband.policies.networks.base import Network, NetworkInput, NetworkOutput
from warband.policies.networks.channels import CommunicationChannels
from warband.policies.networks.encoders import ObservationEncoder
from warband.policies.networks.layers import ACTOR_HEAD_GAIN, LSTM, create_linear, create_mlp
from warband.policies.networks.mlp import StateCritic
from warband.policies.networks.registry import FCMNetOptions


class FCMNetTower(nn.Module):
    """The architecture of both the actor and the critic: encoder, channels, LSTM and linear head.

    Message loss, binarization and random order apply only to the actor.
    """

    def __init__(
        self,
        team_size: int,
        input_size: int,
        output_size: int,
        options: FCMNetOptions,
        is_actor: bool,
    ):
        super().__init__()
        encoder_width = options.encoder if is_actor else options.critic_encoder
        self.team_size = team_size
        self.shuffles_agents = is_actor and options.random_order
        self.encoder = create_mlp(input_size, [encoder_width], options.activation)
        self.channels = CommunicationChannels(
            team_size,
            encoder_width,
            options.channel,
            loss_probability=options.message_loss if is_actor else 0,
            bit_count=options.message_bits if is_actor else 0,
        )
        self.memory = LSTM(encoder_width, options.memory)
        head_input_size = team_size * options.channel + options.memory
        self.head = create_linear(
            head_input_size, output_size, ACTOR_HEAD_GAIN if is_actor else 1.0
        )
        self.memory_size = self.memory.size
        self.order_noise_size = 1 if self.shuffles_agents else 0
        self.noise_size = self.order_noise_size + self.channels.noise_size

    def forward(self, x: Tensor, inputs: NetworkInput, memory: Tensor) -> tuple[Tensor, Tensor]:
        """Return `[slots, output_size]` outputs and the next memory.

        `x` is `[slots, input_size]`, with teammates in adjacent slots.
        """
        all_agents = inputs.all_agents
        assert all_agents is not None
        x = self.encoder(x)
        channel_inputs = x
        channel_noise = None
        if self.noise_size and inputs.noise is not None:
            noise = inputs.noise.reshape(-1, self.team_size, self.noise_size)
            channel_noise = noise[..., self.order_noise_size :].permute(1, 2, 0)
            if self.shuffles_agents:
                team_offsets = torch.arange(0, x.shape[0], self.team_size, device=x.device)
                order = (noise[..., 0].argsort(dim=1) + team_offsets[:, None]).flatten()
                channel_inputs = x.index_select(0, order)
        channel_inputs = channel_inputs.view(-1, self.team_size, x.shape[1]).permute(1, 2, 0)
        messages = self.channels(channel_inputs, channel_noise)
        lstm_outputs, memory = self.memory(x.index_select(0, all_agents.rows), all_agents, memory)

        # The head is linear, so it is applied to each of its two inputs in that input's own row
        # order, and only the results are reordered.
        input_sizes = [messages.shape[1], self.memory.width]
        message_weight, lstm_weight = self.head.weight.split(input_sizes, dim=1)
        outputs = torch.bmm(message_weight.expand(self.team_size, -1, -1), messages)
        outputs = outputs.permute(2, 0, 1).flatten(0, 1)
        if self.shuffles_agents:
            outputs = torch.empty_like(outputs).index_copy(0, order, outputs)
        lstm_term = nn.functional.linear(lstm_outputs, lstm_weight, self.head.bias)
        return outputs.index_add(0, all_agents.rows, lstm_term), memory


class FCMNet(Network):
    """`network.id=fcmnet`. It computes every slot, a dead agent's from features of zeros."""

    needs_complete_worlds = True
    computes_dead_agents = True

    def __init__(self, spec: GroupSpec, options: FCMNetOptions):
        super().__init__()
        team_size = get_team_size(spec)
        state_size = spec.state.size if spec.state else 0
        self.uses_state = spec.state is not None
        self.observation_encoder = ObservationEncoder(spec, options.conv)
        input_size = self.observation_encoder.size
        self.actor = FCMNetTower(team_size, input_size, spec.output_size, options, is_actor=True)
        self.critic: FCMNetTower | StateCritic
        if options.critic_channels:
            self.critic = FCMNetTower(
                team_size, input_size + state_size, 1, options, is_actor=False
            )
        elif self.uses_state:
            layers = create_mlp(state_size, [options.critic_encoder] * 2, options.activation)
            self.critic = StateCritic(layers, options.critic_encoder, spec.agents)
        else:
            raise ConfigError("network.critic_channels=false needs an environment with a state.")
        self.memory_size = self.actor.memory_size + self.critic.memory_size
        self.noise_size = self.actor.noise_size
        self.supports_cuda_graphs = options.critic_channels and not (
            self.noise_size or spec.has_images
        )

    def forward(self, inputs: NetworkInput) -> NetworkOutput:
        living_features = self.observation_encoder(inputs.obs)
        x = living_features.new_zeros(inputs.agent_ids.numel(), living_features.shape[1])
        x.index_copy_(0, inputs.living.rows, living_features)
        if inputs.alive_mask is not None:
            x = x.where(inputs.alive_mask[:, None], 0)

        actor_memory_size = self.actor.memory_size
        logits, actor_memory = self.actor(x, inputs, inputs.memory[..., :actor_memory_size])
        logits = logits.index_select(0, inputs.living.rows)
        if not inputs.compute_values:
            return inputs.create_actor_output(logits, actor_memory)
        if self.uses_state and isinstance(self.critic, FCMNetTower):
            state = inputs.get_flat_state().repeat_interleave(inputs.shape[2], dim=0)
            x = torch.cat([x, state], dim=1)
        values, critic_memory = self.critic(x, inputs, inputs.memory[..., actor_memory_size:])
        memory = torch.cat([actor_memory, critic_memory], dim=2)
        return NetworkOutput(logits, values.view(inputs.shape), memory)

    def critic_parameters(self) -> Iterator[nn.Parameter]:
        return self.critic.parameters()


def get_team_size(spec: GroupSpec) -> int:
    """Return the size of the teams in `spec`, which must be equal and have adjacent members."""
    teams = spec.teams or (0,) * spec.agents
    run_lengths = [len(list(members)) for _, members in groupby(teams)]
    if len(run_lengths) != len(set(teams)) or len(set(run_lengths)) != 1:
        raise ConfigError(f"fcmnet needs teams of one size with adjacent members, not {teams}")
    return run_lengths[0]
