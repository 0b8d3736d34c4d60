"""Training results of the Neural MMO presets."""

import json
import tempfile

from measurement.commands import WARBAND, run_evaluation_command, run_json_command, run_training
from measurement.tables import print_table

from warband.tune_configs import load_settings


def benchmark_reference_preset():
    """Run two iterations of `nmmo-train`, and measure the peak memory of all its processes."""
    with tempfile.TemporaryDirectory() as directory:
        run = run_training("nmmo-train", ["stop.updates=2"], directory, memory_interval_seconds=1)
    speed, seconds = run["agent_steps"] / run["train_seconds"], run["train_seconds"] / 2
    row = [f"{speed:,.0f}", f"{seconds:.0f} s", f"{max(run['memory_gb']):.2f} GB"]
    print_table(["Agent steps/s", "An iteration", "Peak memory"], [row])


def benchmark_survival():
    """Train `nmmo-fast` on the engine, then rate it in the nmmo package on held-out maps."""
    with tempfile.TemporaryDirectory() as parent:
        run = run_training("nmmo-fast", ["seed=5"], directory := f"{parent}/nmmo-fast")
        print(f"{run['agent_steps']:,} agent steps in {run['train_seconds']:.0f} s\n")
        rate_survival(directory)


def rate_survival(directory):
    others = ["population=[Random, Forage, Combat, {}]", "rating.anchor=Random"]
    for population in ([], [*others, "rating.episodes=8"]):
        overrides = [*population, "env.backend=upstream", "--json"]
        rows = [
            [
                player["name"],
                player["lives"],
                "{:.0f} ({:.0f} to {:.0f})".format(player["lifetime"], *player["lifetime_ci95"]),
                f"{player['return']:.2f}",
                f"{player['rating']:.1f} ± {player['uncertainty']:.1f}",
            ]
            for player in run_json_command(WARBAND, "rate", "nmmo-eval", directory, *overrides)[
                "players"
            ]
        ]
        print_table(["Player", "Lives", "Lifetime", "Task reward", "Rating"], rows)


def benchmark_tasks():
    """Train `nmmo-tasks`, and measure each task's completion rate by the task that it observes."""
    tasks = load_settings("nmmo-tasks").env.options.tasks
    with tempfile.TemporaryDirectory() as directory:
        run = run_training("nmmo-tasks", ["seed=21"], directory)
        rows = []
        print(f"{run['agent_steps']:,} agent steps in {run['train_seconds']:.0f} s\n")
        for observed_task in tasks:
            # All the tasks are scored at once. The observed progress is then their mean.
            embedding = observed_task.compute_encoding(64).tolist()
            scored = [{"name": t.name, "goal": t.goal, "embedding": embedding} for t in tasks]
            overrides = [f"env.tasks={json.dumps(scored)}", "env.curriculum=null"]
            results = run_evaluation_command(directory, *overrides, episodes=4)["tasks"]
            name = (
                f"{observed_task.name} (held out)" if observed_task.held_out else observed_task.name
            )
            rows.append([name, *(f"{results[task.name]['completion_rate']:.0%}" for task in tasks)])
    print_table(["Shown", *(task.name for task in tasks)], rows)
