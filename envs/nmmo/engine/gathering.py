"""Professions, food and water."""

import numpy as np

from warband.envs.jit import jit_noinline
from warband.envs.nmmo import game
from warband.envs.nmmo.engine import items
from warband.envs.nmmo.engine.progression import gain_experience
from warband.envs.nmmo.engine.records import NO_ROW, Record, World
from warband.envs.nmmo.engine.rng import draw_uniform
from warband.envs.nmmo.engine.tables import log_event, log_item_event
from warband.envs.nmmo.engine.terrain import FISH, FOILAGE, WATER, harvest_tile, is_adjacent_to
from warband.envs.nmmo.game import MAX_VITAL, Event, Item, Material

PROFESSION = np.dtype(
    [(name, "i8") for name in ("material", "tool", "product", "weapon", "experience")]
)
PROFESSIONS = np.array(  # in the order of `game.GATHERING_SKILLS`
    [
        (Material.Fish, Item.Rod, Item.Ration, 0, 30),
        (Material.Herb, Item.Gloves, Item.Potion, 0, 30),
        (Material.Ore, Item.Pickaxe, Item.Whetstone, Item.Wand, 15),
        (Material.Tree, Item.Axe, Item.Arrow, Item.Spear, 15),
        (Material.Crystal, Item.Chisel, Item.Runes, Item.Bow, 15),
    ],
    PROFESSION,
)
FISHING = 0  # its index in `PROFESSIONS`
FIRST_PROFESSION_SKILL = len(game.STYLES)  # its index in `game.SKILLS`
WEAPON_DROP_PROBABILITY = 0.025
FISHING_OFFSETS = ((-1, 0), (1, 0), (0, -1), (0, 1))

# Points per tick.
DEPLETION_RATE = 5  # of food and of water
HEALING_RATE = 10
STARVATION_RATE = 10  # for each of food and water that is at 0


@jit_noinline
def heal_or_starve(player: Record) -> None:
    """Heal `player` if food and water are above half, and damage it for each that is empty."""
    if min(player.food, player.water) > MAX_VITAL // 2:
        player.health = min(player.health + HEALING_RATE, MAX_VITAL)
    depleted_count = int(player.food == 0) + int(player.water == 0)
    player.health = max(player.health - depleted_count * STARVATION_RATE, 0)


@jit_noinline
def drink_and_eat(world: World, player: Record) -> None:
    """Deplete water and food, then refill them from adjacent water and from the current tile."""
    player.water = max(player.water - DEPLETION_RATE, 0)
    player.food = max(player.food - DEPLETION_RATE, 0)
    if is_adjacent_to(world.tiles, player.row, player.col, WATER):
        player.water = MAX_VITAL
        log_event(world, Event.DRINK_WATER, player)
    if harvest_tile(world, player.row, player.col, FOILAGE):
        player.food = MAX_VITAL
        log_event(world, Event.EAT_FOOD, player)


@jit_noinline
def gather_resources(world: World, player: Record) -> None:
    """Harvest the current tile. Fishing instead depletes all adjacent fish for a single drop."""
    caught_fish = False
    for row_offset, col_offset in FISHING_OFFSETS:
        caught_fish |= harvest_tile(world, player.row + row_offset, player.col + col_offset, FISH)
    for index, profession in enumerate(PROFESSIONS):
        if index == FISHING:
            harvested = caught_fish
        else:
            harvested = harvest_tile(world, player.row, player.col, profession.material)
        if harvested:
            if world.rules.item:
                collect_drops(world, player, profession)
            gain_experience(world, player, FIRST_PROFESSION_SKILL + index, profession.experience)


@jit_noinline
def collect_drops(world: World, player: Record, profession: Record) -> None:
    """Give `player` the product of `profession` and sometimes a weapon, if they fit."""
    rng = world.state.generator
    tool = items.get_equipped_item(world, player, items.HELD_SLOT)
    level = min(1 + tool.level, game.MAX_LEVEL) if tool.type_id == profession.tool else 1
    draw_uniform(rng)  # nmmo samples this drop of probability 1
    product = items.create_item(world, profession.product, level)
    weapon = world.items[NO_ROW]
    if profession.weapon and world.rules.equipment and draw_uniform(rng) < WEAPON_DROP_PROBABILITY:
        weapon = items.create_item(world, profession.weapon, level)
    for drop in (product, weapon):
        if drop.id and items.has_space(world, player):
            log_item_event(world, Event.HARVEST_ITEM, player, drop)
            items.transfer_item(world, drop, player)
        elif drop.id:
            items.destroy_item(world, drop)
