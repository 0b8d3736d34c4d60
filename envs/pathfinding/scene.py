"""Replay scenes of agents and goals, on a checkerboard that is lighter where goals can be."""

from math import sqrt

import numpy as np

from warband.envs.pathfinding.rules import SQUARED_GOAL_RADIUS
from warband.envs.rendering.scene import (
    PaletteEntry,
    Scene,
    SceneExtractor,
    SceneSpec,
    SpriteSlot,
    SpriteType,
)

TILES_PER_UNIT = 5
HALF_WIDTH = 10  # in tiles
TILE_PALETTE = [PaletteEntry("", color) for color in ("#1c222b", "#202731", "#313a46", "#39424e")]
SPRITE_TYPES = (SpriteType("Agent"), SpriteType("Goal", shape="ring"))


class PathfindingSceneExtractor(SceneExtractor):
    """The slots hold the agents, and then their goals in the same order.

    Args:
        agents: A view of one world's agent records, which is read on each `get_scene`.
        group: The name of the agents' group.
    """

    def __init__(self, agents: np.ndarray, group: str):
        self._agents = agents
        agent_count = len(agents)
        self.scene_spec = SceneSpec(
            rows=2 * HALF_WIDTH,
            cols=2 * HALF_WIDTH,
            tile_palette=TILE_PALETTE,
            sprite_types=SPRITE_TYPES,
            line_palette=[PaletteEntry("", "")],
            slots=[
                SpriteSlot(f"{sprite_type.name} {index}", (group, index), team=f"Agent {index}")
                for sprite_type in SPRITE_TYPES
                for index in range(agent_count)
            ],
            steps_per_second=8,
        )
        rows, cols = np.mgrid[-HALF_WIDTH:HALF_WIDTH, -HALF_WIDTH:HALF_WIDTH]
        is_goal_area = np.maximum(abs(rows + 0.5), abs(cols + 0.5)) < TILES_PER_UNIT
        self._scene = scene = Scene.create_empty(self.scene_spec)
        scene.tiles[:] = (2 * is_goal_area + (rows + cols) % 2).ravel()
        scene.sprite_type[:] = np.repeat([0, 1], agent_count)
        scene.radius[:] = (
            np.repeat([0.5, 1], agent_count) * sqrt(SQUARED_GOAL_RADIUS) * TILES_PER_UNIT
        )
        scene.target[:agent_count] = np.arange(agent_count) + agent_count
        scene.line_type[:] = 0

    def get_scene(self) -> Scene:
        agents = self._agents
        self._scene.x[:] = HALF_WIDTH + TILES_PER_UNIT * np.append(agents["x"], agents["goal_x"])
        self._scene.y[:] = HALF_WIDTH - TILES_PER_UNIT * np.append(agents["y"], agents["goal_y"])
        return self._scene._replace(details={"Distance": np.tile(np.sqrt(agents["gap"]), 2)})
