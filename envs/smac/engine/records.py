"""The record types that hold the state of a battle, shared by rules, features and rewards.

Durations are in game loops, and rates are per loop. The field names of `UNIT` and `BATTLE` are
checkpoint keys, so renaming one requires a new `RULES_VERSION`.
"""

from enum import IntEnum, IntFlag
from typing import Any, NamedTuple

import numpy as np

from warband.envs.jit import jit_inline, jit_inline_ir
from warband.envs.smac.terrain import Terrain

LOOPS_PER_SECOND = 16
NO_UNIT = -1
NO_ACTION = -1

# One element of a record array. Numba gives it attribute access, which mypy cannot check.
Record = Any


class Outcome(IntEnum):
    """The result of a battle for the allies."""

    ONGOING = 0
    WON = 1
    LOST = 2
    DRAWN = 3  # the last units of both sides died in the same step
    TIMED_OUT = 4


class Layer(IntEnum):
    """The terrain that a unit can cross."""

    GROUND = 0
    CLIFFS = 1
    AIR = 2


class Plane(IntFlag):
    """The weapon classes that can hit a unit. A colossus is in both planes."""

    GROUND = 1
    AIR = 2


def create_record_dtype(
    floats: str = "", integers: str = "", indices: str = "", flags: str = "", bits: str = ""
) -> np.dtype:
    """Return an aligned record dtype. Each argument is a space-separated list of field names.

    `indices` are unsigned, so compiled code does not test them for negative values.
    """
    names_by_dtype = {"f8": floats, "u8": bits, "i4": integers, "u4": indices, "?": flags}
    fields = [(name, dtype) for dtype, names in names_by_dtype.items() for name in names.split()]
    return np.dtype(fields, align=True)


# The stats of one unit type on one side. `ally_bit` and `enemy_bit` index its one-hot type.
UNIT_TYPE = create_record_dtype(
    floats="health shield armour regen acceleration inner_radius sight cooldown_scale"
    " damage bonus scan_range period missile_speed beam_length beam_width blast_radius"
    " heal_rate heal_cost min_energy max_energy energy_regen",
    integers="traits bonus_traits planes weapon_planes wind_up backswing hits hit_interval delay"
    " ally_bit enemy_bit",
    flags="is_healer is_healable auto_attack",
)
UNIT = create_record_dtype(
    floats="x y radius speed range health shield energy cooldown"
    " heading_x heading_y goal_x goal_y current_speed"
    " velocity_x velocity_y"  # the last displacement along the path, after steering
    # Reward inputs. Hit points are health plus shield; the damage is that of the current step.
    " previous_hit_points min_hit_points damage_dealt damage_fraction_dealt",
    integers="side target last_action kills last_hit_loop"
    " aim_target aim_loops wind_up_loops backswing_loops scan_loops reaction_loops"
    " shot_target shot_loops shot_hits"  # the shot in flight
    " blocked_loops"  # loops blocked by opponents since the path was last free
    " avoidance_side",  # steering around other units: 1 left, -1 right, 0 not steering
    indices="type_index layer neighbor_count",
    flags="is_ai_controlled has_goal is_firing is_moving",
)
BATTLE = create_record_dtype(
    floats="allies_return enemies_return", integers="steps loop outcome", bits="random_state"
)
MAP_CONFIG = create_record_dtype(
    floats="move_amount goal_spread_x goal_spread_y",
    integers="ally_count step_limit",
    flags="two_player is_hunting",
)


class World(NamedTuple):
    """A view of one world of a `WorldBatch`."""

    battle: Record
    units: np.ndarray  # allies first
    unit_types: np.ndarray
    config: Record
    parameters: Record
    terrain: Terrain
    # Scratch space, `[units + 1, units]`. Row i starts with the indices of the units that unit i
    # may collide with before the next update. The last row holds the moving unit's contacts.
    neighbors: np.ndarray


class WorldBatch(NamedTuple):
    """The arrays of all worlds. The rules write only to those with a leading world axis."""

    battles: np.ndarray  # [worlds]
    units: np.ndarray  # [worlds, units]
    unit_types: np.ndarray
    config: np.ndarray  # [1]
    parameters: np.ndarray  # [1]
    terrain: Terrain
    neighbors: np.ndarray  # [worlds, units + 1, units]


@jit_inline_ir
def get_world(batch: WorldBatch, index: int) -> World:
    """Return a view of world `index`."""
    return World(
        batch.battles[index],
        batch.units[index],
        batch.unit_types,
        batch.config[0],
        batch.parameters[0],
        batch.terrain,
        batch.neighbors[index],
    )


@jit_inline
def get_army_range(world: World, side: int) -> tuple[int, int]:
    """Return the half-open range of the unit indices of `side`."""
    ally_count = int(world.config.ally_count)
    return (0, ally_count) if side == 0 else (ally_count, len(world.units))


@jit_inline
def compute_distance_squared(unit: Record, other: Record) -> float:
    """Return the squared distance between the centers of two units."""
    return float((other.x - unit.x) ** 2 + (other.y - unit.y) ** 2)


@jit_inline
def is_within(unit: Record, other: Record, gap: float) -> bool:
    """Return whether the edges of two units are at most `gap` apart."""
    max_distance = gap + unit.radius + other.radius
    return bool(compute_distance_squared(unit, other) <= max_distance * max_distance)
