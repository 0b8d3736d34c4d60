"""Counts a run's useful FLOPs, and measures this machine's peak rate."""

from time import perf_counter

import torch
from harness import TrainingHarness
from torch.utils.flop_counter import FlopCounterMode

from warband.policies.threads import use_torch_threads

MATRIX_SIZE = 1024
IN_PLACE_FLOPS = {torch.ops.aten.addmm_: lambda _, a, b, **unused: 2 * a[0] * a[1] * b[1]}


@use_torch_threads(1)
def measure_peak_flops():
    """Return one core's best FLOP/s in products of large float32 matrices."""
    a, b = torch.randn(2, MATRIX_SIZE, MATRIX_SIZE)
    times = []
    for _ in range(20):
        start = perf_counter()
        a @ b
        times.append(perf_counter() - start)
    return 2 * MATRIX_SIZE**3 / min(times)


def count_flops_per_step(settings):
    """Return a counter's name, and the FLOPs per count of sampling and of learning.

    Matrix products and convolutions count, except Muon's. The counter is `env_steps` for a network
    that also computes dead agents, and otherwise `agent_steps`.
    """
    overrides = {"env.worlds": min(settings.env.worlds, 8), "shards.count": 0, "learners.count": 0}
    harness = TrainingHarness(
        overrides | {"learners.threads": 1, "seed": 1, "optimizer": "adam"},
        settings.model_dump(mode="json"),
    )
    with FlopCounterMode(display=False, custom_mapping=IN_PLACE_FLOPS) as sampling:
        sample = harness.sample()
    with FlopCounterMode(display=False, custom_mapping=IN_PLACE_FLOPS) as learning:
        report = harness.update(sample)
    unit = "env_steps" if harness.policy.network.computes_dead_agents else "agent_steps"
    return unit, *(part.get_total_flops() / report[unit] for part in (sampling, learning))
