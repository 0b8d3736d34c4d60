"""Converts a scenario into unit type records and the initial unit records."""

from collections.abc import Iterable, Iterator
from itertools import count, islice
from typing import Any, get_args

import numpy as np

from warband.common.errors import ConfigError
from warband.envs.smac.engine.records import (
    LOOPS_PER_SECOND,
    NO_ACTION,
    NO_UNIT,
    UNIT,
    UNIT_TYPE,
    Layer,
    Plane,
    Record,
)
from warband.envs.smac.scenarios import Scenario, Squad
from warband.envs.smac.terrain import Terrain
from warband.envs.smac.unit_types import Trait, UnitType

SPAWN_OVERLAP = 0.0615  # of units that spawn in contact, measured in recorded games
MAX_SPAWN_ATTEMPTS = 2000  # positions tried for one unit
PLANES = {"ground": Plane.GROUND, "cliffs": Plane.GROUND | Plane.AIR, "air": Plane.AIR}


def build_armies(scenario: Scenario, terrain: Terrain, two_player: bool) -> tuple[Any, Any]:
    """Return record arrays of the unit types, and of the units in creation order, allies first.

    Raises:
        ConfigError: A squad does not fit around its spawn point.
    """
    names = scenario.type_names
    unit_types = np.zeros(2 * len(names), UNIT_TYPE).view(np.recarray)
    unit_count = sum(squad.count for squad in scenario.allies + scenario.enemies)
    units = np.zeros(unit_count, UNIT).view(np.recarray)
    index = 0
    for side, squads in enumerate((scenario.allies, scenario.enemies)):
        is_agent = side == 0 or two_player
        for squad in squads:
            stats = scenario.unit_types[squad.type]
            stats = stats.apply_agent_overrides() if is_agent else stats
            type_index = side * len(names) + names.index(squad.type)
            unit_type = unit_types[type_index]
            _initialize_unit_type(unit_type, stats)
            unit_type.ally_bit = names.index(squad.type)
            unit_type.enemy_bit = (scenario.foe_type_order or names).index(squad.type)
            for _ in range(squad.count):
                unit = units[index]
                _initialize_unit(unit, stats)
                unit.type_index = type_index
                unit.side = side
                unit.is_ai_controlled = not is_agent
                _spawn_unit(unit, squad, units[:index], terrain, mirrored=side == 1 and two_player)
                index += 1
    if scenario.enemy_order == "march" and not two_player:
        _assign_march_goals(units, scenario.march_goal, terrain)
    return unit_types, units


def sort_agents(unit_types: Any, units: Any) -> Any:
    """Return `units` with each side's agents in SMAC's order: by type, x and y, healers last.

    The second player's agents are sorted by their rotated coordinates.
    """
    sign = 1 - 2 * units.side
    is_healer = unit_types.is_healer[units.type_index]
    keys = [units.y * sign, units.x * sign, units.type_index, is_healer]
    return units[np.lexsort((*np.where(units.is_ai_controlled, 0, keys), units.side))]


def _to_loops(seconds: float) -> int:
    return int(seconds * LOOPS_PER_SECOND)


def _to_trait_bits(traits: Iterable[Trait]) -> int:
    return sum(1 << get_args(Trait).index(trait) for trait in set(traits))


def _initialize_unit_type(unit_type: Record, stats: UnitType) -> None:
    unit_type.health = stats.health
    unit_type.shield = stats.shield
    unit_type.armour = stats.armour
    unit_type.regen = stats.regen / LOOPS_PER_SECOND
    unit_type.acceleration = stats.acceleration / LOOPS_PER_SECOND**2
    unit_type.inner_radius = stats.inner_radius or stats.radius
    unit_type.sight = stats.sight
    unit_type.cooldown_scale = stats.cooldown_scale
    unit_type.traits = _to_trait_bits(stats.traits)
    unit_type.planes = PLANES[stats.moves]
    unit_type.is_healable = (
        "biological" in stats.traits and "structure" not in stats.traits and not stats.healing
    )
    if weapon := stats.weapon:
        unit_type.damage = weapon.damage
        unit_type.bonus = sum(weapon.bonus.values())
        unit_type.bonus_traits = _to_trait_bits(weapon.bonus)
        unit_type.weapon_planes = Plane.GROUND | Plane.AIR if weapon.hits_air else Plane.GROUND
        unit_type.scan_range = max(weapon.scan_range, weapon.range)
        unit_type.auto_attack = weapon.auto_attack
        unit_type.period = weapon.period * LOOPS_PER_SECOND
        unit_type.wind_up = _to_loops(weapon.wind_up)
        unit_type.backswing = _to_loops(weapon.backswing)
        unit_type.hits = weapon.hits
        unit_type.hit_interval = _to_loops(weapon.hit_interval)
        unit_type.delay = _to_loops(weapon.delay)
        unit_type.blast_radius = weapon.blast or 0
        unit_type.missile_speed = (weapon.missile_speed or 0) / LOOPS_PER_SECOND
        unit_type.beam_length, unit_type.beam_width = weapon.beam or (0, 0)
    if healing := stats.healing:
        unit_type.is_healer = True
        unit_type.heal_cost = healing.cost
        unit_type.heal_rate = healing.rate / LOOPS_PER_SECOND
        unit_type.min_energy = healing.min_energy
        unit_type.max_energy = healing.max_energy
        unit_type.energy_regen = healing.energy_regen / LOOPS_PER_SECOND


