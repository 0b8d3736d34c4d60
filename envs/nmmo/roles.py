"""The parameters that distinguish one scripted player from another."""

from typing import NamedTuple

RANDOM, MEANDER, FORAGE, GATHER, FIGHT = range(5)  # the values of `Role.behavior`
ANY_STYLE = -1


class Role(NamedTuple):
    behavior: int
    resources: int = 0  # bitmask of the materials to gather
    style: int = ANY_STYLE  # index into `game.STYLES`
    gear: int = 0  # bitmask of the item types to equip
    consumable_count: int = 0  # how many rations, and how many potions, to keep
