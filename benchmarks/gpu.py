"""Everything that needs a GPU: its tests, training speed, and FCMNet's published run.

Usage: gpu.py [PART ...]. It uses all the machine's CPUs.
"""

import csv
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from time import perf_counter

import numpy as np
import ray
import torch
from matplotlib.figure import Figure
from measurement import DOCS, REPOSITORY
from measurement.commands import read_json_lines, run_training
from measurement.tables import print_table

from warband.distributed import WarbandConfig

DEVICE, SECONDS, SMOOTHING = "learners.device=gpu", 4, 10
AUTHORS_CURVE = REPOSITORY.parent / "shared" / "fcmnet" / "5m_vs_6m.csv"
FCMNET = ["fcmnet-5m6m", "lag=1", f"shards.count={min(16, len(os.sched_getaffinity(0)))}"]
LARGE, NMMO = ["smac-5m6m", "env.worlds=8192"], ["nmmo-fast", "env.worlds=120"]
NO_GRAPHS = "learners.cuda_graphs=false"
TF32 = "(TF32)"  # not a setting: it shows what products at lower precision would gain
RUNS = [  # consecutive runs reuse their actors where possible
    *([*run, *extra] for run in (LARGE, NMMO) for extra in ([], [NO_GRAPHS], [TF32])),
    ["smac-5m6m"],
    ["fcmnet-5m6m-fast"],
    ["fcmnet-5m6m-fast", NO_GRAPHS],
    FCMNET,
]


def run_gpu_tests():
    command = [sys.executable, "-m", "pytest", "-q", "-k", "gpu", "-n", "logical", "--dist=load"]
    files = [
        "tests/policies/algorithms/test_ppo_trainer.py",
        "tests/distributed/test_gpu_placement.py",
        "--maxprocesses=8",
    ]
    subprocess.run(command + files, cwd=REPOSITORY, check=True, timeout=150)


class RunTimer:
    """Times runs, and reuses the actors from one run to the next where possible."""

    algorithm = None

    def start(self, run):
        config = WarbandConfig.from_preset(
            *(argument for argument in run if argument != TF32), DEVICE
        )
        if self.algorithm:
            self.algorithm.reset_config(config)
        else:
            self.algorithm = config.build_algo()
        precision = "high" if TF32 in run else "highest"
        self.algorithm.learner_group.foreach_learner(
            lambda _: torch.set_float32_matmul_precision(precision)
        )

    def measure(self, run):
        """Return a table row for `run`, timed after three warm-up updates."""
        self.start(run)
        rows = [self.algorithm.train() for _ in range(3)][-1:]
        start = perf_counter()
        while (elapsed := perf_counter() - start) < SECONDS:
            rows.append(self.algorithm.train())
        counts = [(rows[-1][key] - rows[0][key]) / elapsed for key in ("env_steps", "agent_steps")]
        costs = [
            1e3 * np.mean([sum(row["seconds"][phase] for phase in phases) for row in rows[1:]])
            for phases in (["environment", "inference"], ["learning"])
        ]
        values = [self.algorithm.placement.shards, *counts, *costs]
        return [f"`{' '.join(run)}`", *(f"{value:,.0f}" for value in values)]


def benchmark_speeds():
    timer = RunTimer()
    header = ["Run", "Shards", "World steps/s", "Agent steps/s", "Sampling, ms", "Update, ms"]
    print_table(header, map(timer.measure, RUNS))
    timer.algorithm.stop()
    ray.shutdown()


def benchmark_fcmnet(seconds=300):
    """Train for 10M steps or 5 minutes, and plot `docs/fcmnet-curve.svg`."""
    with tempfile.TemporaryDirectory() as directory:
        run = run_training(FCMNET[0], [*FCMNET[1:], DEVICE, f"stop.seconds={seconds}"], directory)
        rows = read_json_lines(Path(directory, "metrics.jsonl"))
    evaluations = [(r["env_steps"], r["evaluation"]["win_rate"]) for r in rows if "evaluation" in r]
    curves = {f"warband in the simulator, {run['train_seconds'] / 60:.1f} minutes": evaluations}
    if AUTHORS_CURVE.exists():
        logged = csv.DictReader(AUTHORS_CURVE.read_text().splitlines())
        published = [(int(row["env_steps"]), float(row["eval_won_rate"])) for row in logged]
        curves["Its authors in StarCraft II, 3.7 hours"] = published

    figure = Figure(figsize=(6, 3.2), layout="constrained")
    axes = figure.subplots(subplot_kw={"xlabel": "Million steps", "ylabel": "Greedy wins"})
    for label, points in curves.items():
        groups = np.array_split(points, max(len(points) // SMOOTHING, 1))
        steps, wins = np.array([group.mean(axis=0) for group in groups]).T
        axes.plot(steps / 1e6, wins, label=label)
    axes.legend()
    figure.savefig(DOCS / "fcmnet-curve.svg", metadata={"Date": None})
    wins = np.mean([won for _, won in evaluations[-SMOOTHING:]])
    row = [f"{run['env_steps']:,}", f"{run['train_seconds']:.0f} s", f"{wins:.0%}"]
    print_table(["Steps", "Training", f"Wins in the last {SMOOTHING} evaluations"], [row])


if __name__ == "__main__":
    if not torch.cuda.is_available():
        sys.exit(f"torch {torch.__version__} finds no GPU.")
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}\n", flush=True)
    parts = {"tests": run_gpu_tests, "speeds": benchmark_speeds, "fcmnet": benchmark_fcmnet}
    for part in [parts[name] for name in sys.argv[1:] or parts]:
        part()
