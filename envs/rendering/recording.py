"""Recorded episodes: scenes if the environment has a scene extractor, and images otherwise."""

import io
from abc import ABC, abstractmethod
from base64 import b64encode
from collections.abc import Iterator, Mapping, Sequence
from math import ceil
from typing import Any, Protocol

import numpy as np
from PIL import Image

from warband.common.errors import ConfigError
from warband.envs.rendering.colors import create_color_scheme
from warband.envs.rendering.rasterizer import Rasterizer
from warband.envs.rendering.scene import NO_VALUE, Scene, SceneExtractor

VIEWPORT_MARGIN = 1.5  # tiles around the bounding box of all sprite positions
MIN_VIEWPORT_SIDE = 9  # tiles
INTERPOLATED_FPS = 16  # the frame rate up to which videos interpolate between scenes
MIN_IMAGE_SIDE = 400  # pixels; videos enlarge an image whose longer side is smaller

Owners = Mapping[tuple[str, int], str]  # the player's name, by group and agent index
SceneDelta = dict[str, tuple[np.ndarray, np.ndarray]]  # by array: changed indices, and new values


class RenderableEnv(Protocol):
    """The part of `BatchEnv` that a recording uses."""

    render_fps: float

    def render(self) -> np.ndarray | None: ...

    def create_scene_extractor(self) -> SceneExtractor | None: ...


class EpisodeRecording(ABC):
    """One episode of a batch's first world.

    Attributes:
        outcome: The episode's statistics. Empty if the recording stopped before its end.
        frames: The state at the reset and after each step.
        images_per_second: The frame rate of a video.
        images_per_step: The number of video images for each step.
    """

    title: str = ""
    outcome: Mapping[str, Any] = {}
    frames: list[Any]
    images_per_second: float
    images_per_step: int = 1

    @abstractmethod
    def capture_frame(self) -> None:
        """Append the environment's current state to `frames`."""

    @abstractmethod
    def render_images(self, indices: Sequence[int]) -> Iterator[Image.Image]:
        """Yield the video images at `indices`, which must be ascending and below `image_count`."""

    @abstractmethod
    def to_page_data(self) -> dict[str, Any]:
        """Return the JSON-compatible data that the replay page reads."""

    @property
    def image_count(self) -> int:
        """The number of images in a complete video."""
        return (len(self.frames) - 1) * self.images_per_step + 1


def create_recording(env: RenderableEnv, owners: Owners) -> EpisodeRecording:
    """Return an empty recording of `env`. `owners` determines the colors and the legend."""
    extractor = env.create_scene_extractor()
    return SceneRecording(extractor, owners) if extractor else ImageRecording(env)


class ImageRecording(EpisodeRecording):
    """Stores the result of `env.render()` at each step, as PNG."""

    frames: list[bytes]

    def __init__(self, env: RenderableEnv):
        self._env = env
        self.frames = []
        self.images_per_second = env.render_fps

    def capture_frame(self) -> None:
        pixels = self._env.render()
        if not (isinstance(pixels, np.ndarray) and pixels.ndim == 3):
            raise ConfigError(
                "the environment renders no images. Its render() must return an RGB array,"
                ' as with render_mode="rgb_array".'
            )
        buffer = io.BytesIO()
        Image.fromarray(pixels[..., :3].astype(np.uint8)).save(buffer, "png")
        self.frames.append(buffer.getvalue())

    def render_images(self, indices: Sequence[int]) -> Iterator[Image.Image]:
        width, height = Image.open(io.BytesIO(self.frames[0])).size
        scale = ceil(MIN_IMAGE_SIDE / max(width, height))
        for index in indices:
            image = Image.open(io.BytesIO(self.frames[index]))
            yield image.resize((scale * width, scale * height), Image.Resampling.NEAREST)

    def to_page_data(self) -> dict[str, Any]:
        return {
            "frames": [b64encode(frame).decode() for frame in self.frames],
            "steps_per_second": self.images_per_second,
        }


