"""Builds observations and action masks from a backend's tables, and maps pointers back to ids."""

from typing import Any, NamedTuple

import numpy as np

from warband.envs.base import Arrays
from warband.envs.jit import jit_cached, jit_inline
from warband.envs.nmmo import game, layout
from warband.envs.nmmo.game import INVENTORY_CAPACITY, MOVES, VISION_DIAMETER, VISION_RADIUS, Item
from warband.envs.nmmo.layout import HEAD, Heads, Tables, as_records
from warband.envs.nmmo.options import NmmoOptions
from warband.envs.nmmo.rules import (
    WALKABLE,
    compute_distance,
    get_main_style,
    get_usable_level,
    is_in_combat,
)
from warband.envs.specs import GroupSpec

ENTITY_POINTER_HEADS = layout.POINTERS["entities"]
INVENTORY_POINTER_HEADS = layout.POINTERS["inventory"]
MIN_GOLD_TO_GIVE = 3  # nmmo masks the give-gold action below this amount


class ObservationRules(NamedTuple):
    """The options that compiled observation code reads. The flags are game systems."""

    team_size: int
    team_count: int
    head_offsets: Heads  # the mask index at which each head starts
    noop_indices: Heads  # the mask index of each head's no-op
    resource: bool
    combat: bool
    exchange: bool
    communication: bool


class ObservationBuffers(NamedTuple):
    """Zero-initialized `[worlds, players, ...]` outputs, or one world's slice of each."""

    tiles: np.ndarray
    entities: np.ndarray
    inventory: np.ndarray
    market: np.ndarray
    status: np.ndarray
    action_mask: np.ndarray
    alive: np.ndarray
    # The id in each row of `entities`, `inventory` and `market`, followed by a 0 for "none".
    entity_ids: np.ndarray
    item_ids: np.ndarray
    offer_ids: np.ndarray


class ObservationBatch:
    """One step's observations of a batch of worlds.

    Only the worlds where `world_mask` is true are observed.

    Attributes:
        obs: The parts of the observation, each `[worlds, players, ...]`.
        action_mask: `[worlds, players, sum(heads)]`.
        alive: `[worlds, players]`.
        pointer_ids: For each key of `layout.POINTERS`, the entity or item id of each choice.
    """

    def __init__(
        self,
        spec: GroupSpec,
        options: NmmoOptions,
        world_mask: np.ndarray,
        tables: Tables,
        task_encodings: np.ndarray,
        task_progress: np.ndarray,
    ):
        batch_shape = (len(world_mask), spec.agents)
        self._head_sizes = Heads(*spec.heads)
        self.obs: Arrays = {
            name: np.zeros(batch_shape + part.shape, part.dtype)
            for name, part in spec.obs_parts.items()
            if name != "task"
        }
        self.obs["task"] = task_encodings.copy()
        self.action_mask = np.zeros((*batch_shape, sum(spec.heads)), bool)
        self.alive = np.zeros(batch_shape, bool)
        self.pointer_ids = {
            name: np.zeros((*batch_shape, spec.heads[heads[0]]), np.int16)
            for name, heads in layout.POINTERS.items()
        }
        head_offsets = layout.head_starts(spec.heads)
        rules = ObservationRules(
            team_size=options.team_size,
            team_count=options.teams.count,
            head_offsets=head_offsets,
            noop_indices=Heads(*np.add(head_offsets, create_noop_action(spec.heads)).tolist()),
            resource="resource" in options.systems,
            combat="combat" in options.systems,
            exchange="exchange" in options.systems,
            communication="communication" in options.systems,
        )
        buffers = ObservationBuffers(
            tiles=self.obs["tiles"],
            entities=as_records(self.obs["entities"], layout.SEEN),
            inventory=as_records(self.obs["inventory"], layout.GOODS),
            market=as_records(self.obs["market"], layout.GOODS),
            status=as_records(self.obs["status"], layout.STATUS),
            action_mask=self.action_mask,
            alive=self.alive,
            entity_ids=self.pointer_ids["entities"],
            item_ids=self.pointer_ids["inventory"],
            offer_ids=self.pointer_ids["market"],
        )
        observe_worlds(world_mask, tables, *rank_offers(tables.items), rules, buffers)
        # The epsilon stops rounding errors from changing the truncated integer.
        buffers.status["task_percent"] = 100 * task_progress + 1e-9

    def resolve_actions(self, actions: np.ndarray, alive: np.ndarray) -> np.ndarray:
        """Return a copy of `actions` with each pointer replaced by its id, or 0 for "none".

        Agents that are not `alive` get zeros. As in nmmo, a masked action is accepted and has no
        effect.

        Raises:
            ValueError: A living agent's action is out of range.
        """
        resolved = actions.astype(np.int64, order="C")
        world_index, agent_index, head = resolve_pointers(
            resolved, alive, self._head_sizes, *self.pointer_ids.values()
        )
        if world_index >= 0:
            raise ValueError(
                f"agent {agent_index} of world {world_index} chose"
                f" {actions[world_index, agent_index, head]} for {Heads._fields[head]};"
                f" the valid range is 0 to {self._head_sizes[head] - 1}"
            )
        return resolved


