"""NPC pathfinding: a bounded A* search with cached results.

nmmo never invalidates the cache, even on a new map, so NPCs follow stale paths. The engine does
the same.

A position is `row * ROW_STRIDE + col`, so positions sort by row and then by column.
"""

import numpy as np

from warband.envs.jit import jit_noinline
from warband.envs.nmmo.engine.records import MAX_SEARCH_STEPS, World
from warband.envs.nmmo.game import BORDER, MOVES, STAY, VISION_DIAMETER, VISION_RADIUS
from warband.envs.nmmo.rules import WALKABLE

ROW_STRIDE = 256
POSITION_COUNT = ROW_STRIDE * ROW_STRIDE
MOVE_OFFSETS = tuple(row_offset * ROW_STRIDE + col_offset for row_offset, col_offset in MOVES)
EXPANSION_ORDER = (0, 3, 1, 2)  # north, west, south, east
CACHE_MISS = -1


@jit_noinline
def find_first_move(world: World, start: int, goal: int) -> int:
    """Return the first move from position `start` towards `goal`, searching on a cache miss."""
    if start == goal:
        return STAY
    if read_cached_move(world, start, goal) == CACHE_MISS:
        search = world.scratch.search
        position, reached_count = search_path(world, start, goal)
        write_cached_move(world, start, goal, STAY)
        while position != start:
            move = search.move[divmod(position, ROW_STRIDE)]
            position -= MOVE_OFFSETS[move]
            write_cached_move(world, position, goal, move)
        for reached in search.reached[:reached_count]:
            search.cost[divmod(reached, ROW_STRIDE)] = 0
    return read_cached_move(world, start, goal)


@jit_noinline
def search_path(world: World, start: int, goal: int) -> tuple[int, int]:
    """Run A* in `world.scratch.search`. Return the path's end and the number of positions reached.

    The end is `goal` if it was found, the position closest to it after `MAX_SEARCH_STEPS`
    expansions, or `start` if the goal is unreachable.
    """
    search = world.scratch.search
    search.open[0] = search.reached[0] = start
    search.cost[divmod(start, ROW_STRIDE)] = 1
    open_count = reached_count = 1
    closest = start
    start_distance = compute_manhattan_distance(start, goal)
    closest_key = (start_distance, start_distance)
    for _ in range(MAX_SEARCH_STEPS):
        best_index = search.open[:open_count].argmin()  # by estimated length, then by position
        current = search.open[best_index] % POSITION_COUNT
        open_count -= 1
        search.open[best_index] = search.open[open_count]
        if current == goal:
            return goal, reached_count
        path_length = int(search.cost[divmod(current, ROW_STRIDE)])  # to a neighbour
        for move in EXPANSION_ORDER:
            neighbour = current + MOVE_OFFSETS[move]
            tile = divmod(neighbour, ROW_STRIDE)
            if WALKABLE[world.tiles[tile]] and not 0 < search.cost[tile] <= path_length + 1:
                search.cost[tile] = path_length + 1
                search.move[tile] = move
                remaining = compute_manhattan_distance(neighbour, goal)
                estimate = path_length + remaining
                if (remaining, estimate) < closest_key:
                    closest = neighbour
                    closest_key = (remaining, estimate)
                search.open[open_count] = estimate * POSITION_COUNT + neighbour
                open_count += 1
                search.reached[reached_count] = neighbour
                reached_count += 1
        if not open_count:
            return start, reached_count
    return closest, reached_count


@jit_noinline
def compute_manhattan_distance(a: int, b: int) -> int:
    """Return the distance between the flat tile indices `a` and `b`."""
    return abs(a // ROW_STRIDE - b // ROW_STRIDE) + abs(a % ROW_STRIDE - b % ROW_STRIDE)


@jit_noinline
def get_cache_index(world: World, start: int, goal: int) -> int:
    """Return the index of the pair's 4-bit entry in `world.path_cache`.

    It is -1 if `goal` is not visible from `start`. NPCs never look up such a pair.
    """
    start_row, start_col = start // ROW_STRIDE, start % ROW_STRIDE
    row_offset, col_offset = goal // ROW_STRIDE - start_row, goal % ROW_STRIDE - start_col
    if max(abs(row_offset), abs(col_offset)) > VISION_RADIUS:
        return -1
    start_index = (start_row - BORDER) * (world.rules.playable_side + 1) + start_col - BORDER
    goal_index = (row_offset + VISION_RADIUS) * VISION_DIAMETER + col_offset + VISION_RADIUS
    return start_index * VISION_DIAMETER * VISION_DIAMETER + goal_index


@jit_noinline
def read_cached_move(world: World, start: int, goal: int) -> int:
    """Return the cached first move, or `CACHE_MISS`. An entry holds the move plus 1."""
    byte_index, nibble = divmod(get_cache_index(world, start, goal), 2)
    return int((np.int64(world.path_cache[byte_index]) >> 4 * nibble) & 0xF) - 1


@jit_noinline
def write_cached_move(world: World, start: int, goal: int, move: int) -> None:
    """Cache `move` as the first step from `start` to `goal`, if the cache covers that pair."""
    byte_index, nibble = divmod(get_cache_index(world, start, goal), 2)
    if byte_index >= 0:
        other_entry = np.int64(world.path_cache[byte_index]) & (0xF << 4 * (1 - nibble))
        world.path_cache[byte_index] = other_entry | ((move + 1) << 4 * nibble)
