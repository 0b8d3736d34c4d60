"""The commands, run as a user runs them."""

import hashlib
import io
import json
import os
import re
import shutil
import signal
import socket
import subprocess
from pathlib import Path
from typing import NamedTuple

import psutil
import pytest
from cli_runner import TESTS_DIRECTORY, WARBAND_EXECUTABLE, invoke_cli
from rich.console import Console
from run_helpers import read_all_files, read_logged_updates, read_metrics, read_summary

from warband.cli.progress import WINDOW_UPDATES, ProgressDisplay
from warband.policies.checkpoints.format import Checkpoint
from warband.tune_configs import load_settings

# Every Python process of a run loads this. It logs connections, and blocks all but loopback.
CONNECTION_AUDIT_MODULE = """
import os, sys

def audit_connection(event, arguments):
    if event == "socket.getaddrinfo":
        host = arguments[0]
    elif event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return
    write_log(f"host {host}")
    if host not in (None, "127.0.0.1", "::1", "localhost"):
        raise OSError(f"blocked {host}")

def write_log(text):
    with open(os.environ["AUDIT_LOG"], "a") as log:
        print(text, file=log)

write_log("process " + " ".join(os.path.basename(word) for word in sys.orig_argv[:3]))
sys.addaudithook(audit_connection)
"""

USER_ENV_MODULE = """
import numpy as np
from toy_envs import TwoGroupEnv

class Stateful(TwoGroupEnv):
    def get_state(self):
        return {"marker": np.zeros(self.worlds)}

    def set_state(self, state):
        pass
"""


class AuditedRun(NamedTuple):
    directory: Path
    output: str
    listening_addresses: set[str]
    audit_lines: set[str]
    child_processes: set[psutil.Process]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Train `smac-debug` without any of Ray's variables set, and audit its sockets."""
    home = tmp_path_factory.mktemp("cli")
    (home / "sitecustomize.py").write_text(CONNECTION_AUDIT_MODULE)
    env = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    python_path = os.pathsep.join([str(home), *filter(None, [env.get("PYTHONPATH")])])
    env |= {"HOME": str(home), "PYTHONPATH": python_path, "AUDIT_LOG": str(home / "audit.log")}
    overrides = ["checkpoint.every_updates=4", "checkpoint.keep=2"]
    command = [WARBAND_EXECUTABLE, "train", "smac-debug", *overrides]
    addresses, children = set(), set()
    with open(home / "output", "w") as file:
        process = psutil.Popen(command, cwd=home, env=env, stdout=file, stderr=file)
        while psutil.wait_procs([process], timeout=0.5)[1]:
            children |= set(process.children(recursive=True))
            pids = {process.pid} | {child.pid for child in children}
            addresses |= {
                connection.laddr.ip
                for connection in psutil.net_connections()
                if connection.pid in pids and connection.status == "LISTEN"
            }
    output = (home / "output").read_text()
    assert process.returncode == 0, output
    (directory,) = (home / "runs").iterdir()
    audit_lines = set((home / "audit.log").read_text().splitlines())
    return AuditedRun(directory, output, addresses, audit_lines, children)


def assert_processes_exit(processes, timeout):
    _, remaining = psutil.wait_procs(processes, timeout=timeout)
    assert not [process for process in remaining if process.status() != psutil.STATUS_ZOMBIE]


def test_local_run_uses_only_loopback_and_leaves_no_process(run):
    assert run.listening_addresses
    assert run.listening_addresses <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    assert any("dashboard.py" in line for line in run.audit_lines), "Ray's head must be audited"
    hosts = {line.split()[1] for line in run.audit_lines if line.startswith("host")}
    assert hosts <= {"None", "127.0.0.1", "::1", "localhost"}
    assert_processes_exit(run.child_processes, timeout=10)


def test_piped_output_is_plain_lines(run):
    lines = run.output.splitlines()
    assert "\x1b" not in run.output
    assert "32 worlds in 1 shard, learner on " in lines[0]
    assert all(part in lines[-2] for part in ("100%", "steps/s", "left", "win rate", "learning"))
    assert lines[-1].startswith("Finished after 20,480 steps")


