"""The Neural MMO network: an encoder for each part of the observation, an LSTM, and 13 heads.

No weight depends on the number of players, entities or offers.
"""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn

from warband.common.errors import ConfigError
from warband.envs.base import Arrays
from warband.envs.nmmo import game, layout
from warband.envs.nmmo.layout import HEAD, POINTERS
from warband.envs.specs import GroupSpec
from warband.policies.networks.base import Network, NetworkInput, NetworkOutput
from warband.policies.networks.encoders import ColumnEncoder, SetEncoder
from warband.policies.networks.layers import LSTM, create_linear, create_mlp
from warband.policies.networks.pointer_head import PointerHead
from warband.policies.networks.registry import NmmoNetworkOptions

# The arguments of each table's `ColumnEncoder`: a typical value of each numeric column, and an
# encoding of each categorical column.
ENTITY_TYPICAL_VALUES = {
    **dict.fromkeys(("leader", "attacking_me", "in_combat"), 1),
    **dict.fromkeys(("row", "col", *layout.LEVELS), 4),
    **dict.fromkeys(("health", "food", "water", "time_alive"), 50),
    **{"damage": 20, "item_level": 10, "gold": 10},
}
ENTITY_ENCODINGS: Arrays = {
    **dict.fromkeys(("npc_type", "team", "style"), np.eye(4)[:, 1:]),
    "message": np.unpackbits(np.arange(game.MESSAGE_COUNT + 1, dtype=np.uint8)[:, None], axis=1)[
        :, 1:
    ],
}
ITEM_TYPICAL_VALUES = {"level": 4, "quantity": 10, "equipped": 1, "listed_price": 10}
ITEM_ENCODINGS = {"type_id": np.eye(max(game.Item) + 1)[:, min(game.Item) :]}
STATUS_TYPICAL_VALUES = {
    "tick": 512,
    "rows_to_centre": 64,
    "cols_to_centre": 64,
    "task_percent": 100,
}
POOLED_PART_COUNT = 4  # entities, inventory, market and task each give one embedding


class TileEncoder(nn.Module):
    """Encodes the tiles to the north, south, east and west with shared weights."""

    material_features: Tensor
    wedge_indices: Tensor
    proximity_weights: Tensor

    def __init__(self, width: int):
        super().__init__()
        material_features = _create_material_features()
        # Each direction covers a wedge of the window, which overlaps its neighbors slightly.
        forward, sideways = torch.cartesian_prod(
            torch.arange(game.VISION_RADIUS + 1),
            torch.arange(-game.VISION_RADIUS, game.VISION_RADIUS + 1),
        ).T
        is_in_wedge = sideways.abs() <= forward + 1
        forward, sideways = forward[is_in_wedge], sideways[is_in_wedge]
        wedges = [
            (game.VISION_RADIUS + forward * down + sideways * right) * game.VISION_DIAMETER
            + (game.VISION_RADIUS + forward * right - sideways * down)
            for down, right in game.MOVES
        ]
        # Near tiles matter most, so their weights start larger and learn faster.
        proximity = 4 / (1 + forward + sideways.abs())
        proximity_weights = proximity.repeat_interleave(material_features.shape[1])
        self.register_buffer("material_features", material_features, persistent=False)
        self.register_buffer("wedge_indices", torch.cat(wedges), persistent=False)
        self.register_buffer("proximity_weights", proximity_weights, persistent=False)
        self.layer = create_linear(len(proximity_weights), width, gain=3.0)

    def forward(self, tiles: Tensor) -> Tensor:
        """Return `[rows, 4, width]` features for the material ids of the visible `tiles`."""
        row_count = tiles.shape[0]
        materials = tiles.flatten(1).int().gather(1, self.wedge_indices.expand(row_count, -1))
        features = nn.functional.embedding(materials, self.material_features)
        features = features.view(row_count, len(game.MOVES), len(self.proximity_weights))
        weight = self.layer.weight * self.proximity_weights
        return nn.functional.linear(features, weight, self.layer.bias)


def _create_material_features() -> Tensor:
    """Return `[materials, features]`: impassable, water, and one feature for each resource."""
    features = torch.zeros(len(game.Material), 2 + len(game.DEPLETED))
    features[list(game.IMPASSABLE), 0] = 1
    features[game.Material.Water, 1] = 1
    for column, (resource, depleted) in enumerate(game.DEPLETED.items(), start=2):
        features[resource, column] = 1
        features[depleted, column] = -0.25
    return features


class NmmoNetwork(Network):
    """`network.id=nmmo`."""

    def __init__(self, spec: GroupSpec, options: NmmoNetworkOptions):
        super().__init__()
        if spec.obs_parts.keys() != layout.obs_spec(1, 1, 1).keys():
            raise ConfigError("network.id=nmmo reads Neural MMO's observations: use env.id=nmmo.")
        width = options.embedding
        activation = options.activation
        entity_columns = ColumnEncoder(layout.SEEN, ENTITY_TYPICAL_VALUES, ENTITY_ENCODINGS)
        item_columns = ColumnEncoder(layout.GOODS, ITEM_TYPICAL_VALUES, ITEM_ENCODINGS)
        self.tiles = TileEncoder(width)
        self.entities = SetEncoder(entity_columns, width, activation)
        self.inventory = SetEncoder(item_columns, width, activation)
        self.market = SetEncoder(item_columns, width, activation)
        self.status = ColumnEncoder(layout.STATUS, STATUS_TYPICAL_VALUES, {})
        self.task = create_mlp(spec.obs_parts["task"].size, [width], activation)
        self.activation = torch.relu if activation == "relu" else torch.tanh

        embedding_count = len(game.MOVES) + POOLED_PART_COUNT
        input_size = embedding_count * width + entity_columns.size + self.status.size
        self.trunk = create_mlp(input_size, [options.hidden], activation)
        self.memory = LSTM(options.hidden, options.hidden)
        self.memory_size = self.memory.size
        self.value = create_linear(options.hidden, 1, gain=1.0)
        # The move head points at one of the four directions, or at none.
        heads_by_set = POINTERS | {"tiles": (HEAD.move,)}
        self.pointer_head = PointerHead(options.hidden, width, spec.heads, heads_by_set)

    def forward(self, inputs: NetworkInput) -> NetworkOutput:
        obs = inputs.obs
        keys = {"tiles": self.activation(self.tiles(obs["tiles"]))}
        keys["entities"], pooled_entities = self.entities(obs["entities"])
        keys["inventory"], pooled_inventory = self.inventory(obs["inventory"])
        keys["market"], pooled_market = self.market(obs["market"])
        features = [
            keys["tiles"].flatten(1),
            pooled_entities,
            pooled_inventory,
            pooled_market,
            self.task(obs["task"].float()),
            self.entities.columns(obs["entities"][:, 0]),  # the agent itself
            self.status(obs["status"]),
        ]
        x = self.trunk(torch.cat(features, dim=1))
        lstm_outputs, memory = self.memory(x, inputs.living, inputs.memory)
        x = x + lstm_outputs
        # A dead player's return has ended, so its value is never used.
        values = x.new_zeros(inputs.agent_ids.numel())
        values = values.index_copy(0, inputs.living.rows, self.value(x).squeeze(1))
        return NetworkOutput(self.pointer_head(x, keys), values.view(inputs.shape), memory)

    def critic_parameters(self) -> Iterator[nn.Parameter]:
        return self.value.parameters()
