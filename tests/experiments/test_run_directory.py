"""Resuming and reporting lose no data, whatever has happened to a run's files."""

import json
import os
import shutil
import signal

import pytest
from cli_runner import TESTS_DIRECTORY, invoke_cli
from hypothesis import given, settings
from hypothesis import strategies as st
from run_helpers import (
    CHEAP_UPDATE_OVERRIDES,
    SINGLE_PROCESS_OVERRIDES,
    read_all_files,
    read_logged_updates,
    read_metrics,
    read_summary,
)

from warband.common.files import write_files_atomically
from warband.distributed import WarbandPPO
from warband.experiments import CheckpointError, RunDirectory, RunDirectoryError, resume, train
from warband.experiments.metrics_file import split_records
from warband.experiments.run_settings import load_run_settings
from warband.policies.checkpoints.format import Checkpoint, check_replaceable
from warband.tune_configs import load_settings

OVERRIDES = [*SINGLE_PROCESS_OVERRIDES, "env.worlds=4", "rollout_length=16", "eval.episodes=4"]
OVERRIDES += ["checkpoint.every_updates=2", *CHEAP_UPDATE_OVERRIDES]
STORED_RUNS = TESTS_DIRECTORY / "stored"


def train_small_run(output_directory, *overrides):
    return train("smac-debug", [*OVERRIDES, *overrides], output_directory=output_directory)