@jit_cached
def resolve_pointers(
    actions: np.ndarray,
    alive: np.ndarray,
    head_sizes: Heads,
    entity_ids: np.ndarray,
    item_ids: np.ndarray,
    offer_ids: np.ndarray,
) -> tuple[int, int, int]:
    """Resolve `actions` in place. Return the index of the first invalid one, or (-1, -1, -1)."""
    for world_index in range(len(actions)):
        for agent_index in range(actions.shape[1]):
            action = actions[world_index, agent_index]
            if not alive[world_index, agent_index]:
                action[:] = 0
                continue
            for head, size in enumerate(head_sizes):
                if not 0 <= action[head] < size:
                    return world_index, agent_index, head
            for head in ENTITY_POINTER_HEADS:
                action[head] = entity_ids[world_index, agent_index, action[head]]
            for head in INVENTORY_POINTER_HEADS:
                action[head] = item_ids[world_index, agent_index, action[head]]
            action[HEAD.buy] = offer_ids[world_index, agent_index, action[HEAD.buy]]
    return -1, -1, -1


def create_noop_action(head_sizes: tuple[int, ...]) -> np.ndarray:
    """Return the action that selects "none" on every pointer head and does not move."""
    action = np.zeros(len(head_sizes), np.int64)
    for head in (*sum(layout.POINTERS.values(), ()), HEAD.move):
        action[head] = head_sizes[head] - 1
    return action


