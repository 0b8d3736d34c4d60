"""Converts the first world of a simulator into replay scenes, with north at the top."""

from collections.abc import Sequence

import numpy as np

from warband.envs.rendering.scene import (
    NO_VALUE,
    PaletteEntry,
    Scene,
    SceneExtractor,
    SceneSpec,
    SpriteSlot,
    SpriteType,
    compute_percentage,
)
from warband.envs.smac.engine.records import NO_UNIT
from warband.envs.smac.scenarios import CLIFF, GROUND, HIGH_GROUND, RAMP, WALL
from warband.envs.smac.simulator import Simulator

ALTERNATE_GROUND = ""  # the ground is a checkerboard, which makes movement visible
TILE_PALETTE = {
    WALL: PaletteEntry("Wall", "#161a20"),
    GROUND: PaletteEntry("Ground", "#39424e"),
    HIGH_GROUND: PaletteEntry("High ground", "#5a6675"),
    RAMP: PaletteEntry("Ramp", "#4a5462"),
    CLIFF: PaletteEntry("Cliff", "#2e2622"),
    ALTERNATE_GROUND: PaletteEntry("", "#3d4753"),
}
LINE_PALETTE = (PaletteEntry("Shot", ""), PaletteEntry("Healing", "#7dffb0"))
SYMBOLS = {"marauder": "Mr", "medivac": "Md", "zergling": "Zg", "spine_crawler": "Sp"}
STEPS_PER_SECOND = 4


class BattleSceneExtractor(SceneExtractor):
    """Describes a battle for the renderers. `groups` names the agent group of each side."""

    def __init__(self, simulator: Simulator, groups: Sequence[str]):
        self.simulator = simulator
        rows = simulator.scenario.rows
        names = simulator.scenario.type_names
        units = simulator.initial_units
        slots = []
        for index, (side, type_index) in enumerate(units[["side", "type_index"]].tolist()):
            agent = index - int(units["side"].searchsorted(side))
            label = f"{_format_type_name(names[type_index % len(names)])} {agent}"
            slots.append(SpriteSlot(label, (groups[side], agent), "Built-in enemy"))
        sprite_types = [
            SpriteType(_format_type_name(name), SYMBOLS.get(name, name[0].upper()))
            for name in names
        ]
        shape = len(rows), len(rows[0])
        self.scene_spec = SceneSpec(
            *shape, [*TILE_PALETTE.values()], sprite_types, LINE_PALETTE, slots, STEPS_PER_SECOND
        )
        tile_symbols = list(TILE_PALETTE)
        self.tiles = np.array([tile_symbols.index(cell) for row in rows[::-1] for cell in row])
        is_odd_square = (np.indices(shape) // 2).sum(axis=0).ravel() % 2 == 1
        is_ground = self.tiles == tile_symbols.index(GROUND)
        self.tiles[is_odd_square & is_ground] = tile_symbols.index(ALTERNATE_GROUND)

    def get_scene(self) -> Scene:
        units = self.simulator.units[0]
        unit_types = self.simulator.unit_types[units["type_index"]]
        health = units["health"].clip(min=0)
        is_healing = unit_types["is_healer"] & units["is_firing"] & (health > 0)
        is_healing &= units["target"] != NO_UNIT
        has_hit = units["damage_dealt"] > 0
        target = np.select([is_healing, has_hit], [units["target"], units["shot_target"]], NO_VALUE)
        shield = np.where(unit_types["shield"], np.ceil(units["shield"]), NO_VALUE)
        energy = np.where(unit_types["is_healer"], units["energy"], NO_VALUE)
        return Scene(
            tiles=self.tiles,
            x=units["x"],
            y=self.scene_spec.rows - units["y"],
            radius=units["radius"],
            sprite_type=units["type_index"].astype(int) % len(self.scene_spec.sprite_types),
            health=compute_percentage(health, unit_types["health"]),
            shield=compute_percentage(units["shield"], unit_types["shield"]),
            target=target,
            line_type=is_healing.astype(int),
            details={
                "Health": np.ceil(health).astype(int),
                "Shield": shield.astype(int),
                "Energy": energy.astype(int),
            },
        )


def _format_type_name(name: str) -> str:
    return name.replace("_", " ").capitalize()
