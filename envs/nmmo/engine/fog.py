"""The death fog, which advances from the edge of the map towards the centre."""

import numpy as np

from warband.envs.jit import jit_noinline
from warband.envs.nmmo.engine.records import Record, World
from warband.envs.nmmo.game import BORDER
from warband.envs.nmmo.options import NmmoOptions


def build_fog_damage_table(options: NmmoOptions) -> np.ndarray:
    """Return `[ticks, rings]` damage, or an empty array if there is no fog.

    A tile's ring is its distance from the outer edge of the map, void border included.
    """
    if options.fog_onset is None:
        return np.zeros((0, 0), np.int16)
    # nmmo accumulates the strength in float16, where a small `fog_speed` eventually rounds to 0.
    strength = (BORDER - np.arange(options.map_spec.side // 2)).astype(np.float16)
    damage_table = np.zeros((options.episode_ticks, len(strength)), np.int16)
    for tick in range(options.fog_onset, options.episode_ticks):
        if tick > 0:
            strength += np.float16(options.fog_speed)
        damage_table[tick] = strength.round().clip(min=0)
    return damage_table


@jit_noinline
def get_fog_damage(world: World, damage_table: np.ndarray, player: Record) -> int:
    """Return the damage to `player` on this tick, which is 0 in the safe area."""
    side = world.rules.side
    if not len(damage_table):
        return 0
    if max(abs(player.row - side // 2), abs(player.col - side // 2)) <= world.rules.fog_safe:
        return 0
    ring = min(player.row, player.col, side - 1 - max(player.row, player.col))
    return int(damage_table[world.state.tick, ring])
