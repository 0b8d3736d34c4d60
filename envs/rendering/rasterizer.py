"""Draws scenes as images for videos. The replay page's scenes.js draws the same shapes."""

from collections.abc import Sequence
from math import ceil

import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageFont

from warband.envs.rendering.colors import ColorScheme
from warband.envs.rendering.scene import NO_VALUE, Scene, SceneSpec

# In pixels of the final image.
MAP_SIDE = 640  # the longer side of the viewport
MIN_IMAGE_WIDTH = 480
LINE_HEIGHT = 22
MIN_RADIUS = 3.5
MIN_DETAILED_RADIUS = 7  # a smaller sprite has no symbol and no bars

SUPERSAMPLING = 2  # the map is drawn this much larger and then reduced, for antialiasing
MAX_INTERPOLATED_DISTANCE = 4  # tiles; a sprite that moves further in one step has respawned
MAX_LEGEND_ENTRIES = 12  # a longer legend is omitted

BACKGROUND_COLOR = "#12161c"
TEXT_COLOR = "#e6ebf2"
HEALTH_COLOR = "#6fe06f"
SHIELD_COLOR = "#7fd8ff"


class Rasterizer:
    """Draws the scenes of one episode.

    Args:
        viewport: The left, top, right and bottom of the area to draw, in tiles.
    """

    def __init__(
        self,
        scene_spec: SceneSpec,
        color_scheme: ColorScheme,
        viewport: Sequence[float],
        title: str,
    ):
        self._spec = scene_spec
        self._color_scheme = color_scheme
        self._viewport = viewport
        left, top, right, bottom = viewport
        self._scale = SUPERSAMPLING * MAP_SIDE / max(right - left, bottom - top)  # pixels per tile
        self._map_size = round((right - left) * self._scale), round((bottom - top) * self._scale)
        self._tile_colors = np.array(
            [ImageColor.getrgb(entry.color) for entry in scene_spec.tile_palette], np.uint8
        )
        self._text_font = ImageFont.load_default(13)
        self._symbol_font = ImageFont.load_default(max(0.42 * self._scale, 1))
        self._background = self._draw_background(title)

    def draw_image(
        self, previous: Scene, current: Scene, fraction: float, step: int
    ) -> Image.Image:
        """Return the image at `fraction` of the interval between two scenes, labeled `step`."""
        map_image = self._draw_map(previous, current, fraction).reduce(SUPERSAMPLING)
        image = self._background.copy()
        image.paste(map_image, ((image.width - map_image.width) // 2, LINE_HEIGHT + 4))
        top_right = (image.width - 8, 6)
        draw = ImageDraw.Draw(image)
        draw.text(top_right, f"step {step}", TEXT_COLOR, self._text_font, anchor="ra")
        return image

    def _draw_map(self, previous: Scene, current: Scene, fraction: float) -> Image.Image:
        left, top, right, bottom = self._viewport
        tiles = Image.fromarray(self._tile_colors[current.tiles.reshape(self._spec.rows, -1)])
        image = tiles.resize(self._map_size, Image.Resampling.NEAREST, (left, top, right, bottom))
        draw = ImageDraw.Draw(image)

        start = np.stack([previous.x, previous.y], axis=1)
        end = np.stack([current.x, current.y], axis=1)
        is_near = np.abs(end - start).max(axis=1) <= MAX_INTERPOLATED_DISTANCE
        is_interpolated = (previous.sprite_type != NO_VALUE) & is_near
        positions = np.where(is_interpolated[:, None], start + fraction * (end - start), end)
        points = ((positions - (left, top)) * self._scale).tolist()

        slots = np.flatnonzero(current.sprite_type != NO_VALUE)
        for slot in slots[current.target[slots] != NO_VALUE]:
            line_color = self._spec.line_palette[current.line_type[slot]].color
            color = line_color or self._get_sprite_color(current, slot)
            draw.line([*points[slot], *points[current.target[slot]]], color, 3 * SUPERSAMPLING // 2)
        # Health changes halfway between two scenes.
        nearest = current if fraction > 0.5 else previous._replace(sprite_type=current.sprite_type)
        dead_first = np.argsort(current.health[slots] != 0, kind="stable")
        for slot in slots[dead_first]:
            self._draw_sprite(
                draw, nearest if is_interpolated[slot] else current, slot, *points[slot]
            )
        return image

    def _get_sprite_color(self, scene: Scene, slot: int) -> str:
        scheme = self._color_scheme
        type_color = self._spec.sprite_types[scene.sprite_type[slot]].color
        return type_color or scheme.legend[scheme.owner_indices[slot]][1]

    def _draw_sprite(
        self, draw: ImageDraw.ImageDraw, scene: Scene, slot: int, x: float, y: float
    ) -> None:
        sprite_type = self._spec.sprite_types[scene.sprite_type[slot]]
        color = self._get_sprite_color(scene, slot)
        radius = max(scene.radius[slot] * self._scale, SUPERSAMPLING * MIN_RADIUS)
        left, top, right, bottom = x - radius, y - radius, x + radius, y + radius
        if scene.health[slot] == 0:  # a cross
            half = radius / 2
            for offset in (-half, half):
                draw.line([x - offset, y - half, x + offset, y + half], color, 2 * SUPERSAMPLING)
            return
        if sprite_type.shape == "diamond":
            draw.polygon([x, top, right, y, x, bottom, left, y], color, BACKGROUND_COLOR)
        elif sprite_type.shape == "ring":
            draw.circle((x, y), radius, None, color, 2 * SUPERSAMPLING)
        else:
            draw.circle((x, y), radius, color, BACKGROUND_COLOR, SUPERSAMPLING)
        if radius < SUPERSAMPLING * MIN_DETAILED_RADIUS:
            return
        draw.text((x, y), sprite_type.symbol, BACKGROUND_COLOR, self._symbol_font, anchor="mm")
        bars = [(scene.health[slot], HEALTH_COLOR), (scene.shield[slot], SHIELD_COLOR)]
        for row, (percentage, bar_color) in enumerate(bars):
            if percentage != NO_VALUE:
                bar_y = top - SUPERSAMPLING * (4 + 4 * row)
                filled_x = left + radius * percentage / 50
                draw.line([left, bar_y, right, bar_y], BACKGROUND_COLOR, 3 * SUPERSAMPLING)
                draw.line([left, bar_y, filled_x, bar_y], bar_color, 3 * SUPERSAMPLING)

    def _draw_background(self, title: str) -> Image.Image:
        """Return an image with the title above the map's area, and the legend below it."""
        map_width, map_height = self._map_size
        width = max(ceil(map_width / SUPERSAMPLING), MIN_IMAGE_WIDTH)
        legend = self._color_scheme.legend
        x, y = 8.0, map_height // SUPERSAMPLING + LINE_HEIGHT + 9
        entries = []
        for owner, color in legend if len(legend) <= MAX_LEGEND_ENTRIES else ():
            label = _to_single_line(owner, max_length=40)
            entry_width = self._text_font.getlength(label) + 30
            if x + entry_width > width:
                x, y = 8, y + LINE_HEIGHT
            entries.append((x, y, label, color))
            x += entry_width

        image = Image.new("RGB", (width, y + LINE_HEIGHT), BACKGROUND_COLOR)
        draw = ImageDraw.Draw(image)
        draw.text((8, 6), _to_single_line(title, max_length=60), TEXT_COLOR, self._text_font)
        for x, y, label, color in entries:
            draw.circle((x + 5, y + 8), 5, color)
            draw.text((x + 15, y), label, TEXT_COLOR, self._text_font)
        return image


def _to_single_line(text: str, max_length: int) -> str:
    return " ".join(text.split())[:max_length]
