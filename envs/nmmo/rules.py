"""Compiled game rules that the engine, observations and scripted players share."""

from typing import Any

import numpy as np

from warband.envs.jit import jit_inline
from warband.envs.nmmo import game
from warband.envs.nmmo.game import Item

WALKABLE = np.array([material not in game.IMPASSABLE for material in game.Material])


@jit_inline
def compute_distance(a: Any, b: Any) -> int:
    """Return the Chebyshev distance between two records that have `row` and `col`."""
    return int(max(abs(a.row - b.row), abs(a.col - b.col)))


@jit_inline
def is_in_combat(entity: Any, tick: int) -> bool:
    """Return whether `entity` has fought within `COMBAT_TICKS` of `tick`."""
    combat_tick = entity.latest_combat_tick
    return bool(combat_tick != 0 and tick - combat_tick < game.COMBAT_TICKS)


@jit_inline
def get_main_style(entity: Any) -> int:
    """Return the style with the most experience, counting from 1, or 0 if all are equal.

    It determines the entity's weakness.
    """
    melee, ranged, mage = entity.melee_exp, entity.range_exp, entity.mage_exp
    if melee == ranged == mage:
        return 0
    if melee >= max(ranged, mage):
        return 1
    return 2 if ranged >= mage else 3


@jit_inline
def get_usable_level(player: Any, type_id: int) -> int:
    """Return the highest level at which `player` can use an item of `type_id`."""
    levels = (
        player.melee_level,
        player.range_level,
        player.mage_level,
        player.fishing_level,
        player.herbalism_level,
        player.prospecting_level,
        player.carving_level,
        player.alchemy_level,
    )
    if Item.Spear <= type_id <= Item.Chisel:  # weapons and tools are in the order of the skills
        return int(levels[type_id - Item.Spear])
    if Item.Whetstone <= type_id <= Item.Runes:
        return int(levels[type_id - Item.Whetstone])
    return int(max(1, max(levels)))
