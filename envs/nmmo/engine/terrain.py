"""Resource placement at the start of an episode, harvesting and regrowth."""

import numpy as np

from warband.envs.jit import jit_noinline
from warband.envs.nmmo import game
from warband.envs.nmmo.engine.records import World
from warband.envs.nmmo.engine.rng import draw_integer, draw_uniform, shuffle_in_place
from warband.envs.nmmo.game import BORDER, MOVES, Material

VOID = Material.Void.value
GRASS = Material.Grass.value
WATER = Material.Water.value
STONE = Material.Stone.value
FOILAGE = Material.Foilage.value
HERB = Material.Herb.value
FISH = Material.Fish.value
CLUSTERED_MATERIALS = (Material.Ore.value, Material.Tree.value, Material.Crystal.value)
MAX_HEIGHTS = {
    Material.Water: 0.3,
    Material.Grass: 0.7,
    Material.Foilage: 0.85,
    Material.Stone: np.inf,
}
EXTRA_RESOURCE_SPACING = 6  # one extra water tile and one extra food tile per square of this side
CLEARING_RADIUS = 2  # of the grass around a landmark that can be seized

_REGROWTH_BY_MATERIAL = {  # probability per tick
    Material.Foilage: 0.025,
    Material.Fish: 0.02,
    Material.Herb: 0.02,
    Material.Ore: 0.1,
    Material.Tree: 0.105,
    Material.Crystal: 0.1,
}
_RESOURCE_BY_DEPLETED = {depleted: resource for resource, depleted in game.DEPLETED.items()}

# Lookup tables, indexed by material.
HARVESTED_MATERIAL = np.array([game.DEPLETED.get(material, material) for material in Material])
REGROWN_MATERIAL = np.array(
    [_RESOURCE_BY_DEPLETED.get(material, material) for material in Material]
)
REGROWTH_PROBABILITIES = np.array(
    [_REGROWTH_BY_MATERIAL.get(material, 0.0) for material in Material]
)


def convert_heights_to_materials(heights: np.ndarray) -> np.ndarray:
    """Return the uint8 material of each of `heights`, before resources are placed."""
    return np.array([*MAX_HEIGHTS], np.uint8)[np.searchsorted([*MAX_HEIGHTS.values()], heights)]


@jit_noinline
def place_resources(world: World, seize_targets: np.ndarray) -> None:
    """Complete the map. `world.tiles` must hold the output of `convert_heights_to_materials`."""
    rules, tiles = world.rules, world.tiles
    if rules.profession:
        for _ in range(rules.cluster_count):
            for material in CLUSTERED_MATERIALS:
                place_cluster(world, material)
        for _ in range(rules.herb_count):
            tiles[find_grass(world, 1)] = HERB
        place_fish(world)
    if rules.terrain:
        extra_count = (rules.playable_side // EXTRA_RESOURCE_SPACING) ** 2
        for index in range(2 * extra_count):
            tiles[find_grass(world, 1)] = WATER if index < extra_count else FOILAGE
    clear_map_edge(world)
    for target in seize_targets:
        if target.is_cleared:
            rows = slice(target.row - CLEARING_RADIUS, target.row + CLEARING_RADIUS + 1)
            cols = slice(target.col - CLEARING_RADIUS, target.col + CLEARING_RADIUS + 1)
            tiles[rows, cols] = GRASS
            tiles[target.row, target.col] = HERB
    world.state.regrowing_count = 0
    world.state.is_regrowing[:] = False


@jit_noinline
def find_grass(world: World, margin: int) -> tuple[int, int]:
    """Return the row and column of a random grass tile, at least `margin` tiles from the border."""
    low, high = BORDER + margin, world.rules.side - BORDER - margin
    while True:
        row = draw_integer(world.state.generator, low, high)
        col = draw_integer(world.state.generator, low, high)
        if world.tiles[row, col] == GRASS:
            return row, col


@jit_noinline
def place_cluster(world: World, material: int) -> None:
    """Set a random grass tile, and the grass adjacent to it, to `material`."""
    row, col = find_grass(world, 2)
    world.tiles[row, col] = material
    for row_offset, col_offset in MOVES:
        if world.tiles[row + row_offset, col + col_offset] == GRASS:
            world.tiles[row + row_offset, col + col_offset] = material


@jit_noinline
def is_adjacent_to(tiles: np.ndarray, row: int, col: int, material: int) -> bool:
    """Return whether one move from (`row`, `col`) reaches a tile of `material`."""
    found = False
    for row_offset, col_offset in MOVES:
        found |= tiles[row + row_offset, col + col_offset] == material
    return found


@jit_noinline
def place_fish(world: World) -> None:
    """Turn up to `rules.herb_count` random water tiles that are adjacent to grass into fish."""
    tiles = world.tiles
    side = world.rules.side
    water_indices = world.scratch.indices
    water_count = 0
    for row in range(BORDER + 2, side - BORDER - 1):
        for col in range(BORDER + 2, side - BORDER - 1):
            water_indices[water_count] = row * side + col
            water_count += tiles[row, col] == WATER
    shuffle_in_place(world.state.generator, water_indices[:water_count])
    remaining_count = world.rules.herb_count
    for tile_index in water_indices[:water_count]:
        row, col = divmod(tile_index, side)
        if remaining_count and is_adjacent_to(tiles, row, col, GRASS):
            tiles[row, col] = FISH
            remaining_count -= 1


@jit_noinline
def clear_map_edge(world: World) -> None:
    """Set the border to void and the spawn ring to grass. Make the next ring walkable."""
    tiles = world.tiles
    side = world.rules.side
    for row in range(side):
        for col in range(side):
            depth = side // 2 - BORDER - max(abs(row - side // 2), abs(col - side // 2))
            if depth <= 0:
                tiles[row, col] = VOID if depth < 0 else GRASS
            elif depth == 1 and (tiles[row, col] == STONE or tiles[row, col] == WATER):
                tiles[row, col] = FOILAGE


@jit_noinline
def harvest_tile(world: World, row: int, col: int, material: int) -> bool:
    """Deplete the tile if it holds `material`, and return whether it did."""
    if world.tiles[row, col] != material:
        return False
    state = world.state
    tile_index = row * world.rules.side + col
    world.tiles[row, col] = HARVESTED_MATERIAL[material]
    if not state.is_regrowing[tile_index]:
        state.is_regrowing[tile_index] = True
        state.regrowing[state.regrowing_count] = tile_index
        state.regrowing_count += 1
    return True


@jit_noinline
def regrow_tiles(world: World) -> None:
    """Regrow depleted tiles at random. A regrown tile stays in `state.regrowing` for one tick."""
    state = world.state
    kept_count = 0
    for tile_index in state.regrowing[: state.regrowing_count]:
        row, col = divmod(tile_index, world.rules.side)
        resource = REGROWN_MATERIAL[world.tiles[row, col]]
        if resource == world.tiles[row, col]:
            state.is_regrowing[tile_index] = False
            continue
        state.regrowing[kept_count] = tile_index
        kept_count += 1
        can_regrow = world.rules.profession or resource == FOILAGE
        if can_regrow and draw_uniform(state.generator) < REGROWTH_PROBABILITIES[resource]:
            world.tiles[row, col] = resource
    state.regrowing_count = kept_count
