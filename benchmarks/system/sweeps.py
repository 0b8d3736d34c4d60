"""Speed and gain of sweeps. As a script, it runs stock RLlib PPO trials under Tune."""

import json
import sys
import tempfile
from pathlib import Path

from measurement.commands import WARBAND, read_json_lines, time_command
from measurement.tables import print_table
from ray import tune
from starcraft.throughput import create_rllib_config, create_warband_settings

from warband.distributed import start_ray
from warband.tune_configs import load_settings
from warband.tune_configs.sweep import load_sweep

LEARNING_RATES, UPDATES = [1e-4 * n for n in range(1, 9)], 10
POOR_SETTINGS = {
    "lr": 1e-4,
    "entropy_weight": 0.002,
    "gamma": 0.999,
    "gae_lambda": 1,
    "minibatches": 2,
}


def run_sweep_command(content, directory):
    """Run a sweep file with `content`, and return its seconds and the events that hold a score."""
    file = Path(f"{directory}.yaml")
    file.write_text(json.dumps(content))
    seconds = time_command(WARBAND, "sweep", file, "--out", directory)
    events = read_json_lines(Path(directory, "events.jsonl"))
    return seconds, [event for event in events if "score" in event]


def benchmark_sweep_speed():
    """Time eight trials of equal work, two at a time, from the command to its end."""
    content = create_warband_settings("mlp") | {
        "stop": {"updates": UPDATES},
        "eval": {"episodes": 100},
    }
    content["sweep"] = {"space": {"lr": {"grid": LEARNING_RATES}}, "seeds": 1}
    with tempfile.TemporaryDirectory() as parent:
        warband_seconds, scores = run_sweep_command(content, f"{parent}/warband")
        summaries = [Path(parent, "warband/trials", e["trial"], "summary.json") for e in scores[2:]]
        training = sum(json.loads(path.read_text())["train_seconds"] for path in summaries)
        rllib_seconds = time_command(sys.executable, "-m", "system.sweeps", f"{parent}/rllib")
    ends = [event["seconds"] for event in scores]
    overhead = (sum(ends[-2:]) - sum(ends[:2]) - training) / len(summaries)
    rows = [
        [
            name,
            f"{seconds:.0f}",
            f"{len(LEARNING_RATES) * 3600 / seconds:,.0f}",
            f"{rllib_seconds / seconds:.1f}",
        ]
        for name, seconds in (("warband", warband_seconds), ("RLlib", rllib_seconds))
    ]
    print_table(["Trainer", "Seconds", "Trials an hour", "Ratio"], rows)
    print(f"Overhead between two trials, including evaluation and saving: {overhead:.2f} s\n")


def benchmark_sweep_gain():
    """Run `smac-5m6m-asha` for 30 minutes from a poor config, then compare it with the best."""
    shipped = load_sweep("smac-5m6m-asha")
    poor = shipped.bases[""] | POOR_SETTINGS
    plan = shipped.plan.model_dump(exclude_none=True) | {"points": 1000, "seconds": 1790}
    with tempfile.TemporaryDirectory() as parent:
        seconds, scores = run_sweep_command(poor | {"sweep": plan}, f"{parent}/search")
        print(f"{len({event['trial'] for event in scores})} trials in {seconds:.0f} s\n")
        best = load_settings(f"{parent}/search/best.yaml")
        methods = {"poor": {}, "found": {key: getattr(best, key) for key in shipped.plan.space}}
        validation_plan = {"methods": methods, "seeds": [101, 102, 103], "metric": "win_rate"}
        run_sweep_command(poor | {"sweep": validation_plan}, f"{parent}/fresh")
        rows = []
        for point, name in enumerate(methods):
            runs = sorted(Path(parent).glob(f"fresh/trials/point-{point}-*/metrics.jsonl"))
            ends = [read_json_lines(run)[-1]["evaluation"] for run in runs]
            rows.append([name, *(f"{e['win_rate']:.1%}, {e['return']:.2f}" for e in ends)])
    print_table(["Config", "Seed 101: wins, return", "102", "103"], rows)
    print(f"Found: {methods['found']}\n")


if __name__ == "__main__":
    start_ray()
    # With no runners a trial takes one core, so two run at once and neither core waits.
    config = create_rllib_config("mlp", runner_count=0).training(
        lr=tune.grid_search(LEARNING_RATES)
    )
    run = tune.RunConfig(storage_path=sys.argv[1], stop={"training_iteration": UPDATES}, verbose=0)
    sys.exit(len(tune.Tuner("PPO", param_space=config, run_config=run).fit().errors))
