"""A run in which a random actor is killed every minute, beside an undisturbed one."""

import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from measurement.commands import (
    WARBAND,
    read_json_lines,
    run_evaluation_command,
)
from measurement.tables import print_table

SNAPSHOT_STEPS = 2**20
# A constant schedule lets the two be compared at equal steps, however long each took.
SETTINGS = ["smac-5m6m", "seed=21", "shards.count=2", "learners.threads=1", "stop.env_steps=null"]
SETTINGS += ["lr=1e-3", "lr_decay=false", "entropy_weight=0.02", "entropy_decay=false"]
SETTINGS += [f"checkpoint.snapshot_steps={SNAPSHOT_STEPS}"]


def find_actors(process):
    """Return the shard and learner processes among the descendants of `process`."""
    actors = []
    for child in process.children(recursive=True):
        try:
            if "".join(child.cmdline()).startswith(("ray::Shard", "ray::WarbandLearner")):
                actors.append(child)
        except psutil.Error:  # the process has exited
            continue
    return actors


def kill_actors_until_exit(process):
    """Kill a random actor every minute, and return the number of kills by actor type."""
    rng = random.Random(0)
    kill_counts = {"Shard": 0, "Learner": 0}
    timeout = 30
    while psutil.wait_procs([process], timeout)[1]:
        actor = rng.choice(find_actors(process))
        kill_counts["Shard" if "Shard" in actor.cmdline()[0] else "Learner"] += 1
        actor.kill()
        timeout = 60
    return kill_counts


def print_restart_counts(records, kill_counts):
    counts = {
        "Shards killed": kill_counts["Shard"],
        "Learners killed": kill_counts["Learner"],
        "Shard restarts": records[-1]["cluster"]["shard_restarts"],
        "Learner restarts": records[-1]["cluster"]["learner_restarts"],
        "Updates": len(records),
        "With one shard missing": sum(record["cluster"]["shards"] < 2 for record in records),
        "With no data": sum(not r["learners"]["allies"]["gradient_steps"] for r in records),
    }
    print_table(list(counts), [[f"{count:,}" for count in counts.values()]])


def print_snapshot_scores(directories):
    """Evaluate the runs in `directories` at each quarter of the steps that both reached."""
    pairs = list(zip(*(sorted((d / "snapshots").iterdir()) for d in directories), strict=False))
    rows = []
    for quarter in (1, 2, 3, 4):
        count = len(pairs) * quarter // 4
        results = map(run_evaluation_command, pairs[count - 1])
        scores = [f"{result['win_rate']:.1%}, {result['return']:.2f}" for result in results]
        rows.append([f"{count * SNAPSHOT_STEPS / 1e6:.1f}M", *scores])
    print_table(["Steps", "Killed: wins, return", "Undisturbed"], rows)


def benchmark_fault_tolerance(minutes=30):
    """Train for 30 minutes with a kill every minute, beside the same run undisturbed."""
    with tempfile.TemporaryDirectory() as parent:
        directories = [Path(parent, name) for name in ("killed", "undisturbed")]
        command = [WARBAND, "train", *SETTINGS, f"stop.seconds={minutes * 60}", "--out"]
        killed, undisturbed = (psutil.Popen([*command, d], stdout=sys.stderr) for d in directories)
        metrics_path = directories[0] / "metrics.jsonl"
        while not metrics_path.exists():
            time.sleep(1)
        kill_counts = kill_actors_until_exit(killed)
        if killed.returncode or undisturbed.wait():
            raise subprocess.SubprocessError("warband train exited with an error")
        print_restart_counts(read_json_lines(metrics_path), kill_counts)
        print_snapshot_scores(directories)
