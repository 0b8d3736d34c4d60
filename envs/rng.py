"""The random number generator of compiled simulators: SplitMix64 (Steele et al., 2014).

Each world has its own generator, whose state is the `random_state` field of the world's record.
"""

from typing import Any

import numpy as np

from warband.envs.jit import jit_inline


def create_rng_states(seed: int, first_world: int, world_count: int) -> np.ndarray:
    """Return the initial `random_state` of `world_count` worlds, from index `first_world`."""
    return np.asarray(np.random.PCG64(seed).advance(first_world).random_raw(world_count))


@jit_inline
def sample_uniform(world: Any) -> float:
    """Advance the generator of the record `world`, and return a sample from [0, 1)."""
    world.random_state += np.uint64(0x9E3779B97F4A7C15)
    bits = world.random_state
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return float((bits ^ (bits >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53
