"""The market, and gifts of items and gold."""

from warband.envs.jit import jit_noinline
from warband.envs.nmmo.engine.items import can_accept_item, transfer_item
from warband.envs.nmmo.engine.records import Record, World
from warband.envs.nmmo.engine.tables import clip_to_int16, find_entity, log_event, log_item_event
from warband.envs.nmmo.game import VISION_RADIUS, Event
from warband.envs.nmmo.rules import compute_distance

LISTING_TICKS = 3  # a listing expires when it is older than this


@jit_noinline
def list_item(world: World, seller: Record, item: Record, price: int) -> None:
    """Offer `item` on the market at `price`, unless it is equipped or already listed."""
    if world.rules.exchange and not (item.equipped or item.listed_price):
        item.listed_price = price
        world.state.listed_tick[item.id] = world.state.tick
        log_item_event(world, Event.LIST_ITEM, seller, item).gold = price


@jit_noinline
def buy_item(world: World, buyer: Record, item: Record) -> None:
    """Buy `item` if another player has listed it, and `buyer` has the gold and the space."""
    price = item.listed_price
    is_affordable = 0 < price <= buyer.gold
    if is_affordable and item.owner_id != buyer.id and can_accept_item(world, buyer, item):
        seller = world.entities[find_entity(world, item.owner_id)]
        log_item_event(world, Event.BUY_ITEM, buyer, item).gold = price
        log_event(world, Event.EARN_GOLD, seller).gold = price
        transfer_item(world, item, buyer)
        transfer_gold(buyer, seller, price)


@jit_noinline
def expire_listings(world: World) -> None:
    """Withdraw the listings that are older than `LISTING_TICKS`."""
    state = world.state
    for item_id in range(state.free_items.size):
        item = world.items[item_id]
        if item.listed_price and state.tick - state.listed_tick[item_id] > LISTING_TICKS:
            item.listed_price = 0


@jit_noinline
def transfer_gold(payer: Record, payee: Record, gold: int) -> None:
    """Move `gold` from `payer` to `payee`."""
    payer.gold -= gold
    payee.gold = clip_to_int16(payee.gold + gold)


@jit_noinline
def can_receive(giver: Record, recipient: Record) -> bool:
    """Return whether `recipient` is another living player that is visible to `giver`."""
    is_other_player = recipient.id > 0 and recipient.id != giver.id
    is_visible = compute_distance(giver, recipient) <= VISION_RADIUS
    return bool(is_other_player and recipient.health > 0 and is_visible)


@jit_noinline
def give_item(world: World, giver: Record, item: Record, recipient: Record) -> None:
    """Move `item` from `giver` to `recipient`, if the rules allow it."""
    is_available = not (item.equipped or item.listed_price)
    if is_available and can_receive(giver, recipient) and can_accept_item(world, recipient, item):
        transfer_item(world, item, recipient)
        log_event(world, Event.GIVE_ITEM, giver)


@jit_noinline
def give_gold(world: World, giver: Record, gold: int, recipient: Record) -> None:
    """Move `gold` from `giver` to `recipient`, if the rules allow it."""
    if world.rules.exchange and gold <= giver.gold and can_receive(giver, recipient):
        transfer_gold(giver, recipient, gold)
        log_event(world, Event.GIVE_GOLD, giver)
