"""The behaviour of the scripted players. They are stateless, and read the policy's observations.

Their strategies and thresholds follow Neural MMO's own baselines.
"""

from typing import Any, NamedTuple

import numpy as np

from warband.envs.jit import jit_cached, jit_inline, jit_noinline
from warband.envs.nmmo import game, layout
from warband.envs.nmmo.features import create_noop_action
from warband.envs.nmmo.game import MOVES, STAY, VISION_DIAMETER, VISION_RADIUS, Item, Material
from warband.envs.nmmo.layout import HEAD, Heads, as_records
from warband.envs.nmmo.roles import ANY_STYLE, FIGHT, GATHER, MEANDER, RANDOM, Role
from warband.envs.nmmo.rules import WALKABLE, get_usable_level
from warband.envs.scripts import ScriptInput

LOW_RESOURCE_THRESHOLD = 35  # food or water for 7 more ticks
NOVICE_LEVEL = 5  # up to this combat level, a player attacks targets of its own level
SAFE_LEVEL_ADVANTAGE = 3  # above it, a player requires this advantage
FLEE_SEARCH_DEPTH = 4  # moves
NO_MOVE = -1
NO_ITEM = -1

# Bitmasks of materials.
FOOD = 1 << Material.Foilage
WATER = 1 << Material.Water
ADJACENT_HARVEST_MATERIALS = WATER | 1 << Material.Fish  # harvested from an adjacent tile

# A shortest path to a tile. `row` and `col` are relative to the corner of the visible window.
PATH = np.dtype([(name, np.int64) for name in ("row", "col", "length", "first_move")])


class ScriptBuffers(NamedTuple):
    """The `[players, ...]` inputs and output of a script, or one player's slice of each."""

    tiles: np.ndarray
    entities: np.ndarray
    inventory: np.ndarray
    market: np.ndarray
    action_mask: np.ndarray
    noise: np.ndarray  # one uniform sample for each head
    action: np.ndarray  # the output, initially a no-op
    head_offsets: Heads  # the index in `action_mask` at which each head starts


def choose_actions(role: Role, script_input: ScriptInput) -> np.ndarray:
    """Return `[players, heads]` actions for players that follow `role`."""
    obs = script_input.obs
    head_sizes = script_input.spec.heads
    buffers = ScriptBuffers(
        tiles=obs["tiles"],
        entities=as_records(obs["entities"], layout.SEEN),
        inventory=as_records(obs["inventory"], layout.GOODS),
        market=as_records(obs["market"], layout.GOODS),
        action_mask=script_input.action_mask,
        noise=script_input.noise,
        action=np.tile(create_noop_action(head_sizes), (len(script_input.noise), 1)),
        head_offsets=layout.head_starts(head_sizes),
    )
    path_buffer = np.zeros(VISION_DIAMETER**2, PATH)
    visited = np.zeros((VISION_DIAMETER, VISION_DIAMETER), bool)
    fill_actions(role, buffers, as_records(obs["status"], layout.STATUS), path_buffer, visited)
    return buffers.action


@jit_cached
def fill_actions(
    role: Role,
    batch: ScriptBuffers,
    statuses: np.ndarray,
    path_buffer: np.ndarray,
    visited: np.ndarray,
) -> None:
    """Fill `batch.action`. `path_buffer` and `visited` are scratch space."""
    for index in range(len(statuses)):
        buffers = ScriptBuffers(
            batch.tiles[index],
            batch.entities[index],
            batch.inventory[index],
            batch.market[index],
            batch.action_mask[index],
            batch.noise[index],
            batch.action[index],
            batch.head_offsets,
        )
        if role.behavior == RANDOM:
            move = int(buffers.noise[HEAD.move] * (STAY + 1))
            is_allowed = buffers.action_mask[buffers.head_offsets.move + move]
            buffers.action[HEAD.move] = move if is_allowed else STAY
        elif role.behavior == MEANDER:
            buffers.action[HEAD.move] = choose_random_move(buffers)
        else:
            paths = path_buffer[: find_paths(buffers, path_buffer, visited)]
            buffers.action[HEAD.move] = choose_move(role, buffers, statuses[index], paths)
        if role.behavior == FIGHT:
            choose_attack(role, buffers)
        if role.gear:
            choose_item_to_use(role, buffers)
            choose_item_to_sell(role, buffers)
            choose_offer_to_buy(role, buffers)


@jit_inline
def choose_random_move(buffers: ScriptBuffers) -> int:
    """Return a uniformly random move onto a walkable tile, or `STAY` if there is none."""
    move_mask = buffers.action_mask[buffers.head_offsets.move : buffers.head_offsets.move + STAY]
    skip_count = int(buffers.noise[HEAD.move] * move_mask.sum())
    for move in range(STAY):
        skip_count -= move_mask[move]
        if skip_count < 0:
            return move
    return STAY


