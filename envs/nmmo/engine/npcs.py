"""NPCs: spawning, stats and behaviour."""

from warband.envs.jit import jit_noinline
from warband.envs.nmmo import game
from warband.envs.nmmo.engine import items
from warband.envs.nmmo.engine.paths import ROW_STRIDE, find_first_move
from warband.envs.nmmo.engine.records import (
    DEAD_ATTACKER,
    EXPERIENCE,
    LEVEL,
    MAX_INT16,
    NO_ROW,
    Record,
    World,
)
from warband.envs.nmmo.engine.rng import draw_integer, draw_uniform
from warband.envs.nmmo.engine.tables import add_entity, append_row, remove_value
from warband.envs.nmmo.game import BORDER, MOVES, NEUTRAL_NPC, PASSIVE_NPC, VISION_RADIUS
from warband.envs.nmmo.rules import WALKABLE, compute_distance

# Danger ranges from 0 at the edge to 1 at the centre. These are each NPC type's lower bounds.
NEUTRAL_DANGER = 0.5
AGGRESSIVE_DANGER = 0.8
SPAWN_ATTEMPTS = 25  # per tick
BONUS_PER_LEVEL = 8  # to an NPC's offense and defense
WANDER_MOVE_ORDER = (0, 1, 3, 2)  # north, south, west, east


@jit_noinline
def spawn_missing_npcs(world: World) -> None:
    """Spawn NPCs until the world has `rules.npc_count`, in at most `SPAWN_ATTEMPTS` attempts.

    Each dead NPC gets one attempt at its own spawn depth. Other attempts use uniform positions.
    """
    state = world.state
    side_length = world.rules.playable_side
    rng = state.generator
    queue = state.npc_respawn_queue
    for _ in range(SPAWN_ATTEMPTS):
        if state.living_npcs.count == world.rules.npc_count:
            return
        if queue.count:
            depth = int(queue.rows[0])
            remove_value(queue.rows[: queue.count], depth)
            queue.count -= 1
            along = draw_integer(rng, depth, side_length - depth)
            side = int(4 * draw_uniform(rng))
            across = side_length - depth - 1 if side % 2 else depth
            row, col = (across, along) if side < 2 else (along, across)
        else:
            row = draw_integer(rng, 0, side_length)
            col = draw_integer(rng, 0, side_length)
        if WALKABLE[world.tiles[BORDER + row, BORDER + col]]:
            depth = min(row, col, side_length - 1 - max(row, col))
            spawn_npc(world, BORDER + row, BORDER + col, depth)


@jit_noinline
def spawn_npc(world: World, row: int, col: int, depth: int) -> None:
    """Create an NPC whose type and level increase with `depth`, its distance from the edge."""
    state, rules = world.state, world.rules
    rng = state.generator
    state.last_npc_id = -(-state.last_npc_id % MAX_INT16 + 1)
    npc_row = add_entity(world, state.last_npc_id, row, col)
    append_row(state.living_npcs, npc_row)
    entity = world.entities[npc_row]
    npc = state.npcs[npc_row]
    danger = 2 * depth / rules.playable_side
    entity.npc_type = PASSIVE_NPC + (danger >= NEUTRAL_DANGER) + (danger >= AGGRESSIVE_DANGER)
    npc.depth = depth
    npc.style = draw_integer(rng, 0, len(game.STYLES))
    npc.attacker = npc.target = NO_ROW
    npc.offense = npc.defense = npc.item_level = npc.armour = npc.tool = 0
    level = 0
    if rules.progression:
        level = int(danger * (rules.max_npc_level - 1) + 1)
        entity.skills[npc.style, LEVEL] = level
        entity.skills[npc.style, EXPERIENCE] = 1
    if rules.exchange:
        entity.gold = level
    if rules.equipment:
        equipment_level = level - draw_uniform(rng)
        npc.item_level = max(int(5 * equipment_level), 0)
        npc.offense = npc.defense = int(BONUS_PER_LEVEL * equipment_level)
        npc.armour = draw_integer(rng, items.FIRST_ARMOUR, items.FIRST_WEAPON)
    if rules.profession:
        npc.tool = draw_integer(rng, items.FIRST_TOOL, items.FIRST_AMMUNITION)


@jit_noinline
def choose_action(world: World, npc_row: int) -> None:
    """Set the NPC's `move` and `victim`. It also chases the last position of a dead attacker."""
    entity = world.entities[npc_row]
    npc = world.state.npcs[npc_row]
    target_row = NO_ROW if entity.npc_type == PASSIVE_NPC else choose_target(world, entity, npc)
    is_target_dead = target_row == DEAD_ATTACKER
    npc.target = NO_ROW if is_target_dead else target_row
    npc.victim = NO_ROW
    if target_row == NO_ROW:
        npc.move = choose_random_move(world, entity)
        return
    target = world.entities[npc.target]
    if is_target_dead:
        goal = npc.dead_attacker_row * ROW_STRIDE + npc.dead_attacker_col
    else:
        goal = target.row * ROW_STRIDE + target.col
    npc.move = find_first_move(world, entity.row * ROW_STRIDE + entity.col, goal)
    can_attack = not (is_target_dead or world.rules.immortal)
    if can_attack and compute_distance(entity, target) <= game.ATTACK_RANGE:
        npc.victim = target_row


@jit_noinline
def choose_target(world: World, entity: Record, npc: Record) -> int:
    """Return the entity row to chase, `NO_ROW` or `DEAD_ATTACKER`.

    The priority is the current target if it is visible, then the attacker, and then, for an
    aggressive NPC, the nearest visible player.
    """
    keeps_target = npc.target != NO_ROW and not world.rules.immortal
    if keeps_target and compute_distance(entity, world.entities[npc.target]) <= VISION_RADIUS:
        return int(npc.target)
    if npc.attacker != NO_ROW or entity.npc_type == NEUTRAL_NPC:
        return int(npc.attacker)
    nearest_row = NO_ROW
    min_distance = VISION_RADIUS + 1
    for entity_row, other in enumerate(world.entities):
        if other.id > 0 and compute_distance(entity, other) < min_distance:
            nearest_row = entity_row
            min_distance = compute_distance(entity, other)
    return nearest_row


@jit_noinline
def choose_random_move(world: World, entity: Record) -> int:
    """Return the first walkable move, starting from the next of the pre-drawn directions."""
    state = world.state
    state.direction_index = (state.direction_index + 1) % len(state.directions)
    for offset in range(len(MOVES)):
        move = WANDER_MOVE_ORDER[(state.directions[state.direction_index] + offset) % len(MOVES)]
        if WALKABLE[world.tiles[entity.row + MOVES[move][0], entity.col + MOVES[move][1]]]:
            return move
    return game.STAY


@jit_noinline
def clear_references(world: World, dead_row: int) -> None:
    """Remove all NPCs' references to `dead_row`, because the row will be reused."""
    dead_entity = world.entities[dead_row]
    living_npcs = world.state.living_npcs
    for npc_row in living_npcs.rows[: living_npcs.count]:
        npc = world.state.npcs[npc_row]
        if npc.target == dead_row:
            npc.target = NO_ROW
        if npc.attacker == dead_row:
            npc.attacker = DEAD_ATTACKER
            npc.dead_attacker_row, npc.dead_attacker_col = dead_entity.row, dead_entity.col
