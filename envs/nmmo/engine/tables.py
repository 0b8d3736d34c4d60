"""Row allocation for the entity and item tables, row lists, and the event log.

Row 0 of a table is always zeros, and serves as the null entity or null item.
"""

import numpy as np

from warband.envs.jit import jit_noinline
from warband.envs.nmmo import game
from warband.envs.nmmo.engine.records import (
    INITIAL_TABLE_ROWS,
    MAX_INT16,
    MAX_ITEMS,
    NO_ROW,
    Record,
    World,
)
from warband.envs.nmmo.game import Event


@jit_noinline
def free_all_rows(free_rows: Record) -> None:
    """Reset `free_rows` to those of an empty table of the initial size."""
    free_rows.first = free_rows.count = 0
    free_rows.size = INITIAL_TABLE_ROWS
    for row in range(1, INITIAL_TABLE_ROWS):
        free_row(free_rows, row)


@jit_noinline
def allocate_row(free_rows: Record) -> int:
    """Remove and return the least recently freed row. A full table doubles in size."""
    if free_rows.count == 0:
        for new_row in range(free_rows.size, 2 * free_rows.size):
            free_row(free_rows, new_row)
        free_rows.size *= 2
    row = free_rows.queue[free_rows.first]
    free_rows.first = (free_rows.first + 1) % MAX_ITEMS
    free_rows.count -= 1
    return int(row)


@jit_noinline
def free_row(free_rows: Record, row: int) -> None:
    """Append `row` to the queue `free_rows`."""
    free_rows.queue[(free_rows.first + free_rows.count) % MAX_ITEMS] = row
    free_rows.count += 1


@jit_noinline
def append_row(row_list: Record, row: int) -> None:
    """Append `row` to `row_list`."""
    row_list.rows[row_list.count] = row
    row_list.count += 1


@jit_noinline
def remove_value(values: np.ndarray, value: int) -> None:
    """Remove the first `value` by shifting later elements left. The last element becomes stale."""
    found = False
    for index in range(len(values) - 1):
        found = found or values[index] == value
        if found:
            values[index] = values[index + 1]


@jit_noinline
def add_entity(world: World, entity_id: int, row: int, col: int) -> int:
    """Create an entity with full health at (`row`, `col`), and return its entity row."""
    entity_row = allocate_row(world.state.free_entities)
    entity = world.entities[entity_row]
    entity.id = entity_id
    entity.row, entity.col = row, col
    entity.health = game.MAX_VITAL
    entity.food = entity.water = game.MAX_VITAL if world.rules.resource else 0
    return entity_row


@jit_noinline
def remove_entity(world: World, row_list: Record, entity_row: int) -> None:
    """Remove `entity_row` from `row_list`, zero it and free it."""
    remove_value(row_list.rows[: row_list.count], entity_row)
    row_list.count -= 1
    world.entities[entity_row] = world.entities[NO_ROW]
    free_row(world.state.free_entities, entity_row)


@jit_noinline
def find_entity(world: World, entity_id: int) -> int:
    """Return the entity row of `entity_id`, or `NO_ROW`."""
    if entity_id > 0:
        return int(world.state.players[entity_id].row)
    living_npcs = world.state.living_npcs
    for entity_row in living_npcs.rows[: living_npcs.count]:
        if world.entities[entity_row].id == entity_id:
            return int(entity_row)
    return NO_ROW


@jit_noinline
def clip_to_int16(amount: int) -> int:
    """Saturate `amount`. nmmo's tables are int16, and nmmo raises on overflow."""
    return min(amount, MAX_INT16)


@jit_noinline
def log_event(world: World, code: Event, entity: Record) -> Record:
    """Append an event by `entity`, and return it so that the caller can set its other fields."""
    event = world.events[world.state.event_count]
    world.state.event_count += 1
    event.recorded = 1
    event.ent_id = entity.id
    event.tick = world.state.tick + 1
    event.event = code
    event.type = event.level = event.number = event.gold = event.target_ent = 0
    return event


@jit_noinline
def log_item_event(world: World, code: Event, entity: Record, item: Record) -> Record:
    """Append and return an event by `entity` that describes `item`."""
    event = log_event(world, code, entity)
    event.type = item.type_id
    event.level = item.level
    event.number = item.quantity
    event.target_ent = item.id
    return event
