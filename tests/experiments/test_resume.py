"""Runs that are killed, resumed, branched, and stored at a URI."""

import errno
import json
import os
import shutil
import subprocess
import time
from pathlib import Path

import psutil
import pytest
from cli_runner import WARBAND_EXECUTABLE
from run_helpers import (
    SINGLE_PROCESS_OVERRIDES,
    read_all_files,
    read_logged_updates,
    read_metrics,
    read_summary,
)

from warband.common.filesystem import redact_credentials
from warband.experiments import (
    RunDirectory,
    RunDirectoryError,
    evaluate,
    remote_lease,
    resume,
    train,
)
from warband.experiments.run_directory import get_default_output_directory
from warband.policies.checkpoints.format import Checkpoint

OVERRIDES = ["network.id=gru", "learners.threads=1", "learners.device=cpu", "env.worlds=8"]
OVERRIDES += ["rollout_length=16", "stop.env_steps=12800", "checkpoint.every_steps=896"]
OVERRIDES += ["minibatches=2", "epochs=1"]


def train_in_process(output_directory, *overrides, **options):
    overrides = [*OVERRIDES, *SINGLE_PROCESS_OVERRIDES, *overrides]
    return train("smac-debug", overrides, output_directory=output_directory, **options)


def count_lines(path):
    return len(path.read_bytes().splitlines())


def test_killed_run_resumes_to_the_weights_of_an_uninterrupted_run(command, tmp_path):
    killed = tmp_path / "killed"
    schedule = ["lr_decay=true", "stop.updates=40"]
    arguments = ["train", "smac-debug", *OVERRIDES, *schedule, "learners.count=0", "--out", killed]
    process = psutil.Popen([WARBAND_EXECUTABLE, *arguments], stdout=subprocess.DEVNULL)
    while not (killed / "summary.json").exists() or count_lines(killed / "metrics.jsonl") < 10:
        assert process.poll() is None
        time.sleep(0.01)
    process.suspend()
    children = process.children(recursive=True)
    locked_result = command("resume", killed)
    process.kill()
    process.wait()
    assert "is in use by a run that is still running" in locked_result.stderr
    assert not read_summary(killed)["finished"]

    # Simulate a kill in the middle of a record and in the middle of a checkpoint.
    with open(killed / "metrics.jsonl", "a") as file:
        file.write('{"updates": 9')
    partial = killed / "checkpoints/.partial"
    shutil.copytree(killed / read_summary(killed)["checkpoint"], partial, dirs_exist_ok=True)
    (partial / "weights.safetensors").write_bytes(b"")

    result = command("resume", killed, *SINGLE_PROCESS_OVERRIDES)
    assert result.exit_code == 0, result.output
    assert "Resuming after" in result.stdout
    expected = train_in_process(tmp_path / "uninterrupted", *schedule)
    assert read_summary(killed)["weights_sha256"] == expected.weights_sha256
    assert read_logged_updates(killed) == list(range(1, 41))
    (resumption,) = json.loads((killed / "run.json").read_text())["resumed"]
    assert "count: 1" in resumption["config_before"]
    for child in psutil.wait_procs(children, timeout=0)[1]:
        assert "Agent" in child.name() or child.status() == psutil.STATUS_ZOMBIE
        child.kill()  # Ray's two agents take a minute to exit by themselves


def test_extended_run_keeps_best_checkpoint_and_snapshots_and_can_branch(command, tmp_path):
    run, branch = tmp_path / "run", tmp_path / "branch"
    overrides = ["stop.updates=9", "checkpoint.keep=1", "checkpoint.snapshot_steps=512"]
    overrides += ["eval.every_steps=128", "eval.episodes=8", "lr=0.05", "lr_decay=true"]
    train_in_process(run, *overrides)
    assert "has finished" in command("resume", run).stdout
    divergent = ["lr=1", "entropy_weight=100"]  # so that the best checkpoint is not the last
    result = resume(run, ["stop.updates=13", "env.worlds=16", *divergent])
    assert read_logged_updates(run) == list(range(1, 14))
    assert result.env_steps == 9 * 128 + 4 * 256

    best = max(read_metrics(run), key=lambda record: record["evaluation"]["return"])["updates"]
    assert Checkpoint.load(run / "best").counters["updates"] == best < 13
    assert sorted(os.listdir(run / "checkpoints")) == [f"update-{n:09d}" for n in (best, 13)]
    assert sorted(os.listdir(run / "snapshots")) == [f"update-{n:09d}" for n in (4, 8, 11, 13)]
    snapshot = run / "snapshots/update-000000004"
    assert evaluate(snapshot, episodes=2).statistics["episodes"] == 2

    expected_files = read_all_files(run)
    for arguments, message in [
        ([run, "stop.updates=20", "network.memory=8"], "does not fit network.memory=8"),
        ([run, "stop.updates=20", "env.id=smac/8m"], "does not fit smac/8m"),
        ([run / "best"], "Add --out"),
        ([snapshot, "--out", branch], "a snapshot has no optimi"),
        ([tmp_path / "missing"], "is not a directory"),
    ]:
        result = command("resume", *arguments)
        assert result.exit_code == 2, result.output
        assert message in result.stderr
    assert command("resume", run / "best", "stop.updates=14", "--out", branch).exit_code == 0
    assert read_logged_updates(branch) == list(range(best + 1, 15))
    assert read_all_files(run) == expected_files
    assert sorted(os.listdir(tmp_path)) == ["branch", "run"]


