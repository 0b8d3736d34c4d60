"""nmmo's built-in predicates. Each returns a progress value, which the caller clips to [0, 1].

`subject` and `target` are arrays of agent indices.
"""

from math import sqrt
from typing import NamedTuple

import numpy as np

from warband.envs.jit import jit_noinline
from warband.envs.nmmo import game
from warband.envs.nmmo.engine import items
from warband.envs.nmmo.engine.programs import ASSIGNEE, BY_ID, TEAM, Op
from warband.envs.nmmo.engine.records import EXPERIENCE, LEVEL, Record, World
from warband.envs.nmmo.game import VISION_RADIUS, Event
from warband.envs.nmmo.rules import compute_distance

EQUIPMENT_SLOT_COUNT = 5  # hat, top, bottom, weapon and ammunition

_EVENT_BY_ITEM_OP = {
    Op.ConsumeItem: Event.CONSUME_ITEM,
    Op.HarvestItem: Event.HARVEST_ITEM,
    Op.ListItem: Event.LIST_ITEM,
    Op.BuyItem: Event.BUY_ITEM,
    Op.FireAmmo: Event.FIRE_AMMO,
}
_EVENT_OPS = {
    Op.CountEvent,
    Op.ScoreHit,
    Op.DefeatEntity,
    Op.EarnGold,
    Op.SpendGold,
    Op.MakeProfit,
    *_EVENT_BY_ITEM_OP,
}
# Lookup tables, indexed by opcode.
ITEM_EVENTS = np.array([_EVENT_BY_ITEM_OP.get(op, 0) for op in range(len(Op) + 1)])
COUNTS_EVENTS = np.array([op in _EVENT_OPS for op in range(len(Op) + 1)])


class TaskContext(NamedTuple):
    """The inputs for evaluating one attempt at a task."""

    world: World
    players: np.ndarray  # entities at the end of the tick, by agent index
    seize_targets: np.ndarray
    includes_dead: bool  # whether players that died on this tick count as present
    start_tick: int
    first_assignee: int  # an agent index; the assignees are consecutive
    assignee_count: int


