"""Sweeps that train. They start Tune's actors only where those are the subject."""

import csv
import errno
import json
import shutil
import signal
import subprocess
import threading
import time

import psutil
import pytest
import ray
from cli_runner import WARBAND_EXECUTABLE, invoke_cli
from harness import are_weights_equal
from run_helpers import (
    SINGLE_PROCESS_OVERRIDES,
    get_signal_handlers,
    read_logged_updates,
    read_summary,
)
from sweep_helpers import SMALL_SWEEP_OVERRIDES, read_json_lines, run_trials_in_process

from warband.distributed import WarbandConfig
from warband.experiments import resume, run_sweep
from warband.experiments.run_directory import RunDirectory
from warband.experiments.sweeps.events import SweepStarted, TrialScored
from warband.policies.checkpoints.format import Checkpoint
from warband.tune_configs import load_settings

DIVERGING_VALUE_WEIGHT = 1e39  # overflows float32


def read_results(directory):
    return list(csv.DictReader((directory / "results.csv").read_text().splitlines()))


def test_killed_sweep_resumes_and_ranks_ordinary_runs(command, tmp_path, monkeypatch):
    original, killed, sweep_file = tmp_path / "original", tmp_path / "killed", tmp_path / "s.yaml"
    sweep_file.write_text(
        "preset: smac-debug\nstop: {updates: 8}\ncheckpoint: {every_updates: 3}\nsweep:\n"
        f"  seeds: 2\n  space: {{value_weight: {{grid: [1, {DIVERGING_VALUE_WEIGHT}, 0.5]}}}}\n"
    )
    stop_event = threading.Event()
    append_metrics = RunDirectory.append_metrics

    def append_and_copy_sweep(directory, metrics):
        append_metrics(directory, metrics)
        if (directory.path.name, metrics["updates"]) == ("point-2-seed-1", 5):
            shutil.copytree(original, killed)  # what SIGKILL would leave, between two checkpoints
            stop_event.set()

    run_trials_in_process(monkeypatch)
    with monkeypatch.context() as patch:
        patch.setattr(RunDirectory, "append_metrics", append_and_copy_sweep)
        stopped = run_sweep(
            sweep_file, SMALL_SWEEP_OVERRIDES, output_directory=original, stop_event=stop_event
        )
    assert not stopped.is_finished
    assert list(stopped.failed_trials) == ["point-1-seed-1", "point-1-seed-2"]
    assert read_summary(original / "trials/point-2-seed-1")["updates"] == 5
    events = read_json_lines(killed / "events.jsonl")
    scored_ids = [event["trial"] for event in events if "score" in event]
    assert scored_ids == ["point-0-seed-1", "point-0-seed-2"]

    assert "would make trials differ" in command("resume", killed, "gamma=0.5").stderr
    assert "other settings" in command("sweep", sweep_file, "--out", killed, "--resume").stderr
    result = command("resume", killed)
    assert result.exit_code == 0, result.output
    for trial_id in scored_ids:
        assert "resumed" not in json.loads((killed / "trials" / trial_id / "run.json").read_text())
    first, second, diverged = read_results(killed)
    assert (first["rank"], second["rank"], diverged["rank"]) == ("1", "2", "")
    assert "is not finite" in diverged["note"]
    assert "To retry 2 failed trials" in result.stdout
    runs = sorted(killed.glob(f"trials/point-{first['point']}-*"))
    scores = [read_json_lines(run / "metrics.jsonl")[-1]["evaluation"]["return"] for run in runs]
    assert float(first["mean return"]) == pytest.approx(sum(scores) / 2)
    assert float(first["mean return"]) >= float(second["mean return"])

    # Neither the kill nor a worker's earlier trials affect a trial's weights.
    for point, overrides in ((first["point"], []), (2, ["value_weight=0.5"])):
        standalone = tmp_path / f"standalone-{len(overrides)}"
        trial = killed / f"trials/point-{point}-seed-1"
        arguments = [*SINGLE_PROCESS_OVERRIDES, "learners.threads=1", *overrides]
        assert (
            command("train", killed / "best.yaml", *arguments, "--out", standalone).exit_code == 0
        )
        assert read_summary(standalone)["weights_sha256"] == read_summary(trial)["weights_sha256"]
    assert command("eval", trial).exit_code == 0
    assert command("resume", trial, "stop.updates=9").exit_code == 0
    assert read_logged_updates(trial) == list(range(1, 10))


