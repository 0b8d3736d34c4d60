"""Time to a result on 5m_vs_6m."""

import tempfile
from statistics import median

from measurement.commands import train_and_evaluate
from measurement.tables import print_table
from system.rendering import render_readme_images


def print_learning_table(runs_by_seed):
    header = ["Seed", "Steps", "Training", "Wins of 1,000", "First update", "Peak memory"]
    rows = [
        [
            seed,
            f"{run['env_steps'] / 1e6:.1f}M",
            f"{run['train_seconds']:.0f} s",
            "{:.1%} ({:.1%} to {:.1%})".format(run["win_rate"], *run["win_rate_ci95"]),
            f"{run['seconds_to_first_update']:.1f} s",
            f"{max(run['memory_gb']):.2f} GB",
        ]
        for seed, run in runs_by_seed.items()
    ]
    print_table(header, rows)


def benchmark_mlp():
    """Train `smac-5m6m` for at most 2 minutes, with three seeds that it was not tuned on."""
    train_and_evaluate("smac-debug")  # compiles the simulator if it is not cached
    with tempfile.TemporaryDirectory() as parent:
        runs = {
            seed: train_and_evaluate(
                "smac-5m6m", f"seed={seed}", "stop.seconds=120", output_directory=f"{parent}/{seed}"
            )
            for seed in (21, 22, 23)
        }
        render_readme_images(parent, "21")
    print_learning_table(runs)
    print(f"Median: {median(run['win_rate'] for run in runs.values()):.1%}\n")


def benchmark_fcmnet():
    """Train `fcmnet-5m6m-fast` for 30 minutes, and track the memory of all its processes."""
    # The last update ends after the limit, hence 1799.
    overrides = ("seed=11", "stop.env_steps=null", "stop.seconds=1799")
    run = train_and_evaluate("fcmnet-5m6m-fast", *overrides)
    print_learning_table({11: run})
    samples = run["memory_gb"]
    window = len(samples) // 6
    medians = [f"{median(samples[i * window : (i + 1) * window]):.2f}" for i in range(6)]
    header = ["Minutes", *(f"{5 * i} to {5 * i + 5}" for i in range(6))]
    print_table(header, [["Memory, GB", *medians]])