@jit_inline
def find_paths(buffers: ScriptBuffers, paths: np.ndarray, visited: np.ndarray) -> int:
    """Fill `paths` by breadth-first search of the visible tiles, and return the path count."""
    visited[:] = False
    visited[VISION_RADIUS, VISION_RADIUS] = True
    start = paths[0]
    start.row = start.col = VISION_RADIUS
    start.length = 0
    start.first_move = STAY
    path_count = 1
    expanded_count = 0
    preferred_move = int(buffers.noise[HEAD.message] * STAY)  # breaks ties between equal lengths
    while expanded_count < path_count:
        path = paths[expanded_count]
        expanded_count += 1
        for offset in range(STAY):
            move = (preferred_move + offset) % STAY
            row, col = path.row + MOVES[move][0], path.col + MOVES[move][1]
            is_new_tile = is_in_window(row, col) and not visited[row, col]
            if is_new_tile and WALKABLE[buffers.tiles[row, col]]:
                visited[row, col] = True
                new_path = paths[path_count]
                new_path.row, new_path.col = row, col
                new_path.length = path.length + 1
                new_path.first_move = path.first_move if path.length else move
                path_count += 1
    return path_count


@jit_inline
def is_in_window(row: int, col: int) -> bool:
    """Return whether `row` and `col` are inside an agent's vision window."""
    return 0 <= row < VISION_DIAMETER and 0 <= col < VISION_DIAMETER


@jit_inline
def choose_move(role: Role, buffers: ScriptBuffers, status: Any, paths: np.ndarray) -> int:
    """Flee, seek food or water, seek the role's resource, or approach the centre, in that order."""
    player = buffers.entities[0]
    attacker_row = find_attacker(buffers.entities)
    if role.behavior == FIGHT and attacker_row:
        return move_away_from(buffers.entities[attacker_row], paths)
    move = NO_MOVE
    if min(player.food, player.water) <= LOW_RESOURCE_THRESHOLD:
        materials = FOOD if player.food <= player.water else WATER
        move = move_to_material(materials, buffers.tiles, paths)
        if move == NO_MOVE and max(player.food, player.water) <= LOW_RESOURCE_THRESHOLD:
            move = move_to_material(FOOD | WATER, buffers.tiles, paths)
    elif role.behavior == GATHER:
        move = move_to_material(role.resources, buffers.tiles, paths[1:])
    if move == NO_MOVE:
        move = move_to_centre(status, paths)
    return choose_random_move(buffers) if move == NO_MOVE else move


@jit_inline
def move_to_material(materials: int, tiles: np.ndarray, paths: np.ndarray) -> int:
    """Return the first move to the nearest tile that yields one of `materials`, or `NO_MOVE`.

    A tile is harvested on the tick after the player steps onto it, whatever its next move is.
    """
    adjacent_materials = materials & ADJACENT_HARVEST_MATERIALS
    for path in paths:
        if materials >> tiles[path.row, path.col] & 1:
            return int(path.first_move)
        for row_offset, col_offset in MOVES:
            row, col = path.row + row_offset, path.col + col_offset
            if is_in_window(row, col) and adjacent_materials >> tiles[row, col] & 1:
                return int(path.first_move)
    return NO_MOVE


@jit_inline
def move_to_centre(status: Any, paths: np.ndarray) -> int:
    """Return the first move to the reachable tile nearest the centre, or `NO_MOVE` if on it."""
    min_squared_distance = np.inf
    move = NO_MOVE
    for path in paths:
        row_distance = status.rows_to_centre + VISION_RADIUS - path.row
        col_distance = status.cols_to_centre + VISION_RADIUS - path.col
        squared_distance = row_distance**2 + col_distance**2
        if squared_distance < min_squared_distance:
            min_squared_distance = squared_distance
            move = path.first_move if path.length else NO_MOVE
    return move


@jit_inline
def move_away_from(attacker: Any, paths: np.ndarray) -> int:
    """Return the first move of the short path that ends farthest from `attacker`."""
    max_distance = -1
    move = STAY
    for path in paths:
        row_distance = abs(path.row - VISION_RADIUS - attacker.row)
        col_distance = abs(path.col - VISION_RADIUS - attacker.col)
        distance = max(row_distance, col_distance)
        if path.length <= FLEE_SEARCH_DEPTH and distance > max_distance:
            max_distance = distance
            move = path.first_move
    return move


@jit_inline
def find_attacker(entities: np.ndarray) -> int:
    """Return the row of the entity that is attacking the player, or 0."""
    for row in range(1, len(entities)):
        if entities[row].attacking_me:
            return row
    return 0


@jit_inline
def get_combat_level(entity: Any) -> int:
    """Return the highest of `entity`'s melee, range and mage levels."""
    return int(max(entity.melee_level, entity.range_level, entity.mage_level))


