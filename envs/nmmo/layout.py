"""The layouts of Neural MMO's tables, observations and actions.

Tables are int16 matrices, which compiled code reads as records.
"""

from typing import Any, NamedTuple

import numpy as np

from warband.envs.nmmo import game
from warband.envs.specs import ArraySpec


def _define_record(*names: str) -> np.dtype[Any]:
    return np.dtype([(name, np.int16) for name in names])


def as_records(matrix: np.ndarray, record: np.dtype[Any]) -> np.ndarray:
    """Return a view of the `[..., columns]` int16 `matrix` as `[...]` values of `record`."""
    return matrix.view(record)[..., 0]


LEVELS = tuple(f"{skill.lower()}_level" for skill in game.SKILLS)

# A world's tables have nmmo's columns. A row with id 0 is free, players' ids count from 1, and
# NPCs' ids are negative.
ENTITY = _define_record(
    *("id", "npc_type", "row", "col", "damage", "time_alive", "freeze", "item_level"),
    *("attacker_id", "latest_combat_tick", "message", "gold", "health", "food", "water"),
    *(f"{skill.lower()}_{suffix}" for skill in game.SKILLS for suffix in ("level", "exp")),
)
ITEM = _define_record(
    *("id", "type_id", "owner_id", "level", "capacity", "quantity"),
    *(f"{style.lower()}_{stat}" for stat in ("attack", "defense") for style in game.STYLES),
    *("health_restore", "resource_restore", "equipped", "listed_price"),
)
EVENT = _define_record(
    "recorded", "ent_id", "tick", "event", "type", "level", "number", "gold", "target_ent"
)


class Tables(NamedTuple):
    """A backend's current state as `[worlds, ...]` arrays, or one world's slice of each."""

    tick: Any
    tiles: np.ndarray  # [..., side, side] materials
    entities: np.ndarray  # ENTITY
    items: np.ndarray  # ITEM


class Tick(NamedTuple):
    """The result of one tick, as `[worlds, ...]` arrays."""

    players: np.ndarray  # ENTITY, by agent index: the final state of each player that acted
    events: np.ndarray  # EVENT
    event_counts: np.ndarray  # the number of valid rows in `events`
    task_rewards: np.ndarray


# The columns of an observation: SEEN for `entities`, GOODS for `inventory` and `market`, and
# STATUS for `status`.
SEEN = _define_record(
    *("id", "npc_type", "row", "col", "team", "leader", "attacking_me", "in_combat", "style"),
    *("message", "damage", "time_alive", "item_level", "gold", "health", "food", "water"),
    *LEVELS,
)
OWN_TEAM, LEFT_TEAM, RIGHT_TEAM = 1, 2, 3  # SEEN's `team`; 0 is any other team, or an NPC
GOODS = _define_record("type_id", "level", "quantity", "equipped", "listed_price")
STATUS = _define_record("tick", "rows_to_centre", "cols_to_centre", "task_percent")


def obs_spec(entities: int, offers: int, task_size: int) -> dict[str, ArraySpec]:
    """Return the spec of each observation part, with `entities` and `offers` rows."""

    def create_table_spec(record: np.dtype[Any], *rows: int) -> ArraySpec:
        return ArraySpec(shape=(*rows, record.itemsize // 2), dtype="int16")

    return {
        "tiles": ArraySpec(shape=(game.VISION_DIAMETER, game.VISION_DIAMETER), dtype="uint8"),
        "entities": create_table_spec(SEEN, entities),
        "inventory": create_table_spec(GOODS, game.INVENTORY_CAPACITY),
        "market": create_table_spec(GOODS, offers),
        "status": create_table_spec(STATUS),
        "task": ArraySpec(shape=(task_size,), dtype="float16"),
    }


class Heads(NamedTuple):
    """One integer for each action head, in nmmo's order."""

    style: int
    attack: int
    buy: int
    message: int
    destroy: int
    give_item: int
    give_to: int
    gold: int
    gold_to: int
    move: int
    sell: int
    price: int
    use: int


HEAD = Heads(*range(len(Heads._fields)))  # each head's index in an action
# The heads that point at a row of each part of the observation. Their last choice is "none".
POINTERS = {
    "entities": (HEAD.attack, HEAD.give_to, HEAD.gold_to),
    "inventory": (HEAD.destroy, HEAD.give_item, HEAD.sell, HEAD.use),
    "market": (HEAD.buy,),
}


def head_sizes(entities: int, offers: int) -> Heads:
    """Return each head's choice count, for `entities` and `offers` observed rows."""
    entity_choices = entities + 1
    item_choices = game.INVENTORY_CAPACITY + 1
    return Heads(
        style=len(game.STYLES),
        attack=entity_choices,
        buy=offers + 1,
        message=game.MESSAGE_COUNT,
        destroy=item_choices,
        give_item=item_choices,
        give_to=entity_choices,
        gold=game.PRICE_COUNT,
        gold_to=entity_choices,
        move=game.STAY + 1,
        sell=item_choices,
        price=game.PRICE_COUNT,
        use=item_choices,
    )


def head_starts(sizes: tuple[int, ...]) -> Heads:
    """Return the index at which each head starts in an action mask, given the heads' `sizes`."""
    return Heads(*np.cumsum([0, *sizes[:-1]]).tolist())
