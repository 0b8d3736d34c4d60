"""Measures each phase's cost and the bytes that move, and projects them to larger clusters."""

import pickle
from statistics import median
from time import process_time

from harness import TrainingHarness
from measurement.tables import print_table

from warband.distributed import WarbandConfig
from warband.tune_configs import load_settings

WORLDS_PER_SHARD = {
    "smac-5m6m": 512,
    "fcmnet-5m6m-fast": 256,
    "nmmo-fast": 1,
}  # the worlds of one shard
CLUSTER_SIZES = [(16, 1), (128, 1), (128, 8), (1024, 1), (1024, 8)]  # cores and GPUs
LINK_BYTES = 25e9 / 8  # assumed: each learner takes in 25 Gbit/s


def measure_costs(preset, worlds):
    """Return seconds and bytes per world step on one core, and the driver's bytes per update."""
    harness = TrainingHarness(
        base=load_settings(preset, [f"env.worlds={worlds}"]).model_dump(mode="json")
    )
    reports = [harness.update() for _ in range(9)]
    steps, report = reports[0]["env_steps"], reports[-1]
    seconds = {p: median(r["seconds"][p] for r in reports) / steps for p in report["seconds"]}
    weights = len(pickle.dumps(report.pop("weights")))
    sizes = {"bytes": len(pickle.dumps(harness.sample())) / steps, "steps": steps}
    return seconds | sizes | {"driver": weights + len(pickle.dumps(report))}


def measure_driver_seconds(shards, updates=200):
    """Return the driver's CPU seconds per update of tiny rollouts, Ray's threads included."""
    overrides = {"shards.count": shards, "env.worlds": 9, "rollout_length": 1, "minibatches": 1}
    algorithm = WarbandConfig.from_preset("smac-5m6m").set(overrides).build_algo()
    algorithm.train()
    start = process_time()
    for _ in range(updates):
        algorithm.train()
    seconds = (process_time() - start) / updates
    algorithm.stop()
    return seconds


def project_limits(preset, cost, seconds_per_shard):
    for cores, gpus in CLUSTER_SIZES:
        limits = {
            "shards": (cores - gpus) / (cost["environment"] + cost["inference"]),
            "network": gpus * LINK_BYTES / cost["bytes"],
            "driver": cost["steps"] / seconds_per_shard,
        }
        cells = [f"{float(f'{limit:.2g}'):,.0f}" for limit in limits.values()]
        yield [f"`{preset}`", f"{cores:,}", gpus, *cells]


def benchmark_scaling():
    """Measure the cost of a world step and the driver's traffic, and project them to clusters."""
    measured = {
        preset: measure_costs(preset, worlds) for preset, worlds in WORLDS_PER_SHARD.items()
    }
    phases = ("environment", "inference", "learning")
    rows = [
        [
            f"`{n}`",
            WORLDS_PER_SHARD[n],
            *(f"{1e6 * c[p]:,.1f}" for p in phases),
            f"{c['bytes']:,.0f}",
        ]
        for n, c in measured.items()
    ]
    print_table(
        ["Preset", "Worlds", "Environment, µs", "Inference, µs", "CPU learner, µs", "Bytes"], rows
    )

    sizes = {worlds: measure_costs("smac-5m6m", worlds) for worlds in (64, 512, 4096)}
    rows = [
        [f"{n:,}", f"{c['bytes'] * c['steps'] / 1e6:,.1f}", f"{c['driver'] / 1e3:,.1f}"]
        for n, c in sizes.items()
    ]
    print_table(["Worlds", "Batch, MB", "Through the driver, kB"], rows)

    one_shard_seconds, nine_shard_seconds = measure_driver_seconds(1), measure_driver_seconds(9)
    seconds_per_shard = (nine_shard_seconds - one_shard_seconds) / 8
    header = ["Driver's CPU an update, 1 shard", "9 shards", "Each further shard"]
    print_table(
        header,
        [
            [
                f"{1e3 * seconds:.2f} ms"
                for seconds in (one_shard_seconds, nine_shard_seconds, seconds_per_shard)
            ]
        ],
    )

    rows = [
        row
        for name, cost in measured.items()
        for row in project_limits(name, cost, seconds_per_shard)
    ]
    print_table(["Preset", "Cores", "GPUs", "Shards", "Network", "Driver"], rows)
