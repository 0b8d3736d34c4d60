"""The registry of scripted players. Their behaviour is in `scripted.py`."""

from functools import partial

import numpy as np

from warband.envs.nmmo.game import STYLES, Item, Material
from warband.envs.nmmo.roles import ANY_STYLE, FIGHT, FORAGE, GATHER, MEANDER, RANDOM, Role
from warband.envs.scripts import Script, ScriptInput

RESOURCES = (Material.Fish, Material.Herb, Material.Ore, Material.Tree, Material.Crystal)
ARMOUR = (Item.Hat, Item.Top, Item.Bottom)
MELEE, RANGE, MAGE = range(len(STYLES))


def _to_bitmask(*members: int) -> int:
    return sum(1 << member for member in members)


def _create_gatherer_role(resource: Material, tool: Item) -> Role:
    gear = _to_bitmask(*ARMOUR, tool)
    return Role(GATHER, resources=_to_bitmask(resource), gear=gear, consumable_count=1)


def _create_fighter_role(style: int, *weapon_and_ammunition: Item) -> Role:
    gear = _to_bitmask(*ARMOUR, *weapon_and_ammunition)
    return Role(FIGHT, style=style, gear=gear, consumable_count=2)


ROLES = {
    "Random": (Role(RANDOM), "Moves at random"),
    "Meander": (Role(MEANDER), "Moves at random on walkable tiles"),
    "Forage": (Role(FORAGE), "Seeks food and water when low, and otherwise the centre"),
    "Fisher": (_create_gatherer_role(Material.Fish, Item.Rod), "Forages, fishes and trades"),
    "Herbalist": (
        _create_gatherer_role(Material.Herb, Item.Gloves),
        "Forages, picks herbs and trades",
    ),
    "Prospector": (
        _create_gatherer_role(Material.Ore, Item.Pickaxe),
        "Forages, mines ore and trades",
    ),
    "Carver": (_create_gatherer_role(Material.Tree, Item.Axe), "Forages, cuts trees and trades"),
    "Alchemist": (
        _create_gatherer_role(Material.Crystal, Item.Chisel),
        "Forages, mines crystals and trades",
    ),
    "Melee": (
        _create_fighter_role(MELEE, Item.Spear, Item.Whetstone),
        "Forages, trades and fights with a spear",
    ),
    "Range": (
        _create_fighter_role(RANGE, Item.Bow, Item.Arrow),
        "Forages, trades and fights with a bow",
    ),
    "Mage": (
        _create_fighter_role(MAGE, Item.Wand, Item.Runes),
        "Forages, trades and fights with a wand",
    ),
    "Combat": (_create_fighter_role(ANY_STYLE), "Forages, trades and fights in any style"),
}


def play_role(role: Role, script_input: ScriptInput, specialised: bool = True) -> np.ndarray:
    """Return `[players, heads]` actions for players that follow `role`.

    If `specialised` is false, a gatherer takes any resource and a fighter uses any style.
    """
    # Imported here, so that validating a config does not import Numba.
    from warband.envs.nmmo.scripted import choose_actions

    if not specialised:
        role = role._replace(resources=_to_bitmask(*RESOURCES), style=ANY_STYLE)
    return choose_actions(role, script_input)


SCRIPTS = {
    name: Script(partial(play_role, role), description)
    for name, (role, description) in ROLES.items()
}
