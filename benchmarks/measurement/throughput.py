"""Times the updates of an RLlib algorithm."""

import time


def create_warband_step(algorithm):
    """Return a `train_step` for `measure_throughput`."""
    gradient_steps = 0

    def train_step():
        nonlocal gradient_steps
        result = algorithm.train()
        gradient_steps += sum(losses["gradient_steps"] for losses in result["learners"].values())
        return result["agent_steps"], gradient_steps

    return train_step


def measure_throughput(algorithm, train_step, seconds):
    """Train for `seconds` after one warm-up update, then stop `algorithm`.

    Args:
        train_step: Runs one update, and returns the total agent steps and gradient steps so far.
    """
    first_counts = train_step()
    update_count = 0
    start = time.perf_counter()
    while time.perf_counter() - start < seconds:
        last_counts = train_step()
        update_count += 1
    elapsed = time.perf_counter() - start
    algorithm.stop()
    agent_steps = last_counts[0] - first_counts[0]
    return {
        "agent_steps_per_second": agent_steps / elapsed,
        "agent_steps_per_batch": agent_steps / update_count,
        "gradient_steps_per_batch": (last_counts[1] - first_counts[1]) / update_count,
    }