def test_run_directory_has_summary_checkpoints_and_metrics(run):
    summary = read_summary(run.directory)
    assert summary["env_steps"] == 20_480 < summary["agent_steps"] < 3 * 20_480
    assert summary["train_seconds"] > 0
    weights = (run.directory / summary["checkpoint"] / "weights.safetensors").read_bytes()
    assert summary["weights_sha256"] == hashlib.sha256(weights).hexdigest()
    expected = {"update-000000016", "update-000000020", Path(summary["best"]["checkpoint"]).name}
    assert set(os.listdir(run.directory / "checkpoints")) == expected

    run_info = json.loads((run.directory / "run.json").read_text())
    assert run_info["command"][:3] == ["warband", "train", "smac-debug"]
    assert {"ray", "torch", "warband"} <= run_info["versions"].keys()
    assert load_settings(run.directory / "config.yaml").learners.device in ("cpu", "gpu")

    records = read_metrics(run.directory)
    assert [record["updates"] for record in records] == list(range(1, 21))
    assert records[-1]["return"] > records[1]["return"] + 1


def create_metrics(update_number, seconds):
    """Return the record of an update of 1,000 steps that took `seconds`."""
    return {
        "env_steps": 1000 * update_number,
        "agent_steps": 2500 * update_number,
        "train_seconds": 61.0,
        "episodes": 10,
        "return": 12.345,
        "win_rate": 0.625,
        "learners": {"allies": {}},
        "seconds": {"environment": seconds / 4, "learning": seconds / 2, "total": seconds},
    }


def render_rows(display):
    """Return the cells of each line of the live view, without its bars."""
    screen = io.StringIO()
    Console(file=screen, width=100).print(display)
    lines = re.sub("[━╸╺]", "", screen.getvalue()).splitlines()
    return [re.split(r"\s{2,}", line.strip()) for line in lines if line.strip()]


def test_live_view_shows_each_value_under_its_label():
    display = ProgressDisplay(initial_env_steps=9000)
    display.add_update(create_metrics(10, seconds=0.5), progress=0.25)
    assert render_rows(display) == [
        ["steps", "steps/s", "agent steps", "time", "left", "return", "win rate"],
        ["10,000", "2,000", "25,000", "0:01:01", "0:03:03", "12.35", "62.5%"],
        ["progress", "25%"],
        ["environment", "25%"],
        ["learning", "50%"],
    ]


def test_live_view_accepts_the_metrics_of_a_real_run(run):
    display, metrics = ProgressDisplay(), read_metrics(run.directory)[9]
    display.add_update(metrics, progress=0.5)
    labels, values, *bars = render_rows(display)
    cells = dict(zip(labels, values, strict=True))
    assert (cells["steps"], cells["return"]) == ("10,240", f"{metrics['return']:.2f}")
    assert [bar[0] for bar in bars] == ["progress", "environment", "inference", "learning"]


def test_progress_line_averages_recent_updates_and_keeps_the_last_evaluation():
    display = ProgressDisplay()
    display.add_update(create_metrics(1, seconds=100) | {"evaluation": {"return": 7.0}}, 0)
    for update_number in range(2, WINDOW_UPDATES + 2):
        display.add_update(create_metrics(update_number, seconds=0.25), progress=0)
    assert display.format_line() == (
        "steps 21,000  steps/s 4,000  agent steps 52,500  time 0:01:01  return 12.35"
        "  win rate 62.5%  eval return 7.00  (environment 25%, learning 50%)"
    )


def test_eval_prints_intervals_and_does_not_depend_on_batch_size(run):
    result = json.loads(invoke_cli("eval", run.directory, "--episodes", 300, "--json").stdout)
    assert result["episodes"] == 300
    for key in ("return", "length", "win_rate"):
        assert result[f"{key}_ci95"][0] <= result[key] <= result[f"{key}_ci95"][1]
    overrides = ["eval.episodes=300", "eval.worlds=77"]
    rebatched = json.loads(invoke_cli("eval", result["checkpoint"], *overrides, "--json").stdout)
    assert rebatched["return"] == pytest.approx(result["return"])
    output = invoke_cli("eval", run.directory, "eval.greedy=false", "seed=2").stdout
    assert "100 sampled episodes of smac/3m (simulated)" in output


def test_train_never_overwrites_an_existing_run(run):
    expected = read_all_files(run.directory)
    result = invoke_cli("train", "smac-debug", "--out", run.directory)
    assert result.exit_code == 2
    assert "is in use" in result.stderr
    assert read_all_files(run.directory) == expected