class SceneRecording(EpisodeRecording):
    """Stores each scene as its difference from the previous one."""

    frames: list[SceneDelta]

    def __init__(self, extractor: SceneExtractor, owners: Owners):
        self._extractor = extractor
        self.scene_spec = spec = extractor.scene_spec
        self.frames = []
        self.images_per_step = max(INTERPOLATED_FPS // spec.steps_per_second, 1)
        self.images_per_second = spec.steps_per_second * self.images_per_step
        players = [
            owners.get(slot.agent, slot.default_owner) if slot.agent else slot.default_owner
            for slot in spec.slots
        ]
        by_player = create_color_scheme("Player", players)
        by_team = create_color_scheme("Team", [slot.team for slot in spec.slots])
        useful_schemes = [scheme for scheme in (by_player, by_team) if len(scheme.legend) > 1]
        self.color_schemes = useful_schemes or [by_player]
        self._previous_arrays: dict[str, np.ndarray] = {}
        self._min_position = np.full(2, np.inf)
        self._max_position = np.full(2, -np.inf)

    def capture_frame(self) -> None:
        scene = self._extractor.get_scene()
        arrays = scene._asdict()
        details = arrays.pop("details")
        delta: SceneDelta = {}
        for name, values in (details | arrays).items():
            values = values.round(2) if values.dtype.kind == "f" else values.copy()
            indices = np.arange(len(values))
            if name in self._previous_arrays:
                indices = indices[values != self._previous_arrays[name]]
            if len(indices):
                delta[name] = indices, values[indices]
            self._previous_arrays[name] = values
        self.frames.append(delta)
        positions = np.stack([scene.x, scene.y], axis=1)[scene.sprite_type != NO_VALUE]
        self._min_position = np.vstack([self._min_position, positions]).min(axis=0)
        self._max_position = np.vstack([self._max_position, positions]).max(axis=0)

    def compute_viewport(self) -> list[float]:
        """Return the left, top, right and bottom of an area that covers every sprite's path."""
        low, high = self._min_position, self._max_position
        margin = np.maximum(VIEWPORT_MARGIN, (MIN_VIEWPORT_SIDE - (high - low)) / 2)
        map_size = (self.scene_spec.cols, self.scene_spec.rows)
        return list(np.clip([low - margin, high + margin], 0, map_size).ravel().tolist())

    def iterate_scenes(self) -> Iterator[Scene]:
        """Yield the complete scene of each frame."""
        arrays: dict[str, np.ndarray] = {}
        for delta in self.frames:
            for name, (indices, values) in delta.items():
                arrays[name] = arrays.get(name, values).copy()
                arrays[name][indices] = values
            details = {name: array for name, array in arrays.items() if name not in Scene._fields}
            yield Scene._make([*(arrays[name] for name in Scene._fields[:-1]), details])

    def render_images(self, indices: Sequence[int]) -> Iterator[Image.Image]:
        rasterizer = Rasterizer(
            self.scene_spec, self.color_schemes[0], self.compute_viewport(), self.title
        )
        scenes = self.iterate_scenes()
        previous = current = next(scenes)
        step = 0
        for index in indices:
            while step * self.images_per_step < index:
                previous, current = current, next(scenes)
                step += 1
            fraction = index / self.images_per_step - step + 1
            yield rasterizer.draw_image(previous, current, fraction, step)

    def to_page_data(self) -> dict[str, Any]:
        spec = self.scene_spec
        frames = [
            {name: [indices.tolist(), values.tolist()] for name, (indices, values) in delta.items()}
            for delta in self.frames
        ]
        sprite_types = [sprite_type._asdict() for sprite_type in spec.sprite_types]
        return {
            "frames": frames,
            "steps_per_second": spec.steps_per_second,
            "scene_spec": spec._asdict() | {"sprite_types": sprite_types},
            "detail_names": [name for name in self._previous_arrays if name not in Scene._fields],
            "color_schemes": [scheme._asdict() for scheme in self.color_schemes],
            "viewport": self.compute_viewport(),
        }
