"""Players' spawn positions and initial state."""

import numpy as np

from warband.envs.jit import jit_noinline
from warband.envs.nmmo.engine.records import LEVEL, MAX_PLAYERS, World
from warband.envs.nmmo.engine.rng import draw_integer, draw_uniform, shuffle_in_place
from warband.envs.nmmo.engine.tables import add_entity, append_row
from warband.envs.nmmo.game import BORDER

SIDE_COUNT = 4
INITIAL_GOLD = 1


@jit_noinline
def spawn_all_players(world: World) -> None:
    """Spawn solo players on shuffled edge tiles, or teams on evenly spaced edge tiles."""
    rules = world.rules
    side_length = rules.playable_side
    spawn_points = world.scratch.indices[: SIDE_COUNT * side_length]
    fill_with_permutation(world, spawn_points)
    teams_per_side = -(-rules.player_count // rules.team_size // SIDE_COUNT)  # rounded up
    if rules.team_size > 1:
        fill_with_permutation(world, spawn_points[: SIDE_COUNT * teams_per_side])
    if rules.resource:
        # nmmo shuffles its resilience flags here. They are all false, but the draws must match.
        unused = world.scratch.indices[MAX_PLAYERS : MAX_PLAYERS + rules.player_count]
        shuffle_in_place(world.state.generator, unused)
    for agent_index in range(rules.player_count):
        # Sides are numbered clockwise from the north.
        if rules.team_size > 1:
            side, rank = divmod(spawn_points[agent_index // rules.team_size], teams_per_side)
            along = side_length * (rank + 1) // (teams_per_side + 1)
        else:
            side, along = divmod(spawn_points[len(spawn_points) - 1 - agent_index], side_length)
        across = side_length if side == 1 or side == 2 else 0
        along = along if side < 2 else side_length - 1 - along
        row, col = (along, across) if side % 2 else (across, along)
        spawn_player(world, agent_index + 1, BORDER + row, BORDER + col)


@jit_noinline
def fill_with_permutation(world: World, values: np.ndarray) -> None:
    """Fill `values` with a random permutation of its indices."""
    for index in range(len(values)):
        values[index] = index
    shuffle_in_place(world.state.generator, values)


@jit_noinline
def respawn_player(world: World, player_id: int) -> None:
    """Spawn a player at its team's spawn position or, without teams, on a random edge tile."""
    if world.rules.team_size > 1:
        player_state = world.state.players[player_id]
        spawn_player(world, player_id, player_state.spawn_row, player_state.spawn_col)
        return
    rng = world.state.generator
    along = BORDER + draw_integer(rng, 0, world.rules.playable_side)
    across = BORDER + world.rules.playable_side * draw_integer(rng, 0, 2)
    row, col = (across, along) if draw_uniform(rng) > 0.5 else (along, across)
    spawn_player(world, player_id, row, col)


@jit_noinline
def spawn_player(world: World, player_id: int, row: int, col: int) -> None:
    """Create the player `player_id` at (`row`, `col`)."""
    player_state = world.state.players[player_id]
    player_state.row = add_entity(world, player_id, row, col)
    player_state.item_count = player_state.max_depth = 0
    player_state.spawn_row, player_state.spawn_col = row, col
    append_row(world.state.living_players, player_state.row)
    player = world.entities[player_state.row]
    player.skills[:, LEVEL] = 1 if world.rules.progression else 0
    player.gold = INITIAL_GOLD if world.rules.exchange else 0