def replace_text(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def raise_zero_division(*arguments):
    raise ZeroDivisionError


@pytest.fixture(scope="module")
def original_run(cluster, tmp_path_factory):
    """Four updates with automatic threads. Its name has characters that Ray's metrics reject."""
    directory = tmp_path_factory.mktemp("original")
    overrides = [override for override in OVERRIDES if override != "learners.threads=1"]
    train("smac-debug", [*overrides, "name=café 中", "stop.updates=4"], output_directory=directory)
    return directory


@pytest.fixture
def run(original_run, tmp_path):
    """A copy of `original_run` that the test may modify."""
    return shutil.copytree(original_run, tmp_path / "run")


@pytest.mark.parametrize("run_info", [None, '{"format_version": 1}', "[]", "not JSON"])
@pytest.mark.parametrize("scheme", ["", "fsspec+file://"])
def test_user_project_directory_is_never_written_to(tmp_path, run_info, scheme):
    (tmp_path / "checkpoints").mkdir()
    (tmp_path / "config.yaml").write_text("preset: smac-debug # a comment\n")
    (tmp_path / "metrics.jsonl").write_text("1\n")
    (tmp_path / "summary.json").write_text("{}")
    (tmp_path / "sweep.json").write_text('{"lr": [1]}')
    if run_info:
        (tmp_path / "run.json").write_text(run_info)
    expected_files = read_all_files(tmp_path)
    location = f"{scheme}{tmp_path}"
    for arguments in (
        ["train", tmp_path / "config.yaml", "--out", location, "--resume"],
        ["resume", location],
        ["sweep", "smac-debug-sweep", "--out", tmp_path, "--resume"],
    ):
        result = invoke_cli(*arguments)
        assert result.exit_code == 2
        assert "nothing is overwritten" in result.stderr
    assert read_all_files(tmp_path) == expected_files


def test_directory_left_by_a_kill_before_the_first_write_is_reused(tmp_path):
    (tmp_path / "checkpoints").mkdir()
    (tmp_path / ".lock").touch()
    with RunDirectory.acquire(tmp_path, allow_existing=True) as directory:
        assert directory.load_latest_checkpoint() is None


def test_checkpoint_replaces_only_another_checkpoint(tmp_path):
    check_replaceable(STORED_RUNS / "format-1/checkpoints/update-000000002")
    (tmp_path / "manifest.json").write_text('{"name": "my extension"}')
    with pytest.raises(CheckpointError, match=r"has a manifest\.json and is not a checkpoint"):
        check_replaceable(tmp_path)


def test_atomic_write_replaces_no_file_if_one_write_fails(tmp_path):
    first, last = tmp_path / "first", tmp_path / "last"
    write_files_atomically({first: b"old", last: b"old"})
    with pytest.raises(FileNotFoundError):
        write_files_atomically({first: b"new", tmp_path / "missing/file": b"new", last: b"new"})
    assert first.read_bytes() == last.read_bytes() == b"old"


def test_atomic_write_renames_files_in_the_given_order(tmp_path):
    (tmp_path / "blocked").mkdir()  # a file cannot replace a directory
    with pytest.raises(OSError, match="blocked"):
        write_files_atomically({tmp_path / name: b"new" for name in ("first", "blocked", "last")})
    assert (tmp_path / "first").exists()
    assert not (tmp_path / "last").exists()


@given(
    st.lists(st.integers(1, 9) | st.sampled_from([b'{"updates": 3', b"\0\0", b"[1]", b"\xff"])),
    st.sampled_from([b"\n", b"\r\n", b"\n\n"]),
)
@settings(derandomize=True, deadline=None)
def test_every_metrics_line_is_either_kept_or_discarded(entries, separator):
    def encode_entry(entry):
        return b'{"updates": %d}' % entry if isinstance(entry, int) else entry

    kept, discarded = split_records(separator.join(map(encode_entry, entries)), max_updates=5)
    expected_kept = [entry for entry in entries if isinstance(entry, int) and entry <= 5]
    expected_discarded = [entry for entry in entries if entry not in expected_kept]
    assert kept.splitlines() == list(map(encode_entry, expected_kept))
    assert discarded.splitlines() == list(map(encode_entry, expected_discarded))


def test_report_and_resume_keep_the_records_around_a_damaged_one(run, tmp_path):
    lines = (run / "metrics.jsonl").read_bytes().splitlines()
    lines[1] = lines[1][:40]
    (run / "metrics.jsonl").write_bytes(b"\xef\xbb\xbf" + b"\r\n".join(lines))
    assert [record["updates"] for record in RunDirectory(run).read_metrics()] == [1, 3, 4]
    result = invoke_cli("report", run, "--out", tmp_path / "report.html")
    assert "without 1 damaged" in result.stdout, result.output
    assert ",256," in (tmp_path / "report-files/runs.csv").read_text()

    resume(run, "stop.updates=5")
    assert read_logged_updates(run) == [1, 3, 4, 5]
    assert (run / "metrics-discarded.jsonl").read_bytes() == lines[1] + b"\n"


def test_report_removes_only_the_files_of_the_previous_report(tmp_path):
    page, files = tmp_path / "my report.html", tmp_path / "my report-files"
    runs = [STORED_RUNS / "format-1", STORED_RUNS / "format-2-nmmo"]
    assert invoke_cli("report", *runs, "--out", page).stdout
    previous_names = set(os.listdir(files))
    (files / "1-notes.csv").write_text("written by the user")
    assert invoke_cli("report", runs[0], "--out", page).exit_code == 0
    assert {"1-notes.csv", "runs.csv"} <= set(os.listdir(files))
    assert previous_names.isdisjoint(os.listdir(files))


def test_resume_rejects_a_run_whose_checkpoints_were_removed(run):
    shutil.rmtree(run / "checkpoints")
    expected_files = read_all_files(run)
    with pytest.raises(RunDirectoryError, match="have been removed"):
        resume(run, "stop.updates=5")
    assert read_all_files(run) == expected_files


@pytest.mark.parametrize("scheme", ["", "fsspec+file://"])
def test_resume_falls_back_to_the_latest_intact_checkpoint(command, tmp_path, scheme):
    location = f"{scheme}{tmp_path}"
    expected = train_small_run(location, "stop.updates=4")
    (tmp_path / "checkpoints/update-000000004/weights.safetensors").write_bytes(b"truncated")
    result = command("resume", location)
    assert result.exit_code == 0
    assert "Resuming after 128 steps" in result.stdout
    assert read_summary(tmp_path)["weights_sha256"] == expected.weights_sha256
    assert Checkpoint.load(location).counters["updates"] == 4
    assert [path.read_bytes() for path in tmp_path.glob("damaged/*/weights.*")] == [b"truncated"]
    parts = sorted([*tmp_path.glob("metrics/*"), *tmp_path.glob("metrics.jsonl")])
    records = [json.loads(line) for part in parts for line in part.read_text().splitlines()]
    assert [record["updates"] for record in records] == [1, 2, 3, 4]


def test_branch_that_fails_before_its_first_update_keeps_its_origin(run, tmp_path, monkeypatch):
    monkeypatch.setattr(WarbandPPO, "training_step", raise_zero_division)
    branch = tmp_path / "branch"
    with pytest.raises(ZeroDivisionError):
        resume(run, "stop.updates=9", output_directory=branch)
    assert read_summary(branch)["weights_sha256"] == read_summary(run)["weights_sha256"]


def test_changing_the_metric_prunes_no_best_checkpoint(cluster, tmp_path):
    train_small_run(tmp_path, "eval.every_steps=64", "checkpoint.keep=1", "stop.updates=2")
    best = read_summary(tmp_path)["best"]
    resume(tmp_path, ["eval.every_steps=null", "stop.updates=6"])
    assert read_summary(tmp_path)["best"] == best
    resume(tmp_path, ["checkpoint.metric=win_rate", "stop.updates=8"])
    assert read_summary(tmp_path)["best"]["metric"] == "win_rate"
    assert read_summary(tmp_path)["earlier_best"] == [best]
    assert Checkpoint.load(tmp_path / best["checkpoint"]).counters["updates"] <= 2


def test_resume_applies_edits_to_the_config_file(run):
    config = run / "config.yaml"
    replace_text(config, "  updates: 4", "  updates: 5")
    replace_text(config, f"\nlr: {load_settings(config).lr}", "\nlr: 0.125")
    resume(run, "gamma=0.5")
    last_record = read_metrics(run)[-1]
    assert (last_record["updates"], last_record["learners"]["allies"]["lr"]) == (5, 0.125)
    assert (load_settings(config).lr, load_settings(config).gamma) == (0.125, 0.5)

    directory = RunDirectory(run)
    checkpoint = directory.load_latest_checkpoint()
    unedited = load_run_settings(directory, checkpoint, {})
    assert (unedited.learners.threads, unedited.learners.device) == (None, "auto")
    replace_text(config, f"threads: {load_settings(config).learners.threads}", "threads: 7")
    assert load_run_settings(directory, checkpoint, {}).learners.threads == 7


def test_config_of_an_older_release_keeps_its_meaning(tmp_path):
    shutil.copytree(STORED_RUNS / "format-1", tmp_path, dirs_exist_ok=True)
    (tmp_path / "config.yaml").write_text("env: {id: sc2/3m, package: smacv2, mode: off}")
    assert RunDirectory(tmp_path).read_config() == {"env": {"id": "sc2/3m", "mode": "off"}}


@pytest.mark.parametrize(("number", "exit_code"), [(signal.SIGHUP, 129), (signal.SIGTERM, 143)])
def test_duplicate_signal_saves_the_run(command, tmp_path, monkeypatch, capfd, number, exit_code):
    training_step = WarbandPPO.training_step

    def step_and_raise_signals(algorithm):
        training_step(algorithm)
        if algorithm.counters.updates == 3:
            signal.raise_signal(number)
            signal.raise_signal(number)

    monkeypatch.setattr(WarbandPPO, "training_step", step_and_raise_signals)
    previous_handler = signal.signal(number, signal.SIG_DFL)  # `nohup` would ignore SIGHUP
    result = command("train", "smac-debug", *OVERRIDES, "--out", tmp_path)
    assert signal.signal(number, previous_handler) == signal.SIG_DFL
    assert (result.exit_code, read_summary(tmp_path)["updates"]) == (exit_code, 3)
    assert "steps 192 " in result.stdout.splitlines()[-2]
    assert result.stdout.splitlines()[-1].startswith("Stopped after 192 steps")
    assert "Saving after the current update" in capfd.readouterr().err


def test_second_ctrl_c_saves_the_previous_update(command, tmp_path, monkeypatch):
    training_step = WarbandPPO.training_step

    def raise_signals_and_step(algorithm):
        if algorithm.counters.updates == 3:
            signal.raise_signal(signal.SIGINT)
            signal.raise_signal(signal.SIGINT)
        training_step(algorithm)

    monkeypatch.setattr(WarbandPPO, "training_step", raise_signals_and_step)
    monkeypatch.setattr("warband.cli.signals.DUPLICATE_WINDOW_SECONDS", -1)
    result = command("train", "smac-debug", *OVERRIDES, "--out", tmp_path)
    assert (result.exit_code, read_summary(tmp_path)["updates"]) == (130, 3)
    assert "Saved the last completed update" in result.stderr


def test_update_whose_evaluation_fails_is_logged_and_saved(command, tmp_path, monkeypatch):
    monkeypatch.setattr(WarbandPPO, "evaluate", raise_zero_division)
    result = command("train", "smac-debug", *OVERRIDES, "eval.every_steps=192", "--out", tmp_path)
    assert isinstance(result.exception, ZeroDivisionError)
    assert read_logged_updates(tmp_path) == [1, 2, 3]
    assert read_summary(tmp_path)["updates"] == 3
