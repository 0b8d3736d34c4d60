"""The guarantees of `warband.experiments` as a library."""

import csv
import re
import subprocess
import sys
import threading

import pytest
import ray
from cli_runner import TESTS_DIRECTORY
from run_helpers import (
    CHEAP_UPDATE_OVERRIDES,
    SINGLE_PROCESS_OVERRIDES,
    get_signal_handlers,
    read_logged_updates,
    read_summary,
)

from warband.experiments import (
    CheckpointError,
    CheckpointSaved,
    ConfigError,
    RunDirectory,
    RunDirectoryError,
    TrainingStarted,
    UpdateCompleted,
    evaluate,
    rate,
    record_replay,
    resume,
    train,
    write_report,
)

OVERRIDES = [*SINGLE_PROCESS_OVERRIDES, "env.worlds=4", "rollout_length=16", "stop.updates=4"]
OVERRIDES += CHEAP_UPDATE_OVERRIDES


def test_import_and_config_errors_load_no_heavy_package():
    script = """
import sys
from warband.experiments import ConfigError, run_sweep, train
for function, source in ((train, "smac-debug"), (run_sweep, "smac-debug-sweep")):
    try:
        function(source, "learning_rat=1")
    except ConfigError:
        print(sys.modules.keys() & {"matplotlib", "numba", "ray", "torch"})
"""
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert process.stdout.split() == ["set()", "set()"], process.stderr


@pytest.mark.parametrize("overrides", [{"lr": 0.1}, [("lr", 0.1)]])
def test_overrides_must_be_strings(overrides):
    with pytest.raises(TypeError, match="overrides must be strings"):
        train("smac-debug", overrides)


def test_errors_are_raised_and_leave_no_directory(tmp_path):
    with pytest.raises(ConfigError, match="lr"):
        train("smac-debug", "lr=-1", output_directory=tmp_path / "run")
    with pytest.raises(ConfigError, match="output_directory"):
        train("smac-debug", resume=True)
    with pytest.raises(CheckpointError):
        train("smac-debug", f"init_from={tmp_path / 'missing'}", output_directory=tmp_path / "run")
    with pytest.raises(CheckpointError):
        rate("nmmo-debug-eval", runs=tmp_path / "missing")
    with pytest.raises(ConfigError, match=r"eval\.episodes"):
        evaluate(TESTS_DIRECTORY / "stored/format-2", episodes=0)
    with pytest.raises(RunDirectoryError, match="is a URI"):
        RunDirectory("s3://bucket/run")
    assert not list(tmp_path.iterdir())


def test_each_call_stops_the_ray_that_it_started(no_ray, tmp_path, capfd):
    """This test precedes those that use `cluster`, which stays connected."""
    handlers = get_signal_handlers()
    assert not ray.is_initialized()
    assert train("smac-debug", OVERRIDES, output_directory=tmp_path).updates == 4
    assert not ray.is_initialized()
    assert resume(tmp_path, "stop.updates=5").updates == 5
    assert not ray.is_initialized()
    assert get_signal_handlers() == handlers
    assert capfd.readouterr().out == ""


@pytest.fixture(scope="module")
def finished_run(cluster, tmp_path_factory):
    return train("smac-debug", OVERRIDES, output_directory=tmp_path_factory.mktemp("finished"))


def test_train_returns_the_final_state_and_keeps_the_callers_ray(finished_run):
    assert ray.is_initialized()
    directory = RunDirectory(finished_run.directory)
    assert (finished_run.is_finished, finished_run.updates, finished_run.env_steps) == (
        True,
        4,
        256,
    )
    assert finished_run.weights_sha256 == directory.read_summary()["weights_sha256"]
    assert finished_run.metrics["learners"] == directory.read_metrics()[-1]["learners"]
    assert directory.read_config()["env"]["worlds"] == 4


def test_resuming_a_finished_run_returns_its_state_without_training(finished_run, tmp_path):
    for options in ({}, {"output_directory": tmp_path / "branch"}):
        result = resume(finished_run.directory, **options)
        assert vars(result) == vars(finished_run) | {"metrics": None}
    assert not list(tmp_path.iterdir())


def test_stop_event_saves_the_current_update_and_resumes_exactly(finished_run, tmp_path):
    stop_event, events, handlers = threading.Event(), [], get_signal_handlers()

    def stop_after_second_update(event):
        events.append(event)
        assert get_signal_handlers() == handlers
        if isinstance(event, UpdateCompleted) and event.metrics["updates"] == 2:
            stop_event.set()

    result = train(
        "smac-debug",
        OVERRIDES,
        output_directory=tmp_path,
        on_progress=stop_after_second_update,
        stop_event=stop_event,
    )
    assert (result.is_finished, result.updates) == (False, 2)
    started, *updates, saved = events
    assert isinstance(started, TrainingStarted)
    assert started.directory == str(tmp_path)
    assert [update.progress for update in updates] == [0.25, 0.5]
    assert saved == CheckpointSaved(updates=2, after_failure=False)
    assert resume(tmp_path).weights_sha256 == finished_run.weights_sha256


def test_keyboard_interrupt_saves_the_last_completed_update(cluster, tmp_path):
    events = []

    def interrupt_after_third_update(event):
        events.append(event)
        if isinstance(event, UpdateCompleted) and event.metrics["updates"] == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(
            "smac-debug",
            OVERRIDES,
            output_directory=tmp_path,
            on_progress=interrupt_after_third_update,
        )
    assert events[-1] == CheckpointSaved(updates=3, after_failure=True)
    assert (read_summary(tmp_path)["updates"], read_logged_updates(tmp_path)) == (3, [1, 2, 3])
    assert resume(tmp_path).is_finished  # the lock has been released


def test_functions_accept_paths_and_print_nothing(finished_run, tmp_path, capsys):
    run = RunDirectory(finished_run.directory).path
    events, csv_path = [], tmp_path / "episodes.csv"
    result = evaluate(run, "seed=3", episodes=3, csv_path=csv_path, on_progress=events.append)
    assert (result.env_id, result.greedy, result.statistics["episodes"]) == ("smac/3m", True, 3)
    assert (events[-1].finished_episodes, events[-1].total_episodes) == (3, 3)
    returns = [float(row["return"]) for row in csv.DictReader(csv_path.read_text().splitlines())]
    assert sum(returns) / 3 == pytest.approx(result.statistics["return"])

    overrides = ["env.id=smac/3m", "population=[Random]", "shards.count=0", "rating.episodes=2"]
    ratings = rate("smac-debug", overrides, runs=run)
    assert {player["name"] for player in ratings.players} == {"Random", run.name}
    assert ray.is_initialized()
    assert record_replay(run, output_path=tmp_path / "replay.html", max_steps=2).path.is_file()
    assert write_report(run, output_path=tmp_path / "report.html").path.is_file()
    assert capsys.readouterr() == ("", "")


def test_examples_in_the_manual_run(cluster, tmp_path, monkeypatch):
    page = (TESTS_DIRECTORY.parent / "docs/python.md").read_text()
    section = page[: page.index("## RLlib")]
    monkeypatch.chdir(tmp_path)

    def train_in_process(source, overrides=(), **options):
        overrides = [*overrides, *SINGLE_PROCESS_OVERRIDES, "learners.threads=1"]
        return train(source, overrides, **options)

    monkeypatch.setattr("warband.experiments.train", train_in_process)  # actors start slowly
    examples = re.findall(r"```python\n(.*?)```", section, re.DOTALL)
    assert examples
    for example in examples:
        exec(example, {})
