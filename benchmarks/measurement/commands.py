"""Runs commands as a user does, and measures their time and memory."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import fmean

import psutil

from measurement import REPOSITORY

WARBAND = str(Path(sys.executable).with_name("warband"))
EVALUATION_EPISODES = 1000
SMAX_PYTHON = REPOSITORY / "benchmarks" / ".venv" / "bin" / "python"


def time_command(*command):
    """Run `command`, and return its duration in seconds."""
    start = time.perf_counter()
    subprocess.run(list(map(str, command)), check=True, stdout=sys.stderr)
    return time.perf_counter() - start


def run_json_command(*command):
    """Run `command`, and return the last JSON object that it prints."""
    output = subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True)
    return json.loads([line for line in output.stdout.splitlines() if line.startswith("{")][-1])


def read_json_lines(path):
    return list(map(json.loads, Path(path).read_text().splitlines()))


def measure_memory_gb(process):
    """Return the proportional set size of a process tree, in which shared pages count once."""
    total_bytes = 0
    for member in [process, *process.children(recursive=True)]:
        try:
            total_bytes += member.memory_full_info().pss
        except psutil.Error:  # the process has exited
            continue
    return total_bytes / 1e9


def get_idle_seconds():
    """Return the mean idle time of the cores that this process may use."""
    times = psutil.cpu_times(percpu=True)
    return fmean(times[core].idle for core in os.sched_getaffinity(0))


def run_training(preset, overrides, output_directory, memory_interval_seconds=10):
    """Run `warband train`, and return its summary with start-up time, memory and CPU load."""
    command = [WARBAND, "train", preset, *overrides, "--out", output_directory]
    metrics_path = Path(output_directory, "metrics.jsonl")
    metrics_size = 0
    memory_samples = []
    idle_samples = []  # (elapsed, idle) seconds at the first and at the latest update
    start = time.perf_counter()
    process = psutil.Popen(command, stdout=sys.stderr)
    while psutil.wait_procs([process], 0.05)[1]:
        elapsed = time.perf_counter() - start
        if metrics_path.exists() and metrics_path.stat().st_size > metrics_size:
            metrics_size = metrics_path.stat().st_size
            idle_samples[1:] = [(elapsed, get_idle_seconds())]
        if elapsed > (len(memory_samples) + 1) * memory_interval_seconds:
            memory_samples.append(measure_memory_gb(process))
    if process.returncode:
        raise RuntimeError(f"{command} exited with status {process.returncode}")
    summary = json.loads(Path(output_directory, "summary.json").read_text())
    if len(idle_samples) == 2:
        (first_time, first_idle), (last_time, last_idle) = idle_samples
        summary["busy"] = 1 - (last_idle - first_idle) / (last_time - first_time)
    first_update_seconds = idle_samples[0][0] if idle_samples else None
    return summary | {"seconds_to_first_update": first_update_seconds, "memory_gb": memory_samples}


def run_evaluation_command(run, *overrides, episodes=EVALUATION_EPISODES):
    """Run `warband eval` on a run or checkpoint directory, and return its result."""
    return run_json_command(WARBAND, "eval", run, *overrides, "--episodes", episodes, "--json")


def train_and_evaluate(preset, *overrides, output_directory=None):
    """Return the results of `run_training` and `run_evaluation_command` in one dict."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = output_directory or temporary_directory
        return run_training(preset, overrides, directory) | run_evaluation_command(directory)