def test_sweep_on_a_joined_cluster_resumes_after_sigkill(command, tmp_path, monkeypatch):
    overrides = [*SMALL_SWEEP_OVERRIDES, "sweep.seeds=1", "sweep.concurrency=1", "stop.updates=60"]
    overrides += ["checkpoint.every_updates=2", "learners.threads=1"]
    address = ray.get_runtime_context().gcs_address
    arguments = ["sweep", "smac-debug", *overrides, "--out", tmp_path, "--address", address]
    driver = psutil.Popen([WARBAND_EXECUTABLE, *arguments], stdout=subprocess.DEVNULL)
    trial = tmp_path / "trials/point-0-seed-1"
    while not (trial / "summary.json").exists():
        assert driver.poll() is None
        time.sleep(0.01)
    driver.kill()
    driver.wait()
    assert not read_summary(trial)["finished"]

    run_trials_in_process(monkeypatch)
    result = command("resume", tmp_path)
    assert result.exit_code == 0, result.output
    assert read_logged_updates(trial) == list(range(1, 61))


def test_pbt_clone_trains_from_parent_state_with_mutated_values(cluster, tmp_path, capfd):
    overrides = [
        *SMALL_SWEEP_OVERRIDES,
        "sweep.space={lr: {log_uniform: [1e-5, 3e-2]}, entropy_weight: {uniform: [0, 0.1]}}",
        *("sweep.scheduler=pbt", "sweep.points=4", "sweep.stages=3", "stop.updates=9"),
        *("checkpoint.every_updates=1", "checkpoint.keep=null"),
    ]
    events = []
    signal_handlers = get_signal_handlers()
    capfd.readouterr()
    result = run_sweep(
        "smac-debug", overrides, output_directory=tmp_path, on_progress=events.append
    )

    # The library leaves the process as it found it.
    assert capfd.readouterr().out == ""
    assert get_signal_handlers() == signal_handlers
    assert ray.is_initialized()
    assert events[0] == SweepStarted(tmp_path, point_count=4, max_trial_count=4, concurrency=2)
    stages = [event.stage for event in events if isinstance(event, TrialScored)]
    assert stages == [1] * 4 + [2] * 4 + [3] * 4
    assert (result.is_finished, len(result.ranking), result.failed_trials) == (True, 4, {})
    assert result.best_settings == load_settings(tmp_path / "best.yaml")
    assert resume(tmp_path) == result

    def train_one_update(checkpoint, values, **replaced_state):
        algorithm = WarbandConfig().set(checkpoint.settings).set(values).build_algo()
        algorithm.set_state(checkpoint.to_state() | replaced_state)
        algorithm.train()
        return algorithm.get_weights()

    def load_checkpoint(trial_id, update):
        return Checkpoint.load(tmp_path / f"trials/{trial_id}/checkpoints/update-{update:09d}")

    records = read_json_lines(tmp_path / "events.jsonl")
    generations = [record for record in records if record.get("clones")]
    assert len(generations) == 2
    for record in generations:
        ((clone_id, clone),) = record["clones"].items()
        update = 3 * record["generation"]
        parent = load_checkpoint(clone["parent"], update)
        after = load_checkpoint(clone_id, update + 1)
        assert all(parent.settings[key] != value for key, value in clone["values"].items())
        metrics = read_json_lines(tmp_path / "trials" / clone_id / "metrics.jsonl")[update]
        assert metrics["learners"]["allies"]["lr"] == pytest.approx(clone["values"]["lr"])

        values = clone["values"] | {"seed": after.settings["seed"]}
        only_lr = {key: values[key] for key in ("lr", "seed")}
        assert are_weights_equal(after.weights, train_one_update(parent, values))
        assert not are_weights_equal(after.weights, train_one_update(parent, values, optimizer={}))
        assert not are_weights_equal(after.weights, train_one_update(parent, only_lr))