def test_user_errors_print_one_line_and_leave_no_files(run, no_ray, tmp_path):
    damaged = shutil.copytree(run.directory, tmp_path / "damaged")
    (damaged / "checkpoints/update-000000020/optimizer.safetensors").unlink()
    train = ["train", "smac-debug", "--out", tmp_path / "new"]
    with socket.socket() as unused:  # bound, so that nothing else has its port, but not listening
        unused.bind(("127.0.0.1", 0))
        unused_address = f"127.0.0.1:{unused.getsockname()[1]}"
        for arguments, message in [
            (["eval", damaged], "optimizer.safetensors is missing"),
            (["eval", tmp_path / "missing"], "is not a directory"),
            (["eval", run.directory, "env.id=smac/8m"], "does not fit smac/8m"),
            (["eval", run.directory, "lr=0.1"], "lr has no effect here"),
            ([*train, "--address", "127.0.0.1"], "it must be HOST:PORT"),
            ([*train, "--address", unused_address], "cannot reach a Ray cluster"),
            (["train", "smac-5m"], "Did you mean smac-5m6m"),
            (["train", tmp_path / "missing.yaml"], "No such file"),
            ([*train, f"init_from={damaged}"], "optimizer.safetensors is missing"),
            ([*train, f"init_from={run.directory}", "env.id=smac/8m"], "does not fit smac/8m"),
        ]:
            result = invoke_cli(*arguments)
            assert (result.exit_code, result.stderr.count("\n")) == (2, 1), result.stderr
            assert message in result.stderr
    assert os.listdir(tmp_path) == ["damaged"]


def test_signals_to_every_process_save_a_run_of_a_user_environment(tmp_path):
    shutil.copy(TESTS_DIRECTORY / "support/toy_envs.py", tmp_path)
    (tmp_path / "user_env.py").write_text(USER_ENV_MODULE)
    directory = tmp_path / "run"
    overrides = ["env.id=user_env:Stateful", "network.critic=obs", "stop.env_steps=null"]
    overrides += ["learners.count=0", "learners.device=cpu", "learners.threads=1"]
    overrides += ["wandb.project=toys"]
    variables = {"MODE": "offline", "DIR": str(tmp_path), "ERROR_REPORTING": "false"}
    process = psutil.Popen(
        [WARBAND_EXECUTABLE, "train", "smac-debug", *overrides, "--out", directory],
        cwd=tmp_path,
        env=os.environ | {f"WANDB_{name}": value for name, value in variables.items()},
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )
    next(line for line in process.stdout if "steps/s" in line)
    children = process.children(recursive=True)
    try:
        for child in children:
            if "wandb" not in child.name():  # only Ray's processes are protected from SIGTERM
                child.terminate()  # as `scancel` does
        os.killpg(process.pid, signal.SIGINT)  # as a terminal does
        assert "Stopped after" in process.communicate(timeout=60)[0]
        assert process.returncode == 130
        assert_processes_exit(children, timeout=3)
    finally:
        for remaining in psutil.wait_procs([process, *children], timeout=0)[1]:
            remaining.kill()

    summary = read_summary(directory)
    assert not summary["finished"]
    assert summary["updates"] == read_logged_updates(directory)[-1]
    assert Checkpoint.load(directory).worlds  # only a shard that is still alive returns these
    (wandb_log,) = tmp_path.glob("wandb/offline-run-*/*.wandb")
    assert all(text in wandb_log.read_bytes() for text in (b"toys", b"learners/sliders/entropy"))
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(tmp_path)
        result = json.loads(invoke_cli("eval", directory, "--json").stdout)
    assert result["groups"].keys() == {"pointers", "sliders"}


def test_list_prints_every_name_in_its_section_with_a_description():
    sections = {}
    for block in invoke_cli("list").stdout.split("\n\n"):
        title, *lines = block.splitlines()
        sections[title] = dict(line.split(maxsplit=1) for line in lines)  # each has a description
    for title, name in (("Presets", "presets"), ("Sweeps", "sweeps")):
        files = (TESTS_DIRECTORY.parent / "tune_configs" / name).glob("*.yaml")
        expected = {path.stem: path.read_text().splitlines()[0][2:] for path in files}
        assert sections[title] == expected
    presets = {"fcmnet-5m6m", "fcmnet-5m6m-fast", "smac-5m6m", "smac-debug"}
    assert presets <= sections["Presets"].keys()
    assert {"smac/25m", "nmmo", "pathfinding"} <= sections["Environments"].keys()
    assert [name for name in sections["Environments"] if name.startswith("sc2/")] == ["sc2/MAP"]
    assert {"mlp", "lstm", "gru", "fcmnet", "nmmo", "MODULE:CLASS"} <= sections["Networks"].keys()
    assert "Random" in sections["Scripted players"]
    assert "Forage" in sections["Scripted players of nmmo"]
    assert "Forage" not in sections["Scripted players of smac"]