def _initialize_unit(unit: Record, stats: UnitType) -> None:
    ability = stats.weapon or stats.healing
    assert ability
    unit.health = stats.health
    unit.shield = stats.shield
    unit.min_hit_points = stats.health + stats.shield
    unit.energy = stats.healing.energy if stats.healing else 0
    unit.radius = stats.radius
    unit.speed = stats.speed / LOOPS_PER_SECOND
    unit.range = ability.range
    unit.layer = Layer[stats.moves.upper()]
    unit.target = NO_UNIT
    unit.last_action = NO_ACTION


def _spawn_unit(unit: Record, squad: Squad, others: Any, terrain: Terrain, mirrored: bool) -> None:
    """Move `unit` to the first free position around the spawn point of `squad`."""
    others = others[(others.layer == Layer.GROUND) == (unit.layer == Layer.GROUND)]
    centers = np.stack([others.x, others.y], axis=1)
    min_distances = others.radius + unit.radius - SPAWN_OVERLAP - 1e-3
    passable = terrain.passable[min(unit.layer, Layer.CLIFFS)]
    sign = -1 if mirrored else 1
    origin = squad.at + np.multiply(squad.offset, sign)
    radii_at_origin = others.radius[(centers == origin).all(axis=1)]

    def is_free(offset: np.ndarray) -> bool:
        point = origin + offset
        is_on_map = (point >= 0).all() and (point < passable.shape).all()
        is_clear = (np.hypot(*(centers - point).T) >= min_distances).all()
        return bool(is_on_map and is_clear and passable[int(point[0]), int(point[1])])

    for cell in islice(_generate_spawn_offsets(), MAX_SPAWN_ATTEMPTS):
        touches_center = np.hypot(*cell) == 1 and len(radii_at_origin)
        pitch = 2 * unit.radius
        if touches_center:
            pitch = unit.radius + radii_at_origin[0] - SPAWN_OVERLAP
        offset = np.multiply(cell, pitch * sign)
        if is_free(offset):
            # A unit whose radius differs from that of the central unit moves inwards to contact.
            while (radii_at_origin != unit.radius).any() and is_free(0.99 * offset):
                offset *= 0.99
            unit.x, unit.y = origin + offset
            return
    raise ConfigError(f"there is no room for {squad.count} {squad.type} at {list(squad.at)}.")


def _generate_spawn_offsets() -> Iterator[tuple[int, int]]:
    """Yield the game's spawn offsets, in unit diameters: square rings, with the corners last."""
    yield 0, 0
    for ring in count(1):
        cells = [(0, -ring)]
        for lateral in range(1, ring):
            cells += [(lateral, -ring), (ring, -lateral)]
        for x, y in [*cells, (ring, -ring)]:
            for _ in range(4):
                yield x, y
                x, y = -y, x


def _assign_march_goals(units: Any, goal: tuple[float, float], terrain: Terrain) -> None:
    """Give each enemy a goal that keeps the formation around `goal`, where that is passable."""
    enemies = units[np.count_nonzero(units.side == 0) :]
    points = np.stack([enemies.x, enemies.y], axis=1)
    points += np.subtract(goal, points.mean(axis=0))
    cells = points.astype(int).clip(0, np.subtract(terrain.height.shape, 1))
    points[~terrain.passable[Layer.GROUND][tuple(cells.T)]] = goal
    enemies.goal_x, enemies.goal_y = points.T
    enemies.has_goal = True
