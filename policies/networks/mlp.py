"""Networks whose agents act independently: dense layers, optionally followed by an LSTM or a GRU.

Only the rows of living agents are computed.
"""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn

from warband.common.errors import ConfigError
from warband.envs.specs import GroupSpec
from warband.policies.networks.base import Network, NetworkInput, NetworkOutput
from warband.policies.networks.encoders import ObservationEncoder
from warband.policies.networks.layers import (
    ACTOR_HEAD_GAIN,
    GRU,
    LSTM,
    RecurrentLayer,
    create_linear,
    create_mlp,
)
from warband.policies.networks.registry import MLPOptions, RecurrentOptions


class Tower(nn.Module):
    """The body of an actor or a critic: dense layers and an optional recurrent layer."""

    def __init__(
        self,
        input_size: int,
        widths: Sequence[int],
        options: MLPOptions,
        recurrent_layer: RecurrentLayer | None,
    ):
        super().__init__()
        self.layers = create_mlp(input_size, widths, options.activation, options.layer_norm)
        self.memory = recurrent_layer
        self.width = recurrent_layer.width if recurrent_layer else widths[-1]
        self.norm = nn.LayerNorm(self.width) if recurrent_layer and options.layer_norm else None
        self.memory_size = recurrent_layer.size if recurrent_layer else 0

    def forward(self, x: Tensor, inputs: NetworkInput, memory: Tensor) -> tuple[Tensor, Tensor]:
        """Return `[rows, width]` features and the next memory."""
        x = self.layers(x)
        if self.memory:
            x, memory = self.memory(x, inputs.living, memory)
        if self.norm:
            x = self.norm(x)
        return x, memory


class StateCritic(nn.Module):
    """Computes every agent's value in one pass over the world's state."""

    memory_size = 0

    def __init__(self, layers: nn.Module, width: int, agent_count: int):
        super().__init__()
        self.layers = layers
        # Teammates have similar values, so a shared head learns from all of them at once.
        self.shared_head = create_linear(width, 1, gain=1.0)
        self.per_agent_head = create_linear(width, agent_count, gain=0.0)

    def forward(self, x: Tensor, inputs: NetworkInput, memory: Tensor) -> tuple[Tensor, Tensor]:
        """Return `[steps, columns, agents]` values and the unchanged `memory`. `x` is unused."""
        features = self.layers(inputs.get_flat_state())
        values = self.shared_head(features) + self.per_agent_head(features)
        values = values.unflatten(0, inputs.shape[:2])
        if values.shape != inputs.shape:  # other players control the remaining agents
            values = values.gather(2, inputs.agent_ids)
        return values, memory


class AgentCritic(nn.Module):
    """Computes each living agent's value from its own row.

    A dead agent has no row, so its value is a learned constant, as with the death masking of MAPPO
    (Yu et al., 2022).
    """

    def __init__(self, agent_count: int, width: int, tower: Tower | None):
        super().__init__()
        self.tower = tower
        self.head = create_linear(width, 1, gain=1.0)
        self.dead_value = nn.Parameter(torch.zeros(agent_count))
        self.memory_size = tower.memory_size if tower else 0

    def forward(self, x: Tensor, inputs: NetworkInput, memory: Tensor) -> tuple[Tensor, Tensor]:
        """Return `[steps, columns, agents]` values and the next memory."""
        if self.tower:
            x, memory = self.tower(x, inputs, memory)
        values = self.dead_value.index_select(0, inputs.agent_ids.flatten())
        values = values.index_copy(0, inputs.living.rows, self.head(x).squeeze(1))
        return values.view(inputs.shape), memory


class MLPNetwork(Network):
    """`network.id=mlp`, and the base class of the recurrent variants."""

    one_hot: Tensor

    def __init__(self, spec: GroupSpec, options: MLPOptions):
        super().__init__()
        self.options = options
        self.uses_state = options.critic in ("state", "obs_state")
        self.needs_complete_worlds = options.critic == "state"
        if self.uses_state and spec.state is None:
            raise ConfigError(
                f"network.critic={options.critic} needs a state, and this environment has none."
                " Use network.critic=obs."
            )
        state_size = spec.state.size if spec.state and self.uses_state else 0
        self.observation_encoder = ObservationEncoder(spec, options.conv)
        self.supports_cuda_graphs = not (spec.has_images or options.layer_norm)
        input_size = self.observation_encoder.size + (spec.agents if options.agent_id else 0)
        self.register_buffer("one_hot", torch.eye(spec.agents), persistent=False)

        self.actor = self._create_tower(input_size, options.hidden)
        self.head = create_linear(self.actor.width, spec.output_size, ACTOR_HEAD_GAIN)
        self.critic = self._create_critic(spec.agents, input_size, state_size)
        self.memory_size = self.actor.memory_size + self.critic.memory_size

    def forward(self, inputs: NetworkInput) -> NetworkOutput:
        x = self.observation_encoder(inputs.obs)
        rows = inputs.living.rows
        if self.options.agent_id:
            agent_ids = inputs.agent_ids.flatten().index_select(0, rows)
            x = torch.cat([x, self.one_hot.index_select(0, agent_ids)], dim=1)
        actor_memory_size = self.actor.memory_size
        features, actor_memory = self.actor(x, inputs, inputs.memory[..., :actor_memory_size])
        if not inputs.compute_values:
            return inputs.create_actor_output(self.head(features), actor_memory)

        if self.options.critic == "shared":
            x = features
        elif self.options.critic == "obs_state":
            columns = rows // inputs.shape[2]
            x = torch.cat([x, inputs.get_flat_state().index_select(0, columns)], dim=1)
        values, critic_memory = self.critic(x, inputs, inputs.memory[..., actor_memory_size:])
        memory = torch.cat([actor_memory, critic_memory], dim=2)
        return NetworkOutput(self.head(features), values, memory)

    def critic_parameters(self) -> Iterator[nn.Parameter]:
        return self.critic.parameters()

    def _create_critic(
        self, agent_count: int, input_size: int, state_size: int
    ) -> StateCritic | AgentCritic:
        options = self.options
        widths = options.critic_hidden or options.hidden
        if options.critic == "state":
            layers = create_mlp(state_size, widths, options.activation, options.layer_norm)
            return StateCritic(layers, widths[-1], agent_count)
        if options.critic == "shared":
            return AgentCritic(agent_count, self.actor.width, None)
        tower = self._create_tower(input_size + state_size, widths)
        return AgentCritic(agent_count, tower.width, tower)

    def _create_tower(self, input_size: int, widths: Sequence[int]) -> Tower:
        return Tower(input_size, widths, self.options, self._create_recurrent_layer(widths[-1]))

    def _create_recurrent_layer(self, input_size: int) -> RecurrentLayer | None:
        return None


class LSTMNetwork(MLPNetwork):
    """`network.id=lstm`."""

    options: RecurrentOptions

    def _create_recurrent_layer(self, input_size: int) -> RecurrentLayer:
        return LSTM(input_size, self.options.memory)


class GRUNetwork(MLPNetwork):
    """`network.id=gru`."""

    options: RecurrentOptions

    def _create_recurrent_layer(self, input_size: int) -> RecurrentLayer:
        return GRU(input_size, self.options.memory)