@jit_noinline
def select_players(context: TaskContext, selector: Record, output: np.ndarray) -> int:
    """Write the agent indices that `selector` denotes to `output`, and return their count."""
    if selector.type == BY_ID:
        output[0] = selector.value - 1
        return 1
    if selector.type == ASSIGNEE:
        for index in range(context.assignee_count):
            output[index] = context.first_assignee + index
        return context.assignee_count
    team_size = context.world.rules.team_size
    team_count = context.world.rules.player_count // team_size
    if selector.type == TEAM:
        team_offsets = range(selector.value, selector.value + 1)
    else:
        team_offsets = range(1, team_count)
    count = 0
    for team_offset in team_offsets:
        team_index = (context.first_assignee // team_size + team_offset) % team_count
        for member_index in range(1 if selector.leaders_only else team_size):
            output[count] = team_index * team_size + member_index
            count += 1
    return count


@jit_noinline
def is_present(context: TaskContext, player: Record) -> bool:
    """Return whether a predicate with `context` takes `player` into account."""
    return bool(player.health > 0 or (context.includes_dead and player.id != 0))


@jit_noinline
def count_living(context: TaskContext, agent_indices: np.ndarray) -> int:
    """Return how many of the agents `agent_indices` are alive."""
    count = 0
    for agent_index in agent_indices:
        count += context.players[agent_index].health > 0
    return count


@jit_noinline
def get_event_increment(instruction: Record, event: Record) -> int:
    """Return what `event` adds to the count of an event-based predicate."""
    op = instruction.op
    code = event.event
    if op == Op.CountEvent:
        return int(code == instruction.enum_value)
    if op == Op.ScoreHit:
        return int(code == Event.SCORE_HIT and event.type == instruction.enum_value + 1)
    if op == Op.DefeatEntity:
        matches_type = (event.target_ent > 0) == (instruction.enum_value == 1)
        return int(code == Event.PLAYER_KILL and matches_type and event.level >= instruction.level)
    earned = event.gold if code == Event.EARN_GOLD or code == Event.LOOT_GOLD else 0
    spent = event.gold if code == Event.BUY_ITEM else 0
    if op == Op.EarnGold:
        return int(earned)
    if op == Op.SpendGold:
        return int(spent)
    if op == Op.MakeProfit:
        return int(earned - spent)
    matches_item = event.type == instruction.enum_value and event.level >= instruction.level
    return int(event.number) if code == ITEM_EVENTS[op] and matches_item else 0


@jit_noinline
def compute_event_progress(instruction: Record, event_count: int) -> float:
    """Return the progress of an event-based predicate."""
    if instruction.op == Op.DefeatEntity:
        return float(event_count / instruction.agent_count)
    return float(event_count / instruction.amount)


@jit_noinline
def compute_state_progress(
    context: TaskContext, instruction: Record, subject: np.ndarray, target: np.ndarray
) -> float:
    """Return the progress of a predicate that depends only on the current state."""
    op = instruction.op
    elapsed_ticks = context.world.state.tick - context.start_tick
    living_count = count_living(context, subject)
    if op == Op.TickGE:
        return float(elapsed_ticks / instruction.amount)
    if op == Op.Success or (op == Op.AttainSkill and instruction.level <= 1):
        return 1.0
    if op == Op.StayAlive:
        return 1.0 if living_count == len(subject) else 0.0
    if op == Op.AllDead:
        return 1.0 - living_count / len(subject)
    if op == Op.CheckAgentStatus:
        living_targets = count_living(context, target)
        matching_count = living_targets if instruction.enum_value else len(target) - living_targets
        return matching_count / len(target)
    if op == Op.ProtectLeader:
        return float(count_living(context, target) * elapsed_ticks / context.world.rules.horizon)
    if op == Op.AllMembersWithinRange:
        if not living_count:
            return 0.0
        return compute_proximity_progress(context, subject, instruction.amount)
    if op == Op.SeizeTile or op == Op.SeizeCenter or op == Op.SeizeQuadCenter:
        return compute_seize_progress(context, instruction, subject) if living_count else 0.0
    if not living_count and (op == Op.DistanceTraveled or op == Op.ProgressTowardCenter):
        return 0.0

    total = 0.0
    for agent_index in subject:
        player = context.players[agent_index]
        if is_present(context, player):
            total += compute_player_contribution(context, instruction, player, target)
    if op == Op.InventorySpaceGE:
        return 1.0 if total == 0 else 0.0
    if op == Op.AttainSkill:
        return float(total / (instruction.agent_count * (instruction.level - 1)))
    if (
        op == Op.GainExperience
        or op == Op.DistanceTraveled
        or op == Op.HoardGold
        or op == Op.OwnItem
    ):
        return float(total / (instruction.agent_count * instruction.amount))
    return float(total / instruction.agent_count)


@jit_noinline
def compute_player_contribution(
    context: TaskContext, instruction: Record, player: Record, target: np.ndarray
) -> float:
    """Return the term of `player` in a predicate that sums over its subject."""
    op = instruction.op
    world = context.world
    player_state = world.state.players[player.id]
    if op == Op.CanSeeTile:
        return 1.0 if can_see_material(world.tiles, player, instruction.enum_value) else 0.0
    if op == Op.CanSeeAgent or op == Op.CanSeeGroup:
        for agent_index in target:
            other = context.players[agent_index]
            if is_present(context, other) and compute_distance(player, other) <= VISION_RADIUS:
                return 1.0
        return 0.0
    if op == Op.OccupyTile:
        return 1.0 if compute_distance(player, instruction) == 0 else 0.0
    if op == Op.DistanceTraveled:
        row_distance = abs(player.row - player_state.spawn_row)
        col_distance = abs(player.col - player_state.spawn_col)
        return float(max(row_distance, col_distance))
    if op == Op.ProgressTowardCenter:
        centre = world.rules.side // 2
        centre_distance = max(abs(player.row - centre), abs(player.col - centre))
        return float(1 - centre_distance / (centre - game.BORDER))
    if op == Op.AttainSkill:
        return float(player.skills[instruction.enum_value, LEVEL] - 1)
    if op == Op.GainExperience:
        return float(player.skills[instruction.enum_value, EXPERIENCE])
    if op == Op.HoardGold:
        return float(player.gold)
    if op == Op.InventorySpaceGE:  # counts the players that lack the space
        free_space = game.INVENTORY_CAPACITY - player_state.item_count
        return 1.0 if free_space < instruction.amount else 0.0
    return float(count_matching_items(world, instruction, player))


@jit_noinline
def can_see_material(tiles: np.ndarray, player: Record, material: int) -> bool:
    """Return whether a tile of `material` is in the vision window of `player`."""
    for row in range(player.row - VISION_RADIUS, player.row + VISION_RADIUS + 1):
        for col in range(player.col - VISION_RADIUS, player.col + VISION_RADIUS + 1):
            if tiles[row, col] == material:
                return True
    return False


@jit_noinline
def count_matching_items(world: World, instruction: Record, player: Record) -> int:
    """Count owned items (`OwnItem`), equipped items (`EquipItem`) or full sets (`FullyArmed`)."""
    count = 0
    for item_id in items.get_inventory(world, player):
        item = world.items[item_id]
        if item.level < instruction.level:
            continue
        if instruction.op == Op.FullyArmed:
            slot = items.get_equipment_slot(item.type_id)
            is_armour = slot < items.HELD_SLOT
            matches_style = item.type_id - slot == instruction.enum_value
            count += item.equipped and (is_armour or matches_style)
        elif item.type_id == instruction.enum_value:
            count += item.quantity if instruction.op == Op.OwnItem else item.equipped
    return count // EQUIPMENT_SLOT_COUNT if instruction.op == Op.FullyArmed else count


@jit_noinline
def compute_proximity_progress(
    context: TaskContext, subject: np.ndarray, max_distance: float
) -> float:
    """Return 1 if `subject` spans at most `max_distance` tiles on both axes.

    Otherwise return the mean of three scores: one for the span, and one for each axis's standard
    deviation.
    """
    span = 0
    deviation_score = 0.0
    for axis in range(2):
        low, high = int(context.world.rules.side), 0
        count = total = total_of_squares = 0
        for agent_index in subject:
            player = context.players[agent_index]
            if is_present(context, player):
                coordinate = int(player.col if axis else player.row)
                low, high = min(low, coordinate), max(high, coordinate)
                count += 1
                total += coordinate
                total_of_squares += coordinate * coordinate
        span = max(span, high - low)
        three_sigma = 3 * sqrt(count * total_of_squares - total**2) / count
        deviation_score += max_distance / max(three_sigma, max_distance)
    if span <= max_distance:
        return 1.0
    side_length = context.world.rules.playable_side
    return float(deviation_score + (side_length - span) / (side_length - max_distance)) / 3


@jit_noinline
def compute_seize_progress(context: TaskContext, instruction: Record, subject: np.ndarray) -> float:
    """Return the progress of `subject` at seizing the tile at the instruction's `row` and `col`.

    Approaching it gives up to `progress_bonus`, seizing it adds `seize_bonus`, and holding it for
    `amount` ticks gives the remainder.
    """
    world = context.world
    min_distance = int(world.rules.side)
    for agent_index in subject:
        for target in context.seize_targets:
            if target.holder_id == agent_index + 1 and compute_distance(target, instruction) == 0:
                held_ticks = world.state.tick - max(target.seized_tick, context.start_tick)
                bonus = instruction.progress_bonus + instruction.seize_bonus
                return float(bonus + (1 - bonus) * held_ticks / instruction.amount)
        player = context.players[agent_index]
        if is_present(context, player):
            min_distance = min(min_distance, compute_distance(player, instruction))
    return float(instruction.progress_bonus * (1 - min_distance / (world.rules.playable_side // 2)))
