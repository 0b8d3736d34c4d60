"""The scenario schema, and SMAC's maps from the YAML files in this package."""

from collections import Counter
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any, Literal, Self

import yaml
from pydantic import Field, field_validator, model_validator

from warband.common.options import Float, Int, Options, suggest_name
from warband.envs.smac.unit_types import UnitType

CUSTOM = "custom"
MAX_ARMY_SIZE = 200
MAX_TERRAIN_SIZE = 64
WALL, GROUND, HIGH_GROUND, RAMP, CLIFF = SYMBOLS = "#", ".", "+", "/", "^"
WALKABLE = (GROUND, HIGH_GROUND, RAMP)
BORDER = 2  # the game keeps units this far from a map's edge

Point = tuple[Float, Float]


class Squad(Options):
    """Units of one type that spawn around one point."""

    type: str
    count: Int = Field(default=1, ge=1, le=MAX_ARMY_SIZE)
    at: Point
    offset: Point = (0, 0)  # from `at`; rotated by 180 degrees for the second player


class Scenario(Options):
    """The armies, terrain and enemy order of a map. docs/scenarios.md describes each key."""

    allies: tuple[Squad, ...]
    enemies: tuple[Squad, ...]
    step_limit: Int = Field(ge=1, le=100_000)
    enemy_order: Literal["march", "hunt", "hold"] = "march"
    enemy_goal: Point | None = None  # of the march; None is the first allied spawn point
    enemy_goal_to: Point | None = None  # each episode samples its goal between the two points
    terrain: str = "field"  # a name, or a grid of SYMBOLS
    units: dict[str, UnitType] = Field(default={}, max_length=100)
    foe_type_order: tuple[str, ...] | None = None  # of the type bits; None is alphabetical

    @model_validator(mode="before")
    @classmethod
    def _inherit_map(cls, data: Any) -> Any:
        return _resolve_inheritance(data, _load_yaml("maps.yaml"), "map")

    @field_validator("units", mode="before")
    @classmethod
    def _inherit_units(cls, units: Any) -> Any:
        if not isinstance(units, Mapping):
            return units
        return {
            name: _resolve_inheritance(unit, _load_yaml("units.yaml"), "unit")
            for name, unit in units.items()
        }

    @field_validator("terrain")
    @classmethod
    def _check_terrain(cls, terrain: str) -> str:
        rows = terrain.split()
        names = _load_yaml("terrains.yaml")
        if terrain in names:
            return terrain
        if len(rows) < 2:
            raise ValueError(f"is not a terrain. {suggest_name(terrain, names)}")
        for row_number, row in enumerate(rows, 1):
            if unknown := set(row) - set(SYMBOLS):
                raise ValueError(
                    f"has {min(unknown)!r} in row {row_number}; use {' '.join(SYMBOLS)}"
                )
            if len(row) != len(rows[0]):
                raise ValueError(
                    f"has {len(row)} cells in row {row_number}; expected {len(rows[0])}"
                )
        if not all(2 * BORDER < side <= MAX_TERRAIN_SIZE for side in (len(rows), len(rows[0]))):
            raise ValueError(
                f"must be from {2 * BORDER + 1} to {MAX_TERRAIN_SIZE} cells wide and high"
            )
        return "\n".join(rows)

    @model_validator(mode="after")
    def _check_armies(self) -> Self:
        types = self.unit_types
        for side, army in (("allies", self.allies), ("enemies", self.enemies)):
            for squad in army:
                if squad.type not in types:
                    raise ValueError(
                        f"{squad.type} is not a unit. {suggest_name(squad.type, types)}"
                    )
                self._check_on_ground(f"the {side}' {squad.type}", squad.at)
            if sum(squad.count for squad in army) > MAX_ARMY_SIZE:
                raise ValueError(f"{side} has more than {MAX_ARMY_SIZE} units")
            if not any(types[squad.type].weapon for squad in army):
                raise ValueError(f"{side} needs a unit with a weapon")
        for key in ("enemy_goal", "enemy_goal_to"):
            if goal := getattr(self, key):
                self._check_on_ground(key, goal)
        if self.foe_type_order and sorted(self.foe_type_order) != self.type_names:
            raise ValueError(f"foe_type_order must list {', '.join(self.type_names)}, once each")
        return self

    def _check_on_ground(self, description: str, point: Point) -> None:
        rows = self.rows
        x, y = point
        is_inside = BORDER <= x < len(rows[0]) - BORDER and BORDER <= y < len(rows) - BORDER
        if not (is_inside and rows[int(y)][int(x)] in WALKABLE):
            raise ValueError(f"{description} at [{x:g}, {y:g}] is not on walkable ground")

    @property
    def rows(self) -> tuple[str, ...]:
        """The terrain from south to north, so that `rows[y][x]` is a cell."""
        return tuple(reversed(_load_yaml("terrains.yaml").get(self.terrain, self.terrain).split()))

    @property
    def unit_types(self) -> dict[str, UnitType]:
        return load_unit_types() | self.units

    @property
    def march_goal(self) -> Point:
        return self.enemy_goal or self.allies[0].at

    @property
    def has_equal_armies(self) -> bool:
        return count_types(self.allies) == count_types(self.enemies)

    @property
    def type_names(self) -> list[str]:
        return sorted({squad.type for squad in self.allies + self.enemies})


