"""The engine's entry points: starting an episode, respawning, and stepping a batch of worlds."""

import numpy as np

from warband.envs.jit import jit_cached, jit_inline_ir, jit_noinline
from warband.envs.nmmo import game
from warband.envs.nmmo.engine import gathering, items, npcs, spawning, tables, terrain
from warband.envs.nmmo.engine.actions import execute_actions
from warband.envs.nmmo.engine.combat import apply_damage
from warband.envs.nmmo.engine.exchange import expire_listings
from warband.envs.nmmo.engine.fog import get_fog_damage
from warband.envs.nmmo.engine.records import NO_ROW, Record, World, WorldBatch
from warband.envs.nmmo.game import Event


@jit_inline_ir
def get_world(batch: WorldBatch, world_index: int) -> World:
    """Return views of the arrays of world `world_index` in `batch`."""
    return World(
        batch.states[world_index],
        batch.rules[0],
        batch.scratch[0],
        batch.tiles[world_index],
        batch.entities[world_index],
        batch.items[world_index],
        batch.events[world_index],
        batch.path_cache[world_index],
    )


@jit_cached
def start_episode(batch: WorldBatch, world_index: int) -> None:
    """Place resources, players and NPCs in one world.

    The caller must have seeded its generator, loaded its tiles and zeroed its tables.
    """
    world = get_world(batch, world_index)
    seize_targets = batch.seize_targets[world_index]
    state = world.state
    state.tick = state.direction_index = state.last_npc_id = state.event_count = 0
    state.living_players.count = state.living_npcs.count = state.npc_respawn_queue.count = 0
    tables.free_all_rows(state.free_entities)
    tables.free_all_rows(state.free_items)
    for target in seize_targets:
        target.holder_id = target.seized_tick = 0
    terrain.place_resources(world, seize_targets)
    # nmmo spawns NPCs before solo players, but after teams.
    if world.rules.team_size == 1:
        npcs.spawn_missing_npcs(world)
    spawning.spawn_all_players(world)
    if world.rules.team_size > 1:
        npcs.spawn_missing_npcs(world)


@jit_cached
def respawn_players(batch: WorldBatch, player_mask: np.ndarray) -> None:
    """Respawn the players where `player_mask`, which is `[worlds, players]`, is true."""
    for world_index in range(len(player_mask)):
        for agent_index in range(player_mask.shape[1]):
            if player_mask[world_index, agent_index]:
                spawning.respawn_player(get_world(batch, world_index), agent_index + 1)


@jit_cached
def step_worlds(batch: WorldBatch, actions: np.ndarray) -> None:
    """Advance each world by one tick. `actions` is `[worlds, players, heads]`."""
    for world_index in range(len(actions)):
        world = get_world(batch, world_index)
        state = world.state
        living_players, living_npcs = state.living_players, state.living_npcs
        state.event_count = 0
        for npc_row in living_npcs.rows[: living_npcs.count]:
            npcs.choose_action(world, npc_row)
        for player_row in living_players.rows[: living_players.count]:
            update_player(world, world.entities[player_row], batch.fog)
        for npc_row in living_npcs.rows[: living_npcs.count]:
            update_npc(world.entities[npc_row], state.npcs[npc_row])
        execute_actions(world, actions[world_index])
        remove_dead_entities(world, batch.players[world_index])
        state.tick += 1
        terrain.regrow_tiles(world)
        for target in batch.seize_targets[world_index]:
            update_seize_target(world, target)
        expire_listings(world)
        npcs.spawn_missing_npcs(world)


@jit_noinline
def update_entity_history(entity: Record) -> None:
    """Age `entity` and clear its damage. `attacker_id` persists one tick after the last damage."""
    if not entity.damage:
        entity.attacker_id = 0
    entity.damage = 0
    entity.time_alive += 1


@jit_noinline
def update_player(world: World, player: Record, fog_table: np.ndarray) -> None:
    """Apply fog, starvation and gathering. A player that starves still gathers on that tick."""
    update_entity_history(player)
    player.item_level = 0
    for item_id in items.get_inventory(world, player):
        if world.rules.equipment and world.items[item_id].equipped:
            player.item_level += world.items[item_id].level
    if apply_damage(world, player, get_fog_damage(world, fog_table, player)):
        items.destroy_inventory(world, player)
        return
    needs_resources = world.rules.resource and not world.rules.immortal
    if needs_resources:
        gathering.heal_or_starve(player)
    gathering.gather_resources(world, player)
    if needs_resources:
        gathering.drink_and_eat(world, player)


@jit_noinline
def update_npc(entity: Record, npc: Record) -> None:
    """Apply one tick's bookkeeping and health regeneration to `entity` and its `npc` record."""
    if not entity.damage:
        npc.attacker = NO_ROW
    update_entity_history(entity)
    entity.item_level = npc.item_level
    entity.health = min(entity.health + 1, game.MAX_VITAL)


@jit_noinline
def remove_dead_entities(world: World, final_players: np.ndarray) -> None:
    """Copy every player's entity to `final_players`, then remove dead players and NPCs."""
    state = world.state
    living_players, living_npcs = state.living_players, state.living_npcs
    for agent_index in range(len(final_players)):
        final_players[agent_index] = world.entities[state.players[agent_index + 1].row]
    index = 0
    while index < living_players.count:
        player_row = living_players.rows[index]
        player = world.entities[player_row]
        if player.health > 0:
            index += 1
            continue
        items.destroy_inventory(world, player)
        tables.log_event(world, Event.AGENT_CULLED, player)
        npcs.clear_references(world, player_row)
        state.players[player.id].row = NO_ROW
        tables.remove_entity(world, living_players, player_row)
    index = 0
    while index < living_npcs.count:
        npc_row = living_npcs.rows[index]
        if world.entities[npc_row].health > 0:
            index += 1
            continue
        if state.npcs[npc_row].depth:
            tables.append_row(state.npc_respawn_queue, state.npcs[npc_row].depth)
        tables.remove_entity(world, living_npcs, npc_row)


@jit_noinline
def update_seize_target(world: World, target: Record) -> None:
    """Give `target` to a player that is alone on it, unless its team already holds it."""
    occupant_count = 0
    occupant = world.entities[NO_ROW]
    for entity in world.entities:
        if entity.id and entity.row == target.row and entity.col == target.col:
            occupant_count += 1
            occupant = entity
    if occupant_count != 1 or occupant.id < 0:
        return
    team_size = world.rules.team_size
    if (occupant.id - 1) // team_size != (target.holder_id - 1) // team_size:
        target.holder_id = occupant.id
        target.seized_tick = world.state.tick
        event = tables.log_event(world, Event.SEIZE_TILE, occupant)
        event.number, event.gold = target.row, target.col  # the columns that nmmo uses
