"""The record dtypes that hold a world's state.

Fixed-size arrays are sized for the medium map, so one compiled engine serves every supported map.
The field names of `STATE` and `SEIZE_TARGET` are checkpoint keys: renaming one needs a migration.
"""

from typing import Any, NamedTuple

import numpy as np

from warband.envs.nmmo import game, layout

Record = Any  # Numba gives a row of a record array attribute access, which mypy cannot follow

LARGEST_MAP = game.MAP_SIZES["medium"]
MAX_PLAYERS = 4 * LARGEST_MAP.playable_side
PLAYABLE_SIDE = LARGEST_MAP.playable_side + 1
INITIAL_TABLE_ROWS = 100  # a table doubles in size when all its rows are allocated
MAX_INT16 = 2**15 - 1
MAX_SEARCH_STEPS = 99
# A player can cause 24 events in a tick, and have a full inventory looted.
MAX_EVENTS_PER_PLAYER = 24 + game.INVENTORY_CAPACITY
MAX_EVENTS_PER_NPC = 2

# Sentinel values for an entity row.
NO_ROW = 0
DEAD_ATTACKER = -1  # the entity has died since it attacked


def compute_table_size(entry_count: int) -> int:
    """Return the size to which nmmo grows a table for `entry_count` entries. Row 0 is unused."""
    return INITIAL_TABLE_ROWS << (entry_count // INITIAL_TABLE_ROWS).bit_length()


def _define_record(*fields: tuple[Any, ...], integers: str = "", flags: str = "") -> np.dtype[Any]:
    """Return a dtype of `fields`, then int32 `integers` and boolean `flags` (space-separated)."""
    integer_fields = [(name, "i4") for name in integers.split()]
    flag_fields = [(name, "?") for name in flags.split()]
    return np.dtype([*fields, *integer_fields, *flag_fields], align=True)


def _add_array_fields(
    record: np.dtype[Any], **arrays: tuple[str, tuple[int, ...]]
) -> np.dtype[Any]:
    """Return `record` with array fields, each `(first_column, shape)`, that overlay its columns."""
    fields = {name: field[:2] for name, field in (record.fields or {}).items()}
    overlays = {
        name: (("i2", shape), fields[first_column][1])
        for name, (first_column, shape) in arrays.items()
    }
    return np.dtype(fields | overlays)  # type: ignore[call-overload]


LEVEL, EXPERIENCE = 0, 1  # the columns of `ENTITY.skills`
ENTITY = _add_array_fields(layout.ENTITY, skills=("melee_level", (len(game.SKILLS), 2)))
ITEM = _add_array_fields(
    layout.ITEM, attack=("melee_attack", (3,)), defense=("melee_defense", (3,))
)

RULES = _define_record(
    integers="side playable_side player_count team_size horizon npc_count max_npc_level"
    " cluster_count herb_count fog_safe",
    flags=f"{' '.join(game.SYSTEMS)} immortal",
)
GENERATOR = _define_record(  # PCG64's 128-bit state and increment, and a buffered 32-bit output
    *(
        (name, "u8")
        for name in ("high", "low", "increment_high", "increment_low", "has_spare", "spare")
    )
)
# `row` is the player's entity row. A depth is a distance from the edge of the playable area.
PLAYER = _define_record(
    ("inventory", "i2", game.INVENTORY_CAPACITY),  # item ids, oldest first
    integers="row item_count max_depth spawn_row spawn_col",
)
# `attacker`, `target` (to chase) and `victim` (to attack on this tick) are entity rows.
# `dead_attacker_row` and `dead_attacker_col` are map coordinates.
NPC = _define_record(
    integers="depth style offense defense item_level armour tool"
    " attacker dead_attacker_row dead_attacker_col target move victim"
)
SEIZE_TARGET = _define_record(integers="row col holder_id seized_tick", flags="is_cleared")

MAX_ENTITIES = compute_table_size(MAX_PLAYERS + LARGEST_MAP.npc_count)
MAX_ITEMS = compute_table_size(MAX_PLAYERS * game.INVENTORY_CAPACITY + 2)
# A ring buffer of `count` free rows that starts at index `first`. `size` is the table's size.
FREE_ROWS = _define_record(("queue", "i2", MAX_ITEMS), integers="first count size")
ROW_LIST = _define_record(("rows", "i2", MAX_PLAYERS), integers="count")  # oldest first
SEARCH = _define_record(
    ("cost", "u1", (LARGEST_MAP.side, LARGEST_MAP.side)),  # path length + 1, or 0 if not reached
    ("move", "u1", (LARGEST_MAP.side, LARGEST_MAP.side)),  # the move that reached each tile
    ("open", "i4", 4 * MAX_SEARCH_STEPS + 1),
    ("reached", "i4", 4 * MAX_SEARCH_STEPS + 1),
)
STATE = _define_record(
    ("generator", GENERATOR),
    ("directions", "u1", 1024),  # random NPC moves, drawn at reset and then cycled
    ("players", PLAYER, MAX_PLAYERS + 1),  # indexed by player id
    ("npcs", NPC, MAX_ENTITIES),  # indexed by entity row
    ("living_players", ROW_LIST),
    ("living_npcs", ROW_LIST),
    ("npc_respawn_queue", ROW_LIST),  # holds the spawn depths of dead NPCs, instead of rows
    ("free_entities", FREE_ROWS),
    ("free_items", FREE_ROWS),
    ("created_tick", "i2", MAX_ITEMS),  # indexed by item id
    ("listed_tick", "i2", MAX_ITEMS),  # indexed by item id
    ("regrowing", "i2", PLAYABLE_SIDE**2),  # flat tile indices, in order of harvest
    ("is_regrowing", "u1", LARGEST_MAP.side**2),
    integers="tick direction_index last_npc_id regrowing_count event_count",
)
SCRATCH = _define_record(("search", SEARCH), ("indices", "i4", LARGEST_MAP.side**2))


class WorldBatch(NamedTuple):
    """The arrays of all worlds. All but `rules`, `scratch` and `fog` are `[worlds, ...]`."""

    states: np.ndarray
    rules: np.ndarray  # one record
    scratch: np.ndarray  # one record
    tiles: np.ndarray
    entities: np.ndarray
    items: np.ndarray
    events: np.ndarray  # of the last tick
    path_cache: np.ndarray
    players: np.ndarray  # each player's entity record at the end of the tick; id 0 if absent
    seize_targets: np.ndarray
    fog: np.ndarray  # [ticks, rings] damage; empty if there is no fog


class World(NamedTuple):
    """One world's views into a `WorldBatch`."""

    state: Record
    rules: Record
    scratch: Record
    tiles: np.ndarray
    entities: np.ndarray
    items: np.ndarray
    events: np.ndarray
    path_cache: np.ndarray  # 4 bits per (start tile, visible goal tile): the first move
