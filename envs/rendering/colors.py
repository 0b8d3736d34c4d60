"""Assigns colors to the players or teams of a replay."""

from collections.abc import Sequence
from colorsys import hls_to_rgb
from typing import NamedTuple

from warband.envs.rendering.scene import NO_VALUE

COLORS = ("#4da3ff", "#ff5d5d", "#ffd23f", "#c77dff", "#3ddc97", "#ff9f45", "#ff8fcf", "#5ee6f0")
# Further colors are generated. Hues that are a golden angle apart stay distinct at any count.
HUE_STEP = 0.381966
LIGHTNESSES = (0.85, 0.4, 0.62)
SATURATION = 0.9


class ColorScheme(NamedTuple):
    """The colors of a scene's sprites, by player or by team."""

    name: str
    legend: list[tuple[str, str]]  # the name and color of each owner
    owner_indices: list[int]  # for each slot, an index into `legend`, or NO_VALUE


def create_color_scheme(name: str, slot_owners: Sequence[str | None]) -> ColorScheme:
    """Return a scheme with one color for each distinct owner in `slot_owners`."""
    owners = dict.fromkeys(owner for owner in slot_owners if owner)
    indices = {owner: index for index, owner in enumerate(owners)}
    legend = [(owner, _get_color(index)) for owner, index in indices.items()]
    return ColorScheme(
        name, legend, [indices[owner] if owner else NO_VALUE for owner in slot_owners]
    )


def _get_color(index: int) -> str:
    if index < len(COLORS):
        return COLORS[index]
    channels = hls_to_rgb(index * HUE_STEP % 1, LIGHTNESSES[index % len(LIGHTNESSES)], SATURATION)
    return "#" + bytes(round(255 * channel) for channel in channels).hex()
