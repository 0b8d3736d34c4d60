"""SMAC's actions and feature constants. Scripted players import them without loading Numba."""

from enum import IntEnum

# SMAC's features use these for every unit type, regardless of its sight and weapon range.
SIGHT_RANGE = 9.0
SHOOT_RANGE = 6.0

DIRECTIONS = ((0, 1), (0, -1), (1, 0), (-1, 0))  # (x, y) of the move actions, in order
MOVE_COUNT = len(DIRECTIONS)
PATHING_POINT_COUNT = 8
HEIGHT_POINT_COUNT = 9
POSITION_FEATURE_COUNT = 4  # attackable (or visible) flag, distance, relative x, relative y


class Action(IntEnum):
    """Action indices. `ATTACK + i` attacks enemy i or, for a healer, heals ally i."""

    NO_OP = 0
    STOP = 1
    NORTH = 2
    SOUTH = 3
    EAST = 4
    WEST = 5
    ATTACK = 6