def test_sweep_over_maps_and_methods_reuses_its_actors(command, tmp_path):
    output_directory = tmp_path / "sweep"
    overrides = [
        *SMALL_SWEEP_OVERRIDES[:3],
        "sweep.methods={MLP: {}, GRU: {network.id: gru}}",
        *("sweep.maps=[smac/3m, smac/8m]", "sweep.seeds=1", "sweep.metric=win_rate"),
        *("shards.count=1", "learners.count=0", "learners.device=cpu", "stop.updates=2"),
    ]
    earlier_actors = ray._private.state.actors()
    result = command("sweep", "smac-debug", *overrides, "--out", output_directory)
    assert result.exit_code == 0, result.output
    actor_classes = [
        actor["ActorClassName"]
        for actor_id, actor in ray._private.state.actors().items()
        if actor_id not in earlier_actors
    ]
    assert sorted(actor_classes) == ["ShardEnvRunner", "SweepTrial"]
    cells = [(row["map"], row["method"], row["seeds"]) for row in read_results(output_directory)]
    assert cells == [
        (env_id, method, "1") for env_id in ("smac/3m", "smac/8m") for method in ("MLP", "GRU")
    ]
    assert not (output_directory / "best.yaml").exists()

    trial = output_directory / "trials/point-1-map-1-seed-1"
    standalone = tmp_path / "standalone"
    result = command("train", trial / "config.yaml", *SINGLE_PROCESS_OVERRIDES, "--out", standalone)
    assert result.exit_code == 0, result.output
    assert read_summary(trial)["weights_sha256"] == read_summary(standalone)["weights_sha256"]


def test_sweep_survives_failed_and_killed_trials_but_not_a_full_disk(
    command, tmp_path, monkeypatch
):
    append_metrics = RunDirectory.append_metrics
    killed_pids = []

    def append_with_faults(directory, metrics):
        if directory.path.name == "point-1-seed-2":
            raise OSError(errno.ENOSPC, "No space left on device")
        append_metrics(directory, metrics)
        if metrics["updates"] == 2 and not killed_pids:  # the end of the first stage
            (actor,) = ray._private.state.actors(actor_state_name="ALIVE").values()
            psutil.Process(actor["Pid"]).kill()
            killed_pids.append(actor["Pid"])

    monkeypatch.setattr(RunDirectory, "append_metrics", append_with_faults)
    overrides = [
        *SMALL_SWEEP_OVERRIDES,
        f"sweep.space.value_weight={{grid: [{DIVERGING_VALUE_WEIGHT}, 1]}}",
        *("sweep.scheduler=asha", "sweep.stages=2", "sweep.concurrency=1"),
        *("stop.updates=4", "learners.threads=1"),
    ]
    result = command("sweep", "smac-debug", *overrides, "--out", tmp_path)
    assert "point-0-seed-1 failed" in result.stderr
    assert "point-1-seed-1 lost its process" in result.stdout
    assert read_logged_updates(tmp_path / "trials/point-1-seed-1") == [1, 2, 3, 4]
    assert (result.exit_code, "No space left on device" in result.stderr) == (1, True)


def test_sigterm_to_every_process_saves_the_running_trial(tmp_path):
    overrides = [*SMALL_SWEEP_OVERRIDES[:3], *SINGLE_PROCESS_OVERRIDES, "learners.device=cpu"]
    overrides += ["sweep.seeds=1", "stop.env_steps=1e9"]
    arguments = [WARBAND_EXECUTABLE, "sweep", "smac-debug", *overrides, "--out", tmp_path]
    driver = psutil.Popen(arguments, stdout=subprocess.DEVNULL)
    trial = tmp_path / "trials/point-0-seed-1"
    while not (trial / "metrics.jsonl").exists():
        assert driver.poll() is None
        time.sleep(0.05)
    processes = [driver, *driver.children(recursive=True)]
    try:
        assert "in use by a sweep" in invoke_cli("resume", tmp_path).stderr
        for process in processes:
            process.terminate()
        assert driver.wait(25) == 128 + signal.SIGTERM
    finally:
        _, survivors = psutil.wait_procs(processes, timeout=0)
        for process in survivors:
            process.kill()
    assert read_summary(trial)["updates"] == read_logged_updates(trial)[-1]
    assert Checkpoint.load(trial).worlds