def rank_offers(items: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return `(offers, offsets)`, where `offers[offsets[i] : offsets[i + 1]]` is world i's market.

    The cheapest offer of each item type and level comes first, then the second cheapest of each,
    and so on. Offers of equal rank are sorted by price per level.
    """
    world_indices, item_ids = np.nonzero(items["listed_price"])
    offers = items[world_indices, item_ids]
    offsets = world_indices.searchsorted(np.arange(len(items) + 1))
    if len(offers) < 2:
        return offers, offsets
    group_keys = (world_indices * 100 + offers["type_id"]) * 100 + offers["level"]
    order = np.lexsort((offers["listed_price"], group_keys))
    offers, group_keys = offers.take(order), group_keys[order]
    ranks = np.arange(len(group_keys)) - np.searchsorted(group_keys, group_keys)
    with np.errstate(divide="ignore"):  # without progression, NPCs drop items of level 0
        prices_per_level = offers["listed_price"] / offers["level"]
    return offers.take(np.lexsort((prices_per_level, ranks, world_indices))), offsets


@jit_cached
def observe_worlds(
    world_mask: np.ndarray,
    tables: Tables,
    offers: np.ndarray,
    offer_offsets: np.ndarray,
    rules: ObservationRules,
    buffers: ObservationBuffers,
) -> None:
    """Write the observations of the worlds in `world_mask` to `buffers`."""
    for index in range(len(world_mask)):
        if world_mask[index]:
            world_buffers = ObservationBuffers(
                buffers.tiles[index],
                buffers.entities[index],
                buffers.inventory[index],
                buffers.market[index],
                buffers.status[index],
                buffers.action_mask[index],
                buffers.alive[index],
                buffers.entity_ids[index],
                buffers.item_ids[index],
                buffers.offer_ids[index],
            )
            world_tables = Tables(
                tables.tick[index], tables.tiles[index], tables.entities[index], tables.items[index]
            )
            world_offers = offers[offer_offsets[index] : offer_offsets[index + 1]]
            observe_world(world_tables, world_offers, rules, world_buffers)


@jit_inline
def observe_world(
    tables: Tables, offers: np.ndarray, rules: ObservationRules, buffers: ObservationBuffers
) -> None:
    """Write one world's observations and action masks to `buffers`."""
    # Every head needs one valid choice, even for a dead player.
    for agent_index in range(len(buffers.action_mask)):
        for mask_index in rules.noop_indices:
            buffers.action_mask[agent_index, mask_index] = True
    for item in tables.items:
        if item.id != 0 and item.owner_id > 0:
            owner_index = item.owner_id - 1
            append_item(buffers.inventory[owner_index], buffers.item_ids[owner_index], item)
    centre = len(tables.tiles) // 2
    for player in tables.entities:
        if player.id <= 0:
            continue
        agent_index = player.id - 1
        buffers.alive[agent_index] = True
        status = buffers.status[agent_index]
        status.tick = tables.tick
        status.rows_to_centre, status.cols_to_centre = centre - player.row, centre - player.col
        top, left = player.row - VISION_RADIUS, player.col - VISION_RADIUS
        for row in range(VISION_DIAMETER):
            for col in range(VISION_DIAMETER):
                buffers.tiles[agent_index, row, col] = tables.tiles[top + row, left + col]
        observe_nearest_entities(
            player, tables, rules, buffers.entities[agent_index], buffers.entity_ids[agent_index]
        )
        observe_offers(player, offers, rules, buffers)
        fill_action_mask(agent_index, rules, buffers)


@jit_inline
def append_item(output: np.ndarray, item_ids: np.ndarray, item: Any) -> int:
    """Write `item` to the first empty row of `output`. Return that row, or -1 if it is full."""
    for index in range(len(output)):
        if item_ids[index] == 0:
            item_ids[index] = item.id
            observed = output[index]
            observed.type_id = item.type_id
            observed.level = item.level
            observed.quantity = item.quantity
            observed.equipped = item.equipped
            observed.listed_price = item.listed_price
            return index
    return -1


@jit_inline
def observe_nearest_entities(
    player: Any, tables: Tables, rules: ObservationRules, output: np.ndarray, ids: np.ndarray
) -> None:
    """Write `player` to `output`, then visible entities by distance, with ties in table order."""
    # Until the last loop, `ids` is the buffer of an insertion sort and holds entity rows.
    entities = tables.entities
    count = 1
    for entity_row in range(len(entities)):
        entity = entities[entity_row]
        distance = compute_distance(player, entity)
        if entity.id == 0 or entity.id == player.id or distance > VISION_RADIUS:
            continue
        index = count
        while index > 1 and compute_distance(player, entities[ids[index - 1]]) > distance:
            ids[index] = ids[index - 1]
            index -= 1
        ids[index] = entity_row
        count = min(count + 1, len(output))
    ids[len(output)] = 0
    for index in range(count):
        entity = entities[ids[index]] if index else player
        observe_entity(output[index], entity, player, tables.tick, rules)
        ids[index] = entity.id


@jit_inline
def observe_entity(
    output: Any, entity: Any, observer: Any, tick: int, rules: ObservationRules
) -> None:
    """Write `entity`, relative to `observer`, to the `layout.SEEN` record `output`."""
    output.id = entity.id
    output.npc_type = entity.npc_type
    output.row, output.col = entity.row - observer.row, entity.col - observer.col
    if entity.id > 0:
        output.team = get_team_relation(observer.id, entity.id, rules)
        output.leader = (entity.id - 1) % rules.team_size == 0
    output.attacking_me = entity.id == observer.attacker_id
    output.in_combat = is_in_combat(entity, tick)
    output.style = get_main_style(entity)
    output.message = entity.message
    output.damage = entity.damage
    output.time_alive = entity.time_alive
    output.item_level = entity.item_level
    output.gold = entity.gold
    output.health, output.food, output.water = entity.health, entity.food, entity.water
    if not rules.resource:  # nmmo leaves both at 0, which a policy would read as starvation
        output.food = output.water = game.MAX_VITAL
    output.melee_level = entity.melee_level
    output.range_level = entity.range_level
    output.mage_level = entity.mage_level
    output.fishing_level = entity.fishing_level
    output.herbalism_level = entity.herbalism_level
    output.prospecting_level = entity.prospecting_level
    output.carving_level = entity.carving_level
    output.alchemy_level = entity.alchemy_level


@jit_inline
def get_team_relation(observer_id: int, player_id: int, rules: ObservationRules) -> int:
    """Return the `team` column of `layout.SEEN`."""
    observer_team = (observer_id - 1) // rules.team_size
    team_offset = ((player_id - 1) // rules.team_size - observer_team) % rules.team_count
    if team_offset == 0:
        return layout.OWN_TEAM
    if team_offset == 1:
        return layout.LEFT_TEAM
    return layout.RIGHT_TEAM if team_offset == rules.team_count - 1 else 0


@jit_inline
def observe_offers(
    player: Any, offers: np.ndarray, rules: ObservationRules, buffers: ObservationBuffers
) -> None:
    """Write the offers that `player` can buy, then the others, and fill the buy head's mask."""
    agent_index = player.id - 1
    for is_buyable in (True, False):
        for offer in offers:
            if can_buy(player, offer, buffers.inventory[agent_index]) == is_buyable:
                row = append_item(
                    buffers.market[agent_index], buffers.offer_ids[agent_index], offer
                )
                if row < 0:
                    return
                can_trade = not buffers.entities[agent_index, 0].in_combat
                mask_index = rules.head_offsets.buy + row
                buffers.action_mask[agent_index, mask_index] = is_buyable and can_trade


@jit_inline
def can_buy(player: Any, offer: Any, inventory: np.ndarray) -> bool:
    """Return whether `player` can afford `offer`, and `inventory` has room for it."""
    if offer.owner_id == player.id or offer.listed_price > player.gold:
        return False
    if inventory[INVENTORY_CAPACITY - 1].type_id == 0:
        return True
    # Ammunition needs no free row if it merges into a stack.
    if Item.Whetstone <= offer.type_id <= Item.Runes:
        for item in inventory:
            if item.type_id == offer.type_id and item.level == offer.level:
                return True
    return False


@jit_inline
def fill_action_mask(
    agent_index: int, rules: ObservationRules, buffers: ObservationBuffers
) -> None:
    """Fill every head's mask except buy. A style or price with no effect has only choice 0."""
    mask = buffers.action_mask[agent_index]
    offsets = rules.head_offsets
    entities = buffers.entities[agent_index]
    player = entities[0]
    for move, (row_offset, col_offset) in enumerate(MOVES):
        tile = buffers.tiles[agent_index, VISION_RADIUS + row_offset, VISION_RADIUS + col_offset]
        mask[offsets.move + move] = WALKABLE[tile]
    if rules.communication:
        mask[offsets.message : offsets.message + game.MESSAGE_COUNT] = True

    can_trade = not player.in_combat
    has_items = buffers.inventory[agent_index, 0].type_id != 0
    for row in range(1, len(entities)):
        entity = entities[row]
        is_immune = entity.id > 0 and entity.time_alive < game.SPAWN_IMMUNITY_TICKS
        is_in_range = entity.id != 0 and max(abs(entity.row), abs(entity.col)) <= game.ATTACK_RANGE
        if rules.combat and is_in_range and not is_immune:
            mask[offsets.attack + row] = True
            mask[offsets.style : offsets.style + len(game.STYLES)] = True
        if entity.id > 0 and can_trade:
            mask[offsets.give_to + row] = has_items
            if rules.exchange and player.gold >= MIN_GOLD_TO_GIVE:
                mask[offsets.gold_to + row] = True
                mask[offsets.gold : offsets.gold + min(player.gold, game.PRICE_COUNT)] = True

    for row in range(INVENTORY_CAPACITY if can_trade else 0):
        item = buffers.inventory[agent_index, row]
        if item.type_id != 0:
            is_listed = item.listed_price != 0
            is_usable = not is_listed and item.level <= get_usable_level(player, item.type_id)
            mask[offsets.use + row] = is_usable
            mask[offsets.destroy + row] = not item.equipped
            if not (is_listed or item.equipped):
                mask[offsets.give_item + row] = True
                if rules.exchange:
                    mask[offsets.sell + row] = True
                    mask[offsets.price : offsets.price + game.PRICE_COUNT] = True
