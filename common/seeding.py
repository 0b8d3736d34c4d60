"""Random streams derived from a run's seed. They have no state for a checkpoint to save."""

from enum import IntEnum
from math import prod

import numpy as np


class SeedStream(IntEnum):
    """The independent uses of a run's seed. Changing a value changes every seeded run."""

    ACTIONS = 1
    MINIBATCHES = 2
    EVALUATION_IN_TRAINING = 3
    EVALUATION = 4
    RATING = 5
    RESTARTED_WORLDS = 6
    OPPONENTS = 7


def derive_seed(seed: int, stream: SeedStream, *counters: int) -> int:
    """Return a seed for `stream` and `counters`. It has 31 bits, which any environment accepts."""
    sequence = np.random.SeedSequence(seed, spawn_key=(stream, *counters))
    return int(sequence.generate_state(1)[0] >> 1)


def draw_action_noise(
    seed: int, counters: tuple[int, ...], world_indices: range, shape: tuple[int, int, int]
) -> np.ndarray:
    """Return `[steps, worlds, agents, size]` uniform numbers in (0, 1).

    Args:
        seed: The run's seed.
        counters: Select an independent stream.
        world_indices: Global indices. A world's noise does not depend on the others in its shard.
        shape: `(steps, agents, size)`.
    """
    sequence = np.random.SeedSequence(seed, spawn_key=(SeedStream.ACTIONS, *counters))
    bit_generator = np.random.PCG64(sequence)
    bit_generator.advance(world_indices.start * prod(shape))
    noise = np.random.Generator(bit_generator).random((len(world_indices), *shape))
    return noise.astype(np.float32).clip(2.0**-23, 1 - 2.0**-23).swapaxes(0, 1)
