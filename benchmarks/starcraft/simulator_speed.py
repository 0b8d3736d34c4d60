"""The simulator's stepping speed on a map, measured as `smax_speed.py` measures SMAX's.

Both sample a random legal action for every agent, and return observations, state and masks.
"""

import json
import sys
import time

import numpy as np

from warband.envs import make

SECONDS = 4


def measure_world_steps_per_second(name, world_count):
    env = make(f"smac/{name}", worlds=world_count)
    rng = np.random.default_rng(0)

    def step_randomly(step):
        weights = rng.random(step.action_mask.shape, np.float32) + step.action_mask
        return env.step(weights.argmax(axis=2)[..., None])

    step = step_randomly(env.reset())
    step_count = 0
    start = time.perf_counter()
    while time.perf_counter() - start < SECONDS:
        step = step_randomly(step)
        step_count += 1
    return step_count * world_count / (time.perf_counter() - start)


if __name__ == "__main__":
    name, *sizes = sys.argv[1:]
    print(json.dumps({size: measure_world_steps_per_second(name, int(size)) for size in sizes}))