def test_full_disk_and_failing_environment_lose_no_saved_update(command, tmp_path, monkeypatch):
    run, fault_file = tmp_path / "run", tmp_path / "fault"
    overrides = [
        "env.id=toy_envs:FaultInjectionEnv",
        f"env.fault_path={fault_file}",
        "checkpoint.every_updates=2",
    ]
    overrides += [*OVERRIDES, *SINGLE_PROCESS_OVERRIDES]
    fsync, append_metrics = os.fsync, RunDirectory.append_metrics

    def fsync_until_first_checkpoint(descriptor):
        if (run / "summary.json").exists():
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        fsync(descriptor)

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync_until_first_checkpoint)
        result = command("train", "smac-debug", *overrides, "--out", run)
    assert result.exit_code == 1
    assert "No space left on device" in result.stderr
    assert os.listdir(run / "checkpoints") == ["update-000000002"]

    def append_metrics_and_inject_fault(directory, metrics):
        append_metrics(directory, metrics)
        fault_file.write_text("nan obs")

    monkeypatch.setattr(RunDirectory, "append_metrics", append_metrics_and_inject_fault)
    result = command("resume", run)
    assert result.exit_code == 1
    assert "NaN or infinity in its observation" in result.stderr
    assert f"Saved the last completed update. To continue: warband resume {run}" in result.stderr
    assert read_logged_updates(run) == [1, 2, 3]
    assert Checkpoint.load(run).counters["updates"] == 3


def test_run_without_a_checkpoint_restarts_with_its_seed(cluster, tmp_path):
    expected = train_in_process(tmp_path, "seed=null", "stop.updates=2")
    shutil.rmtree(tmp_path / read_summary(tmp_path)["checkpoint"])
    (tmp_path / "summary.json").unlink()
    assert resume(tmp_path).weights_sha256 == expected.weights_sha256
    assert read_logged_updates(tmp_path) == [1, 2]


def test_run_at_a_uri_resumes_and_is_locked(command, tmp_path, monkeypatch):
    """`fsspec+file://` takes the same code path as `s3://`."""
    remote = tmp_path / "remote"
    uri = f"fsspec+file://{remote}"
    train_in_process(uri, "checkpoint.keep=1", "stop.updates=15")
    with pytest.raises(RunDirectoryError, match="is in use, and nothing is overwritten"):
        train_in_process(uri)

    # A killed run leaves its lease, and may leave metrics and a checkpoint without a manifest.
    (remote / ".lease").write_text("other-holder 0")
    (remote / "metrics/update-000000016.jsonl").write_text('{"updates": 16}\n')
    (remote / "checkpoints/update-000000016").mkdir()
    (remote / "checkpoints/update-000000016/checkpoint.json").write_text("{")
    monkeypatch.setattr(remote_lease, "LEASE_TIMEOUT_SECONDS", 0.5)
    overrides = [*OVERRIDES, *SINGLE_PROCESS_OVERRIDES, "checkpoint.keep=1", "stop.updates=20"]
    assert command("train", "smac-debug", *overrides, "--out", uri, "--resume").exit_code == 0

    train_in_process(f"file://{tmp_path}/local", "stop.updates=20")
    summary = read_summary(remote)
    assert summary["weights_sha256"] == read_summary(tmp_path / "local")["weights_sha256"]
    parts = "".join(path.read_text() for path in sorted((remote / "metrics").iterdir()))
    assert [json.loads(line)["updates"] for line in parts.splitlines()] == list(range(1, 21))
    manifests = remote.glob("checkpoints/*/manifest.json")
    kept = {f"checkpoints/{path.parent.name}" for path in manifests}
    assert kept == {summary["checkpoint"], summary["best"]["checkpoint"]}
    assert list(remote.glob("tensorboard/events.out.tfevents.*"))
    for suffix, expected in {"": summary, "/best": summary["best"]}.items():
        assert evaluate(uri + suffix, episodes=2).checkpoint == f"{uri}/{expected['checkpoint']}"

    monkeypatch.setattr(remote_lease, "LEASE_TIMEOUT_SECONDS", 20)
    monkeypatch.setattr(remote_lease, "LEASE_RENEWAL_SECONDS", 0.1)
    with RunDirectory.acquire(uri, allow_existing=True) as directory:
        assert len(directory.read_metrics()) == 20
        with pytest.raises(RunDirectoryError, match="still running"):
            resume(uri)
    assert "cannot open nonsense://x" in command("eval", "nonsense://x").stderr


def test_credentials_are_redacted_from_a_uri():
    assert redact_credentials("s3://key:secret@bucket/run?region=x") == "s3://bucket/run?region=x"
    assert redact_credentials("init_from=s3://key:secret@bucket/run") == "init_from=s3://bucket/run"


def test_default_directory_of_a_ray_job_is_outside_its_working_directory(tmp_path, monkeypatch):
    working_directory = tmp_path / "runtime_resources/working_dir_files/_ray_pkg_0"
    working_directory.mkdir(parents=True)
    monkeypatch.chdir(working_directory)
    assert Path(get_default_output_directory("a b")).parent == Path.home() / "runs"


def test_neural_mmo_resumes_exactly_in_mid_episode(command, tmp_path):
    overrides = ["env.map_size=small", "env.players=16", "env.maps=2", "env.worlds=2"]
    overrides += ["stop.seconds=null", "lr_decay=false", "entropy_decay=false", "minibatches=2"]
    overrides += ["learners.device=cpu", "learners.threads=1", *SINGLE_PROCESS_OVERRIDES]
    resumed = tmp_path / "resumed"
    train("nmmo-fast", [*overrides, "stop.updates=3"], output_directory=resumed)
    assert "runs on the compiled engine" in command("resume", resumed, "stop.updates=6").stdout
    expected = train("nmmo-fast", [*overrides, "stop.updates=6"], output_directory=tmp_path / "all")
    assert read_summary(resumed)["weights_sha256"] == expected.weights_sha256
