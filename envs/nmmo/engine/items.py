"""Items, inventories and equipment. An item's id is its row in the item table."""

import numpy as np

from warband.envs.jit import jit_inline_ir, jit_noinline
from warband.envs.nmmo.engine.records import NO_ROW, Record, World
from warband.envs.nmmo.engine.tables import (
    allocate_row,
    clip_to_int16,
    free_row,
    log_event,
    log_item_event,
    remove_value,
)
from warband.envs.nmmo.game import INVENTORY_CAPACITY, MAX_VITAL, Event, Item
from warband.envs.nmmo.rules import get_usable_level

# The first type id of each category. A category's ids are consecutive.
FIRST_ARMOUR = Item.Hat.value
FIRST_WEAPON = Item.Spear.value
FIRST_TOOL = Item.Rod.value
FIRST_AMMUNITION = Item.Whetstone.value
FIRST_CONSUMABLE = Item.Ration.value

# An equipment slot is identified by the first type id that fits it.
HELD_SLOT = FIRST_WEAPON
AMMUNITION_SLOT = FIRST_AMMUNITION
MAX_STAT = 100


@jit_noinline
def create_item(world: World, type_id: int, level: int) -> Record:
    """Allocate and return an item that has no owner."""
    item_id = allocate_row(world.state.free_items)
    world.state.created_tick[item_id] = world.state.tick
    item = world.items[item_id]
    item.id = item_id
    item.type_id = type_id
    item.level = level
    item.quantity = 1
    if type_id < FIRST_WEAPON:
        item.defense[:] = 3 * level
    elif type_id < FIRST_TOOL:
        item.attack[type_id - FIRST_WEAPON] = 5 + 5 * level
    elif type_id < FIRST_AMMUNITION:
        item.defense[:] = 15
    elif type_id < FIRST_CONSUMABLE:
        item.attack[type_id - FIRST_AMMUNITION] = min(5 + 10 * level, MAX_STAT)
    elif world.rules.profession and type_id == Item.Ration.value:
        item.resource_restore = 50 + 5 * level
    elif world.rules.profession:
        item.health_restore = 50 + 5 * level
    return item


@jit_noinline
def destroy_item(world: World, item: Record) -> None:
    """Remove `item` from its owner, and free its row."""
    remove_from_owner(world, item)
    free_row(world.state.free_items, item.id)
    world.items[item.id] = world.items[NO_ROW]


@jit_inline_ir
def get_inventory(world: World, player: Record) -> np.ndarray:
    """Return a view of the item ids of `player`, oldest first."""
    player_state = world.state.players[player.id]
    item_ids: np.ndarray = player_state.inventory[: player_state.item_count]
    return item_ids


@jit_noinline
def has_space(world: World, player: Record) -> bool:
    """Return whether the inventory of `player` has a free slot."""
    return bool(world.state.players[player.id].item_count < INVENTORY_CAPACITY)


@jit_noinline
def get_equipment_slot(type_id: int) -> int:
    """Return the slot in which items of `type_id` are equipped."""
    if type_id < FIRST_WEAPON:
        return type_id
    return HELD_SLOT if type_id < FIRST_AMMUNITION else AMMUNITION_SLOT


@jit_noinline
def get_equipped_item(world: World, player: Record, slot: int) -> Record:
    """Return the item equipped in `slot`, or the null item."""
    for item_id in get_inventory(world, player):
        item = world.items[item_id]
        if item.equipped and get_equipment_slot(item.type_id) == slot:
            return item
    return world.items[NO_ROW]


@jit_noinline
def find_stack(world: World, player: Record, item: Record) -> Record:
    """Return the ammunition of `player` that `item` would merge into, or the null item."""
    if FIRST_AMMUNITION <= item.type_id < FIRST_CONSUMABLE:
        for item_id in get_inventory(world, player):
            stack = world.items[item_id]
            if stack.type_id == item.type_id and stack.level == item.level:
                return stack
    return world.items[NO_ROW]


@jit_noinline
def can_accept_item(world: World, player: Record, item: Record) -> bool:
    """Return whether `player` has a free slot, or a stack to which `item` can be added."""
    return has_space(world, player) or find_stack(world, player, item).id != 0


@jit_noinline
def remove_from_owner(world: World, item: Record) -> None:
    """Remove `item` from its owner's inventory, if any, and unequip and unlist it."""
    if item.owner_id:
        owner = world.state.players[item.owner_id]
        remove_value(owner.inventory[: owner.item_count], item.id)
        owner.item_count -= 1
    item.owner_id = item.equipped = item.listed_price = 0


@jit_noinline
def transfer_item(world: World, item: Record, player: Record) -> bool:
    """Move `item` to the inventory of `player`, and return whether it still exists.

    It is destroyed if it merges into a stack, or if the inventory is full.
    """
    remove_from_owner(world, item)
    stack = find_stack(world, player, item)
    player_state = world.state.players[player.id]
    if stack.id:
        stack.quantity = clip_to_int16(stack.quantity + item.quantity)
    if stack.id or player_state.item_count == INVENTORY_CAPACITY:
        destroy_item(world, item)
        return False
    item.owner_id = player.id
    player_state.inventory[player_state.item_count] = item.id
    player_state.item_count += 1
    return True


@jit_noinline
def destroy_inventory(world: World, player: Record) -> None:
    """Destroy every item of `player`."""
    player_state = world.state.players[player.id]
    while player_state.item_count:
        destroy_item(world, world.items[player_state.inventory[0]])


@jit_noinline
def get_existing_item(world: World, item_id: int) -> Record:
    """Return the item that an action refers to, or the null item if it has been destroyed.

    An item created on this tick cannot have been observed: it has reused a destroyed item's id.
    """
    is_new = world.state.created_tick[item_id] == world.state.tick
    return world.items[NO_ROW if is_new else item_id]


@jit_noinline
def use_item(world: World, player: Record, item: Record) -> None:
    """Consume, equip or unequip `item`, unless it is listed or its level is too high."""
    max_level = get_usable_level(player, item.type_id) if world.rules.progression else 0
    if item.listed_price or item.level > max_level:
        return
    if item.type_id >= FIRST_CONSUMABLE:
        consume_item(world, player, item)
    elif item.equipped:
        item.equipped = 0
    else:
        get_equipped_item(world, player, get_equipment_slot(item.type_id)).equipped = 0
        item.equipped = 1
        log_item_event(world, Event.EQUIP_ITEM, player, item)


@jit_noinline
def consume_item(world: World, player: Record, item: Record) -> None:
    """Apply the effects of the consumable `item` to `player`."""
    log_item_event(world, Event.CONSUME_ITEM, player, item)
    food = player.food + item.resource_restore
    water = player.water + item.resource_restore
    player.food = min(food, MAX_VITAL) if world.rules.resource else clip_to_int16(food)
    player.water = min(water, MAX_VITAL) if world.rules.resource else clip_to_int16(water)
    player.health = min(player.health + item.health_restore, MAX_VITAL)
    destroy_item(world, item)


@jit_noinline
def discard_item(world: World, player: Record, item: Record) -> None:
    """Execute a destroy action, which has no effect on an equipped item."""
    if not item.equipped:
        destroy_item(world, item)
        log_event(world, Event.DESTROY_ITEM, player)
