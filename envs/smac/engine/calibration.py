"""Parameters that the game's data files do not specify. All maps and unit types share them.

`benchmarks/fit_smac.py` fits them to recorded games. Distances are measured edge to edge.
"""

from typing import NamedTuple

import numpy as np

from warband.envs.smac.engine.records import create_record_dtype


class CalibratedParameters(NamedTuple):
    """The fitted parameters of target selection and collision handling."""

    # Target selection of the built-in AI
    scan_loops: float = 6  # interval between target scans
    reaction_loops: float = 2  # a marching unit keeps its course this long after finding a target
    idle_scan_margin: float = 1  # added to the scan range of a unit that is not marching
    help_radius: float = 4  # idle units this close to a damaged unit target its attacker
    chase_sight_factor: float = 1.2  # a chase ends at this multiple of the sight range
    attacker_margin: float = 6.4  # an attacker has priority this far beyond the weapon range
    healer_margin: float = 1.17  # the same, for a healer
    blocked_loops: float = 20  # a melee unit that opponents block this long attacks any in range

    # Steering
    lookahead_loops: float = 1.4  # loops of movement that must be free of units of the same side
    steering_speed_factor: float = 0.87  # of a unit that deviates from its heading

    # Minimum distance to a unit of the same side before steering, as a fraction of their spacing
    moving_spacing_factor: float = 0.77
    idle_spacing_factor: float = 0.2

    # Fraction of an overlap that one separation step resolves
    push_from_ahead: float = 0.8
    push_from_behind: float = 0.05
    push_from_idle: float = 0.72
    push_when_idle: float = 0.6
    push_from_obstacle: float = 0.13  # from an opponent, or from a unit that is firing

    def to_record_array(self) -> np.ndarray:
        """Return the parameters as a record array of length 1, for compiled code."""
        return np.array([tuple(self)], create_record_dtype(floats=" ".join(self._fields)))