@jit_inline
def find_weak_target(entities: np.ndarray) -> int:
    """Return the row of the nearest entity outside the team if it is weak or passive, or 0."""
    level = get_combat_level(entities[0])
    for row in range(1, len(entities)):
        target = entities[row]
        if target.id != 0 and target.team != layout.OWN_TEAM:
            target_level = get_combat_level(target)
            is_weak = (
                target_level <= level <= NOVICE_LEVEL
                or level >= target_level + SAFE_LEVEL_ADVANTAGE
            )
            return row if is_weak or target.npc_type == game.PASSIVE_NPC else 0
    return 0


@jit_inline
def choose_attack(role: Role, buffers: ScriptBuffers) -> None:
    """Target an attacker, or else a weak entity, in the style of `role`, if that is legal."""
    target_row = find_attacker(buffers.entities) or find_weak_target(buffers.entities)
    if buffers.action_mask[buffers.head_offsets.attack + target_row]:
        random_style = int(buffers.noise[HEAD.style] * len(game.STYLES))
        buffers.action[HEAD.attack] = target_row
        buffers.action[HEAD.style] = random_style if role.style == ANY_STYLE else role.style


@jit_noinline
def find_best_item(buffers: ScriptBuffers, type_id: int) -> int:
    """Return the row of the highest-level usable item of `type_id`, or `NO_ITEM`.

    An equipped item wins a tie.
    """
    max_level = get_usable_level(buffers.entities[0], type_id)
    best_score = 0
    best_row = NO_ITEM
    for row in range(len(buffers.inventory)):
        item = buffers.inventory[row]
        score = 2 * item.level + item.equipped
        is_usable = item.type_id == type_id and item.level <= max_level and not item.listed_price
        if is_usable and score > best_score:
            best_score = score
            best_row = row
    return best_row


@jit_inline
def count_unlisted_items(buffers: ScriptBuffers, type_id: int) -> int:
    """Return the number of inventory items of `type_id` that are not for sale."""
    count = 0
    for item in buffers.inventory:
        count += item.type_id == type_id and not item.listed_price
    return count


@jit_inline
def is_gear(role: Role, type_id: int) -> bool:
    """Return whether `role` equips items of `type_id`."""
    return (role.gear >> type_id & 1) == 1


@jit_inline
def choose_item_to_use(role: Role, buffers: ScriptBuffers) -> None:
    """Use a potion at low health, a ration when starving, or otherwise equip better gear."""
    player = buffers.entities[0]
    row = NO_ITEM
    if player.health <= game.MAX_VITAL // 2:
        row = find_best_item(buffers, Item.Potion.value)
    if row == NO_ITEM and min(player.food, player.water) == 0:
        row = find_best_item(buffers, Item.Ration.value)
    for type_id in range(Item.Ration.value):
        if row == NO_ITEM and is_gear(role, type_id):
            best_row = find_best_item(buffers, type_id)
            if best_row != NO_ITEM and not buffers.inventory[best_row].equipped:
                row = best_row
    if row != NO_ITEM and buffers.action_mask[buffers.head_offsets.use + row]:
        buffers.action[HEAD.use] = row


@jit_inline
def choose_item_to_sell(role: Role, buffers: ScriptBuffers) -> None:
    """List the first item that `role` does not need, at a price equal to its level."""
    for row in range(len(buffers.inventory)):
        item = buffers.inventory[row]
        can_sell = buffers.action_mask[buffers.head_offsets.sell + row]
        if not can_sell or row == buffers.action[HEAD.use]:
            continue
        if item.type_id >= Item.Ration:
            is_needed = count_unlisted_items(buffers, item.type_id) <= role.consumable_count
        else:
            is_needed = is_gear(role, item.type_id) and find_best_item(buffers, item.type_id) == row
        if not is_needed:
            buffers.action[HEAD.sell] = row
            buffers.action[HEAD.price] = max(item.level - 1, 0)
            return


@jit_inline
def choose_offer_to_buy(role: Role, buffers: ScriptBuffers) -> None:
    """Buy the first usable offer of better gear, or of a consumable that the player lacks."""
    for row in range(len(buffers.market)):
        offer = buffers.market[row]
        if not buffers.action_mask[buffers.head_offsets.buy + row]:
            continue
        if offer.type_id >= Item.Ration:
            is_needed = count_unlisted_items(buffers, offer.type_id) < role.consumable_count
        else:
            owned_row = find_best_item(buffers, offer.type_id)
            is_upgrade = owned_row == NO_ITEM or offer.level > buffers.inventory[owned_row].level
            is_needed = is_upgrade and is_gear(role, offer.type_id)
        if is_needed and offer.level <= get_usable_level(buffers.entities[0], offer.type_id):
            buffers.action[HEAD.buy] = row
            return
