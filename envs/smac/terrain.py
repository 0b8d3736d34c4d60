"""Terrain arrays: passable cells, map bounds, heights and precomputed shortest paths."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from warband.envs.jit import jit_cached, jit_inline
from warband.envs.smac.scenarios import BORDER, CLIFF, GROUND, HIGH_GROUND, RAMP, WALKABLE

NO_WAYPOINT = -1
CLEARANCE = 0.4  # a direct path keeps about a marine's radius from walls
# In the game's height map, a cliff level is 2 units of 8/255 each, and 127/255 is height 0.
HEIGHTS = {GROUND: 8, CLIFF: 9, RAMP: 9, HIGH_GROUND: 10}
# Adding this keeps LLVM from emitting masked stores, which are several times slower on AMD CPUs.
ZERO = np.float32(0)


class Terrain(NamedTuple):
    """The arrays of one terrain. The layer axis is `Layer.GROUND`, then `Layer.CLIFFS`."""

    passable: np.ndarray  # [layers, x, y]
    is_near_wall: np.ndarray  # [layers, x, y]: a wall within `bounds` touches this cell
    waypoints: np.ndarray  # [layers, start cell, goal cell]: the next cell, or NO_WAYPOINT
    bounds: np.ndarray  # [layers and the air, 4]: the west, south, east and north edges
    height: np.ndarray  # [x, y]


@lru_cache(maxsize=16)
def build_terrain(rows: tuple[str, ...]) -> Terrain:
    """Return the arrays for the terrain symbols in `rows`, ordered from south to north."""
    cells = np.array([list(row) for row in rows]).T
    playable = np.pad(np.ones(np.subtract(cells.shape, 2 * BORDER), bool), BORDER)
    ground = np.isin(cells, WALKABLE) & playable
    passable = np.stack([ground, ground | (cells == CLIFF) & playable])
    bounds = np.array([_compute_bounds(layer) for layer in (*passable, playable)])
    walls = np.zeros_like(passable)
    for layer, (west, south, east, north) in enumerate(bounds[:2]):
        walls[layer, west:east, south:north] = ~passable[layer, west:east, south:north]
    shifts = [(x, y) for x in (-1, 0, 1) for y in (-1, 0, 1)]
    is_near_wall = np.any([np.roll(walls, shift, axis=(1, 2)) for shift in shifts], axis=0)
    waypoints = np.zeros((2, 0, 0), np.int16)  # terrain without walls needs none
    if walls.any():
        ground_waypoints = _compute_waypoints(ground)
        has_cliffs = (cells == CLIFF).any()
        cliff_waypoints = _compute_waypoints(passable[1]) if has_cliffs else ground_waypoints
        waypoints = np.stack([ground_waypoints, cliff_waypoints])
    height = np.vectorize(lambda cell: (127 + 8 * HEIGHTS.get(cell, 0)) / 255)(cells)
    return Terrain(passable, is_near_wall, waypoints, bounds.astype(float), height)


def _compute_bounds(passable: np.ndarray) -> tuple[int, int, int, int]:
    x, y = np.nonzero(passable)
    return x.min(), y.min(), x.max() + 1, y.max() + 1


def _compute_waypoints(passable: np.ndarray) -> np.ndarray:
    """Return the `[start cell, goal cell]` table. Shortest paths turn only at wall corners."""
    cells = np.flatnonzero(passable)
    corners = np.flatnonzero(_find_corners(passable)[passable])
    centers = np.argwhere(np.ones_like(passable)) + 0.5
    direct = np.zeros((len(cells), len(cells)), np.float32)
    _compute_direct_distances(passable, centers[cells], direct)

    between_corners = direct[np.ix_(corners, corners)]
    _run_floyd_warshall(between_corners, np.empty(len(corners), np.float32))
    between_corners = np.minimum(between_corners, between_corners.T)
    to_corners = np.full((len(cells), len(corners)), np.inf, np.float32)
    _compute_corner_distances(direct.take(corners, axis=1), between_corners, to_corners)
    selected = np.full(direct.shape, NO_WAYPOINT, np.float32)
    _select_waypoints(direct, to_corners.T.copy(), corners, cells, direct[0].copy(), selected)

    # The path to a point in a wall is the path to the nearest passable cell.
    nearest = np.cumsum(passable) - 1
    passable_centers = centers[cells]
    for wall in np.flatnonzero(~passable):
        nearest[wall] = ((passable_centers - centers[wall]) ** 2).sum(axis=1).argmin()
    waypoints = np.full((passable.size, passable.size), NO_WAYPOINT, np.int16)
    waypoints[cells] = selected.astype(np.int16).take(nearest, axis=1)
    return waypoints


def _find_corners(passable: np.ndarray) -> np.ndarray:
    """Return a mask of the cells that touch a wall only diagonally."""

    def shift_mask(x: int, y: int) -> np.ndarray:
        return np.roll(passable, (x, y), axis=(0, 1))

    diagonals = [(x, y) for x in (-1, 1) for y in (-1, 1)]
    masks = [~shift_mask(x, y) & shift_mask(x, 0) & shift_mask(0, y) for x, y in diagonals]
    return np.asarray(np.any(masks, axis=0))


@jit_cached
def _compute_direct_distances(
    passable: np.ndarray, points: np.ndarray, lengths: np.ndarray
) -> None:
    """Fill `lengths` with the distances between `points`, or infinity where a wall blocks."""
    for start in range(len(points)):
        start_x, start_y = points[start, 0], points[start, 1]
        for end in range(start):
            dx, dy = points[end, 0] - start_x, points[end, 1] - start_y
            length = np.hypot(dx, dy)
            probe_count = int(2 * length) + 1
            for probe in range(1, probe_count):
                x, y = start_x + dx * probe / probe_count, start_y + dy * probe / probe_count
                if not _has_clearance(passable, x, y):
                    length = np.inf
                    break
            lengths[start, end] = lengths[end, start] = length


@jit_cached
def _run_floyd_warshall(lengths: np.ndarray, via_lengths: np.ndarray) -> None:
    """Convert symmetric `[corners, corners]` edge lengths into path lengths, in place.

    Only the lower triangle is updated. `via_lengths` is `[corners]` scratch space.
    """
    for via in range(len(lengths)):
        for corner in range(len(lengths)):
            via_lengths[corner] = lengths[max(via, corner), min(via, corner)]
        for start in range(len(lengths)):
            _relax_paths(lengths[start, :start], via_lengths[start], via_lengths)


@jit_cached
def _compute_corner_distances(
    direct: np.ndarray, between_corners: np.ndarray, lengths: np.ndarray
) -> None:
    """Fill `[cells, corners]` path `lengths`, from `[cells, corners]` `direct` distances."""
    for start in range(len(direct)):
        for via in range(len(between_corners)):
            _relax_paths(lengths[start], direct[start, via], between_corners[via])


@jit_inline
def _relax_paths(lengths: np.ndarray, to_via: float, from_via: np.ndarray) -> None:
    """Shorten `lengths` by the paths through one corner, unless `to_via` is infinite."""
    if to_via < np.inf:
        for end in range(len(lengths)):
            lengths[end] = min(lengths[end], to_via + from_via[end]) + ZERO


@jit_cached
def _select_waypoints(
    direct: np.ndarray,
    from_corners: np.ndarray,
    corners: np.ndarray,
    cells: np.ndarray,
    min_lengths: np.ndarray,
    selected: np.ndarray,
) -> None:
    """Fill `[cells, cells]` `selected` with the first corner of each blocked path.

    Only the corners visible from a cell are candidates. `min_lengths` is `[cells]` scratch space.
    """
    for start in range(len(cells)):
        waypoints = selected[start]
        for end in range(len(cells)):
            min_lengths[end] = np.inf if direct[start, end] == np.inf else 0
        for index in range(len(corners)):
            to_via = direct[start, corners[index]]
            from_via = from_corners[index]
            if corners[index] != start and to_via < np.inf:
                corner_cell = np.float32(cells[corners[index]])
                for end in range(len(cells)):
                    length = to_via + from_via[end]
                    min_length = min_lengths[end]
                    waypoint = waypoints[end]
                    min_lengths[end] = min(min_length, length) + ZERO
                    waypoints[end] = (corner_cell if length < min_length else waypoint) + ZERO


@jit_inline
def _has_clearance(passable: np.ndarray, x: float, y: float) -> bool:
    west, east = int(x - CLEARANCE), int(x + CLEARANCE)
    south, north = int(y - CLEARANCE), int(y + CLEARANCE)
    return bool(
        passable[west, south]
        & passable[west, north]
        & passable[east, south]
        & passable[east, north]
    )
