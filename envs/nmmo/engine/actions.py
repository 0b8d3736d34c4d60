"""Executes one tick's actions. All entities finish one action type before the next type starts.

`actions` is `[players, heads]`, with entity and item ids in place of pointer indices.
"""

import numpy as np

from warband.envs.jit import jit_noinline
from warband.envs.nmmo.engine import exchange, items
from warband.envs.nmmo.engine.combat import execute_attack
from warband.envs.nmmo.engine.records import NO_ROW, Record, World
from warband.envs.nmmo.engine.rng import shuffle_in_place
from warband.envs.nmmo.engine.tables import find_entity, log_event
from warband.envs.nmmo.game import MOVES, STAY, Event
from warband.envs.nmmo.layout import HEAD
from warband.envs.nmmo.rules import WALKABLE, is_in_combat


@jit_noinline
def execute_actions(world: World, actions: np.ndarray) -> None:
    """Execute `actions` in order of player id, then the NPCs'. Purchases are in random order."""
    use_or_destroy_items(world, actions, HEAD.use)
    buy_items(world, actions)
    give_items_and_gold(world, actions)
    use_or_destroy_items(world, actions, HEAD.destroy)
    execute_attacks(world, actions)
    execute_moves(world, actions)
    list_items_and_send_messages(world, actions)


@jit_noinline
def get_player(world: World, agent_index: int) -> Record:
    """Return the player's entity, or the null entity, whose health is 0, if it is absent."""
    return world.entities[world.state.players[agent_index + 1].row]


@jit_noinline
def can_trade(world: World, player: Record) -> bool:
    """Return whether `player` is alive and out of combat."""
    return bool(player.health > 0 and not is_in_combat(player, world.state.tick))


@jit_noinline
def get_owned_item(world: World, player: Record, item_id: int) -> Record:
    """Return the item if `player` owns it and can trade, and otherwise the null item."""
    item = items.get_existing_item(world, item_id)
    return item if item.owner_id == player.id and can_trade(world, player) else world.items[NO_ROW]


@jit_noinline
def use_or_destroy_items(world: World, actions: np.ndarray, head: int) -> None:
    """Execute the actions of `head`, which is `HEAD.use` or `HEAD.destroy`."""
    for agent_index in range(len(actions)):
        if actions[agent_index, head]:
            player = get_player(world, agent_index)
            item = get_owned_item(world, player, actions[agent_index, head])
            if item.id and head == HEAD.use:
                items.use_item(world, player, item)
            elif item.id:
                items.discard_item(world, player, item)


@jit_noinline
def buy_items(world: World, actions: np.ndarray) -> None:
    """Execute the purchases in `actions`, in a random order of buyers."""
    buyer_indices = world.scratch.indices
    buyer_count = 0
    for agent_index in range(len(actions)):
        if actions[agent_index, HEAD.buy]:
            buyer_indices[buyer_count] = agent_index
            buyer_count += 1
    shuffle_in_place(world.state.generator, buyer_indices[:buyer_count])
    for agent_index in buyer_indices[:buyer_count]:
        buyer = get_player(world, agent_index)
        if can_trade(world, buyer):
            item = items.get_existing_item(world, actions[agent_index, HEAD.buy])
            exchange.buy_item(world, buyer, item)


@jit_noinline
def give_items_and_gold(world: World, actions: np.ndarray) -> None:
    """Execute the gifts in `actions`, in agent order."""
    for agent_index in range(len(actions)):
        giver = get_player(world, agent_index)
        action = actions[agent_index]
        if action[HEAD.give_item] and action[HEAD.give_to] > 0:
            item = get_owned_item(world, giver, action[HEAD.give_item])
            if item.id:
                exchange.give_item(world, giver, item, get_player(world, action[HEAD.give_to] - 1))
        if action[HEAD.gold_to] > 0 and can_trade(world, giver):
            recipient = get_player(world, action[HEAD.gold_to] - 1)
            exchange.give_gold(world, giver, action[HEAD.gold] + 1, recipient)


@jit_noinline
def execute_attacks(world: World, actions: np.ndarray) -> None:
    """Execute the attacks of one tick, given the players' `actions`."""
    state = world.state
    for agent_index in range(len(actions) if world.rules.combat else 0):
        if actions[agent_index, HEAD.attack] and get_player(world, agent_index).health > 0:
            attacker_row = state.players[agent_index + 1].row
            target_row = find_entity(world, actions[agent_index, HEAD.attack])
            execute_attack(world, attacker_row, target_row, actions[agent_index, HEAD.style])
    for npc_row in state.living_npcs.rows[: state.living_npcs.count]:
        npc = state.npcs[npc_row]
        if npc.victim and world.entities[npc_row].health > 0:
            execute_attack(world, npc_row, npc.victim, npc.style)


@jit_noinline
def execute_moves(world: World, actions: np.ndarray) -> None:
    """Execute the moves of one tick, given the players' `actions`."""
    state = world.state
    centre = world.rules.side // 2
    for agent_index in range(len(actions)):
        player = get_player(world, agent_index)
        player_state = state.players[agent_index + 1]
        if move_entity(world.tiles, player, actions[agent_index, HEAD.move]):
            centre_distance = max(abs(player.row - centre), abs(player.col - centre))
            depth = world.rules.playable_side // 2 - centre_distance
            if depth > player_state.max_depth:
                player_state.max_depth = depth
                log_event(world, Event.GO_FARTHEST, player).number = depth
    for npc_row in state.living_npcs.rows[: state.living_npcs.count]:
        move_entity(world.tiles, world.entities[npc_row], state.npcs[npc_row].move)


@jit_noinline
def move_entity(tiles: np.ndarray, entity: Record, direction: int) -> bool:
    """Move a living `entity` one tile in `direction` if it is walkable. Return whether it moved."""
    if entity.health <= 0 or direction == STAY:
        return False
    row, col = entity.row + MOVES[direction][0], entity.col + MOVES[direction][1]
    if not WALKABLE[tiles[row, col]]:
        return False
    entity.row, entity.col = row, col
    return True


@jit_noinline
def list_items_and_send_messages(world: World, actions: np.ndarray) -> None:
    """Execute the sales listings and the messages in `actions`."""
    for agent_index in range(len(actions)):
        player = get_player(world, agent_index)
        action = actions[agent_index]
        if action[HEAD.sell]:
            item = get_owned_item(world, player, action[HEAD.sell])
            if item.id:
                exchange.list_item(world, player, item, action[HEAD.price] + 1)
        if world.rules.communication and player.health > 0:
            player.message = action[HEAD.message] + 1
