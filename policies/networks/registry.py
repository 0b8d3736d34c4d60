"""Network ids and their options. Only a custom network imports torch, so errors show quickly."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import ConfigDict, Field

from warband.common.errors import ConfigError
from warband.common.import_by_name import import_subclass
from warband.common.options import Float, Int, Options, suggest_name

Width = Annotated[Int, Field(ge=1, le=8192)]
Widths = Annotated[tuple[Width, ...], Field(min_length=1, max_length=32)]
Activation = Literal["relu", "tanh"]
NATURE_CNN = ((32, 8, 4), (64, 4, 2), (64, 3, 1))  # Mnih et al. (2015)
MIN_GATE_COUNT = 3  # a GRU's; an LSTM has 4
# Options that may differ from those with which the weights were trained.
WEIGHT_INDEPENDENT_OPTIONS = ("message_loss", "random_order")


class NetworkOptions(Options):
    """The options of every network."""

    last_step: bool = Field(
        False,
        description="Add the observation's change and the previous action to the agent's input.",
    )
    normalize_inputs: bool = Field(
        False, description="Standardize observations and states with running statistics."
    )
    normalize_actions: bool = Field(
        False, description="Sample continuous actions in [-1, 1], and rescale them to the bounds."
    )

    def count_min_parameters(self) -> int:
        """Return a lower bound on the number of parameters, whatever the environment."""
        return 0


class IndependentAgentOptions(NetworkOptions):
    """The options of networks whose agents act independently of each other."""

    share_parameters: bool = Field(True, description="If false, each agent has its own network.")


class BuiltInOptions(NetworkOptions):
    """The options of every built-in network."""

    activation: Activation = Field(
        "relu", description="The activation function of the dense layers."
    )


class ImageOptions(BuiltInOptions):
    """The options of the built-in networks that accept any observation, including images."""

    conv: tuple[tuple[Width, Width, Width], ...] = Field(
        NATURE_CNN,
        max_length=32,
        description="The filter count, kernel size and stride of each convolution for images.",
    )


class MLPOptions(ImageOptions, IndependentAgentOptions):
    """The options of `mlp`."""

    hidden: Widths = Field((64, 64), description="The widths of the actor's dense layers.")
    critic_hidden: Widths | None = Field(
        None, description="The widths of the critic's dense layers; `null` uses `hidden`."
    )
    agent_id: bool = Field(True, description="Add the agent's one-hot index to its input.")
    critic: Literal["shared", "obs", "state", "obs_state"] = Field(
        "obs",
        description="The critic's input: the actor's last layer, the observation, the global state"
        " (one pass per world, not recurrent), or observation and state.",
    )
    layer_norm: bool = Field(
        False, description="Apply layer normalization to the input and to each layer's output."
    )

    def count_min_parameters(self) -> int:
        critic_widths = () if self.critic == "shared" else self.critic_hidden or self.hidden
        layer_shapes = [*pairwise(self.hidden), *pairwise(critic_widths)]
        return sum(input_size * output_size for input_size, output_size in layer_shapes)


class RecurrentOptions(MLPOptions):
    """The options of `lstm` and `gru`."""

    memory: Width = Field(
        64, description="The width of the recurrent layer after the dense layers."
    )

    def count_min_parameters(self) -> int:
        gate_weights = (self.hidden[-1] + self.memory) * self.memory
        return super().count_min_parameters() + MIN_GATE_COUNT * gate_weights


class FCMNetOptions(ImageOptions):
    """The options of `fcmnet`."""

    encoder: Width = Field(128, description="The width of the actor's dense layer.")
    critic_encoder: Width = Field(256, description="The width of the critic's dense layer.")
    channel: Width = Field(64, description="The width of each communication channel.")
    memory: Width = Field(64, description="The width of each agent's LSTM.")
    critic_channels: bool = Field(
        True, description="If false, the critic is two dense layers on the state."
    )
    message_loss: Float = Field(
        0,
        ge=0,
        le=1,
        description="The probability that a message is lost; 1 disables communication.",
    )
    random_order: bool = Field(
        False, description="Shuffle the order of the agents in the channels at every step."
    )
    message_bits: Int = Field(
        0, ge=0, le=1024, description="Encode each message as this many bits; 0 sends real values."
    )

    def count_min_parameters(self) -> int:
        widths = (self.channel, self.memory)
        return MIN_GATE_COUNT * sum((self.encoder + width) * width for width in widths)


class NmmoNetworkOptions(BuiltInOptions):
    """The options of `nmmo`."""

    # Both options would treat ids and categories as numbers.
    last_step: Literal[False] = False
    normalize_inputs: Literal[False] = False
    embedding: Width = Field(64, description="The width of each encoder.")
    hidden: Width = Field(64, description="The width of the dense layer and of the LSTM.")

    def count_min_parameters(self) -> int:
        return MIN_GATE_COUNT * 2 * self.hidden**2


class CustomNetworkOptions(IndependentAgentOptions):
    """The options of `MODULE:CLASS`. Additional keys are passed to the class."""

    model_config = ConfigDict(extra="allow")


class NetworkEntry(NamedTuple):
    """What is known about a network without building it."""

    class_path: str  # MODULE:CLASS. A built-in class is a `Network` that takes (spec, options).
    options: type[NetworkOptions]
    description: str
    recurrent: bool = False  # false for a custom module, for which it is unknown
    needs_complete_teams: bool = False  # one policy must control all the agents of a team
    supports_any_agent_count: bool = False  # the weights fit any number of agents and table rows


_PACKAGE = "warband.policies.networks"
NETWORKS = {
    "mlp": NetworkEntry(
        f"{_PACKAGE}.mlp:MLPNetwork", MLPOptions, "Dense layers, shared by a group"
    ),
    "lstm": NetworkEntry(
        f"{_PACKAGE}.mlp:LSTMNetwork",
        RecurrentOptions,
        "Dense layers, then an LSTM",
        recurrent=True,
    ),
    "gru": NetworkEntry(
        f"{_PACKAGE}.mlp:GRUNetwork",
        RecurrentOptions,
        "Dense layers, then a GRU",
        recurrent=True,
    ),
    "fcmnet": NetworkEntry(
        f"{_PACKAGE}.fcmnet:FCMNet",
        FCMNetOptions,
        "Teammates communicate through one LSTM channel for each agent",
        recurrent=True,
        needs_complete_teams=True,
    ),
    "nmmo": NetworkEntry(
        f"{_PACKAGE}.nmmo:NmmoNetwork",
        NmmoNetworkOptions,
        "Neural MMO's encoders, an LSTM, and attention-based pointer heads",
        recurrent=True,
        supports_any_agent_count=True,
    ),
}


def find_network(network_id: str) -> NetworkEntry:
    """Return the entry for a key of `NETWORKS` or a `MODULE:CLASS`, or raise ConfigError."""
    if ":" in network_id:
        return NetworkEntry(network_id, CustomNetworkOptions, "Your own torch module")
    if network_id not in NETWORKS:
        raise ConfigError(f"{network_id} is not a network. {suggest_name(network_id, NETWORKS)}")
    return NETWORKS[network_id]


def import_custom_module(class_path: str, options: CustomNetworkOptions) -> Callable[..., Any]:
    """Import the user's `MODULE:CLASS`, and return a function that builds it from a `GroupSpec`.

    Raises:
        ConfigError: `class_path` is not a torch module, or it rejects the extra keys of `options`.
    """
    from torch.nn import Module

    module_options = options.model_extra or {}
    return partial(import_subclass(class_path, Module, module_options), **module_options)
