"""The constants of Neural MMO 2.1.2. Names keep nmmo's spelling, including `Foilage`."""

from enum import IntEnum
from typing import NamedTuple

VISION_RADIUS = 7  # tiles that a player sees in each direction
VISION_DIAMETER = 2 * VISION_RADIUS + 1
ATTACK_RANGE = 3  # of an attack in any style
SPAWN_IMMUNITY_TICKS = 20  # ticks in which other players cannot attack a new player
COMBAT_TICKS = 3  # item and trade actions are disabled for this long after an attack
MAX_VITAL = 100  # health, food and water
MAX_LEVEL = 10
INVENTORY_CAPACITY = 12
PRICE_COUNT = 99
MESSAGE_COUNT = 127
MAX_ENTITIES = 100  # the entity rows in nmmo's observation
MAX_OFFERS = 384
BORDER = 16  # tiles of void around the playable square
QUADRANTS = {"first": (1, 1), "second": (-1, 1), "third": (-1, -1), "fourth": (1, -1)}


class MapSize(NamedTuple):
    """The dimensions and defaults of one `env.map_size`."""

    side: int  # in tiles, including the void border
    playable_side: int
    player_count: int
    horizon: int
    npc_count: int
    max_npc_level: int  # reached at the centre
    cluster_count: int  # for each of ore, trees and crystal
    herb_count: int  # also the number of fish
    min_blend: float  # the terrain blend of the first map; the last map's is 1

    def get_landmark_position(self, name: str) -> tuple[int, int]:
        """Return the row and column of `center`, or of the centre of one of `QUADRANTS`."""
        row_sign, col_sign = QUADRANTS.get(name, (0, 0))
        offset = self.playable_side // 4
        return self.side // 2 + row_sign * offset, self.side // 2 + col_sign * offset


MAP_SIZES = {
    "small": MapSize(64, 32, 64, 128, 32, 5, 4, 16, 1.0),
    "medium": MapSize(160, 128, 128, 1024, 128, 10, 64, 256, 0.01),
    "large": MapSize(1056, 1024, 1024, 8192, 1024, 15, 1024, 4096, 0.01),
}

# Each game system, and the systems that it requires.
SYSTEMS = {
    "terrain": (),
    "resource": ("terrain",),
    "combat": (),
    "npc": ("combat",),
    "progression": (),
    "item": (),
    "equipment": ("item",),
    "profession": ("terrain", "item"),
    "exchange": ("item",),
    "communication": (),
}


class Material(IntEnum):
    Void = 0
    Water = 1
    Grass = 2
    Scrub = 3
    Foilage = 4
    Stone = 5
    Slag = 6
    Ore = 7
    Stump = 8
    Tree = 9
    Fragment = 10
    Crystal = 11
    Weeds = 12
    Herb = 13
    Ocean = 14
    Fish = 15


IMPASSABLE = (Material.Void, Material.Water, Material.Stone, Material.Ocean, Material.Fish)
# The material that replaces each resource when it is harvested.
DEPLETED = {
    Material.Foilage: Material.Scrub,
    Material.Fish: Material.Ocean,
    Material.Herb: Material.Weeds,
    Material.Ore: Material.Slag,
    Material.Tree: Material.Stump,
    Material.Crystal: Material.Fragment,
}


class Item(IntEnum):
    Hat = 2
    Top = 3
    Bottom = 4
    Spear = 5
    Bow = 6
    Wand = 7
    Rod = 8
    Gloves = 9
    Pickaxe = 10
    Axe = 11
    Chisel = 12
    Whetstone = 13
    Arrow = 14
    Runes = 15
    Ration = 16
    Potion = 17


STYLES = ("Melee", "Range", "Mage")
GATHERING_SKILLS = ("Fishing", "Herbalism", "Prospecting", "Carving", "Alchemy")
SKILLS = STYLES + GATHERING_SKILLS


class Event(IntEnum):
    EAT_FOOD = 1
    DRINK_WATER = 2
    GO_FARTHEST = 3
    SEIZE_TILE = 4
    SCORE_HIT = 11
    PLAYER_KILL = 12
    FIRE_AMMO = 13
    CONSUME_ITEM = 21
    GIVE_ITEM = 22
    DESTROY_ITEM = 23
    HARVEST_ITEM = 24
    EQUIP_ITEM = 25
    LOOT_ITEM = 26
    GIVE_GOLD = 31
    LIST_ITEM = 32
    EARN_GOLD = 33
    BUY_ITEM = 34
    LOOT_GOLD = 35
    LEVEL_UP = 41
    AGENT_CULLED = 91


PASSIVE_NPC, NEUTRAL_NPC = 1, 2  # values of `npc_type`; 0 is a player, and 3 an aggressive NPC
MOVES = ((-1, 0), (1, 0), (0, 1), (0, -1))  # north, south, east and west, as (row, col) offsets
STAY = len(MOVES)


def describe_variants() -> dict[str, str]:
    """Return the registry's description of each variant. The only one has no name."""
    return {"": "Neural MMO 2.1.2: forage, fight and trade among 128 players"}
