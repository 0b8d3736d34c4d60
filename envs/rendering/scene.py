"""The description of a world that a replay draws: a static spec, and a scene for each step."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple, Self

import numpy as np

NO_VALUE = -1  # marks an absent entry in a scene's integer arrays


class PaletteEntry(NamedTuple):
    """The color of a type of tile or line. An entry with no name is omitted from the legend."""

    name: str
    color: str


class SpriteType(NamedTuple):
    """The appearance of a type of entity."""

    name: str
    symbol: str = ""  # one or two letters to draw on the sprite
    shape: Literal["disc", "diamond", "ring"] = "disc"
    color: str | None = None  # None uses the color of its player or team


class SpriteSlot(NamedTuple):
    """The static properties of the sprite at one index of a scene's arrays."""

    label: str
    agent: tuple[str, int] | None = None  # the group and index of the agent that it represents
    default_owner: str | None = None  # the legend's name for it if no player controls that agent
    team: str | None = None


class SceneSpec(NamedTuple):
    """The properties that all scenes of an episode share."""

    rows: int
    cols: int
    tile_palette: Sequence[PaletteEntry]
    sprite_types: Sequence[SpriteType]
    line_palette: Sequence[PaletteEntry]  # an empty color means the color of the line's sprite
    slots: Sequence[SpriteSlot]
    steps_per_second: int
    meters: Mapping[str, int] = {}  # the `Scene.details` to show as bars, with their maxima


class Scene(NamedTuple):
    """One step of a world. Every array except `tiles` is indexed by slot.

    Coordinates are in tiles, with x increasing rightwards and y downwards.
    """

    tiles: np.ndarray  # [rows * cols] indices into `SceneSpec.tile_palette`
    x: np.ndarray
    y: np.ndarray
    radius: np.ndarray
    sprite_type: np.ndarray  # an index into `SceneSpec.sprite_types`, or NO_VALUE if absent
    health: np.ndarray  # a percentage, or NO_VALUE. A sprite with 0 is drawn as dead.
    shield: np.ndarray  # a percentage, or NO_VALUE
    target: np.ndarray  # the slot to which a line is drawn, or NO_VALUE
    line_type: np.ndarray  # an index into `SceneSpec.line_palette`
    # The values that a click on the sprite shows, unless they are NO_VALUE or empty. A string
    # consists of lines of the form "NAME\tVALUE\n".
    details: dict[str, np.ndarray]

    @classmethod
    def create_empty(cls, scene_spec: SceneSpec) -> Self:
        """Return a scene in which every tile is of type 0 and every slot is empty."""
        tiles = np.zeros(scene_spec.rows * scene_spec.cols, int)
        slot_count = len(scene_spec.slots)
        float_arrays = np.zeros((3, slot_count))
        integer_arrays = np.full((5, slot_count), NO_VALUE)
        return cls._make([tiles, *float_arrays, *integer_arrays, {}])


class SceneExtractor(ABC):
    """Converts the state of a batch's first world into scenes."""

    scene_spec: SceneSpec

    @abstractmethod
    def get_scene(self) -> Scene:
        """Return the current scene. Its arrays may be overwritten by the next step."""


def compute_percentage(value: np.ndarray, maximum: np.ndarray) -> np.ndarray:
    """Return `value` as an integer percentage of `maximum`, or NO_VALUE where that is 0.

    It is rounded up, so that only a dead unit has a health of 0.
    """
    percentage = np.ceil(100 * value / maximum.clip(min=1e-9))
    return np.where(maximum > 0, percentage, NO_VALUE).astype(int)
