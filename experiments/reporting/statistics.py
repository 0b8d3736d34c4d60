"""Interquartile means and their bootstrap intervals (Agarwal et al., 2021)."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

RESAMPLE_COUNT = 2000
MAX_CURVE_POINTS = 100


class Estimate(NamedTuple):
    """An IQM and its interval, as scalars or arrays. For a single run the bounds are NaN."""

    iqm: Any
    low: Any
    high: Any


class Curve(NamedTuple):
    """An estimate at each `x`."""

    x: np.ndarray
    run_counts: np.ndarray  # the number of runs that cover each x
    estimate: Estimate


def compute_iqm(values: np.ndarray) -> np.ndarray:
    """Return the mean along the last axis, without the lowest and the highest quarter."""
    count = values.shape[-1]
    return np.asarray(np.sort(values)[..., count // 4 : count - count // 4].mean(axis=-1))


def bootstrap_iqm(values: np.ndarray) -> Estimate:
    """Return the IQM of `values`, `[..., runs]`, with a 95% percentile bootstrap interval.

    The result is deterministic, and does not depend on the order of the runs.
    """
    run_count = values.shape[-1]
    if run_count == 1:
        return Estimate(values[..., 0], *np.full((2, *values.shape[:-1]), np.nan))
    indices = np.random.default_rng(0).integers(run_count, size=(RESAMPLE_COUNT, run_count))
    resampled = np.apply_along_axis(lambda runs: compute_iqm(np.sort(runs)[indices]), -1, values)
    return Estimate(compute_iqm(values), *np.percentile(resampled, [2.5, 97.5], axis=-1))


def compute_curve(runs: Sequence[tuple[np.ndarray, np.ndarray]], max_x: float = np.inf) -> Curve:
    """Aggregate `runs` on a common grid. A run counts only within its own range of x.

    Args:
        runs: The increasing x and the y of each run.
        max_x: Where the curve ends at the latest.
    """
    grid = np.unique(np.concatenate([x for x, _ in runs]))
    grid = grid[grid <= max_x]
    if len(grid) > MAX_CURVE_POINTS:
        grid = np.linspace(grid[0], grid[-1], MAX_CURVE_POINTS)
    values = np.stack([_resample_to_grid(x, y, grid) for x, y in runs], axis=1)  # [points, runs]
    is_covered = np.isfinite(values)
    point_mask = is_covered.any(axis=1)
    estimates = np.full((3, len(grid)), np.nan)
    # The points that the same runs cover are estimated together.
    for run_mask in np.unique(is_covered[point_mask], axis=0):
        matching = (is_covered == run_mask).all(axis=1)
        estimates[:, matching] = bootstrap_iqm(values[matching][:, run_mask])
    run_counts = is_covered.sum(axis=1)
    return Curve(grid[point_mask], run_counts[point_mask], Estimate(*estimates[:, point_mask]))


def _resample_to_grid(x: np.ndarray, y: np.ndarray, grid: np.ndarray) -> np.ndarray:
    """Average the samples nearest each grid point, and interpolate. NaN outside the range of x."""
    upper_edges = np.append((grid[1:] + grid[:-1]) / 2, grid[-1])
    bins = np.searchsorted(upper_edges, x)
    counts = np.bincount(bins)
    mean_x, mean_y = (np.bincount(bins, axis)[counts > 0] / counts[counts > 0] for axis in (x, y))
    indices = np.arange(len(grid))
    is_in_range = (bins[0] <= indices) & (indices <= bins[-1])
    return np.where(is_in_range, np.interp(grid, mean_x, mean_y), np.nan)