def count_types(army: tuple[Squad, ...]) -> Counter[str]:
    """Return the row_number of units of each type in `army`."""
    return Counter(squad.type for squad in army for _ in range(squad.count))


def _resolve_inheritance(data: Any, definitions: Mapping[str, Any], category: str) -> Any:
    """Merge `data` over the definition that its `like` key names, one nested level deep."""
    if not isinstance(data, Mapping) or "like" not in data:
        return data
    if (name := str(data["like"])) not in definitions:
        raise ValueError(f"like: {name} is not a {category}. {suggest_name(name, definitions)}")
    merged = dict(definitions[name])
    if {"allies", "enemies"} & data.keys():
        merged.pop("foe_type_order", None)
    if "as_agent" in merged:  # otherwise it would override a changed stat for the agents
        merged["as_agent"] = {k: v for k, v in merged["as_agent"].items() if k not in data}
    for key, value in data.items():
        both_nested = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
        merged[key] = {**merged[key], **value} if both_nested else value
    del merged["like"]
    return merged


@cache
def _load_yaml(name: str) -> dict[str, Any]:
    """Parse with libyaml, which is ten times as fast as the parser used for users' files."""
    return dict(yaml.load(Path(__file__).with_name(name).read_bytes(), yaml.CSafeLoader))


@cache
def load_unit_types() -> dict[str, UnitType]:
    """Return the built-in unit types by name."""
    return {name: UnitType(**stats) for name, stats in _load_yaml("units.yaml").items()}


@cache
def load_scenarios() -> dict[str, Scenario]:
    """Return SMAC's maps by name."""
    return {name: Scenario(**fields) for name, fields in _load_yaml("maps.yaml").items()}


def _describe_army(army: tuple[Squad, ...]) -> str:
    return ", ".join(f"{count} {name}" for name, count in count_types(army).items())


def describe_real_maps() -> dict[str, str]:
    """Return a description of each `sc2/MAP` id, by map name."""
    return dict.fromkeys(load_scenarios(), "The same map in StarCraft II itself")


@cache
def describe_scenarios() -> dict[str, str]:
    """Return a description of each `smac/MAP` id, by map name."""
    descriptions = {
        name: f"{_describe_army(scenario.allies)} against {_describe_army(scenario.enemies)},"
        f" {scenario.step_limit} steps"
        for name, scenario in load_scenarios().items()
    }
    descriptions[CUSTOM] = "The armies and terrain in env.scenario"
    return {name: f"{text} (simulated)" for name, text in descriptions.items()}
