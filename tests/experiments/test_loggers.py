"""What TensorBoard and the real W&B client receive, read back from their files."""

import json
import socket
import struct

import pytest
import wandb
from PIL import Image
from run_helpers import CHEAP_UPDATE_OVERRIDES, SINGLE_PROCESS_OVERRIDES, read_metrics
from sweep_helpers import run_trials_in_process
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from wandb.proto.wandb_internal_pb2 import Record

from warband.distributed import WarbandConfig
from warband.distributed.loggers import wandb as wandb_logger
from warband.experiments import ConfigError, resume, run_sweep, train

OVERRIDES = [*SINGLE_PROCESS_OVERRIDES, "learners.device=cpu", "wandb.project=toys"]
OVERRIDES += ["env.worlds=2", "rollout_length=16", "eval.episodes=2", "stop.updates=3"]
OVERRIDES += CHEAP_UPDATE_OVERRIDES
API_KEY = "0123456789abcdef" * 2 + "01234567"

pytestmark = pytest.mark.usefixtures("cluster")


@pytest.fixture
def read_wandb_runs(monkeypatch, tmp_path):
    """Configure W&B, and yield a function that returns each run's records, oldest run first."""
    with socket.socket() as unused:  # bound but not listening, so it refuses every connection
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}"
        variables = {"MODE": "offline", "BASE_URL": url, "ERROR_REPORTING": "false"}
        variables |= dict.fromkeys(("DIR", "CONFIG_DIR", "CACHE_DIR"), str(tmp_path))
        for name, value in (variables | {"API_KEY": API_KEY}).items():
            monkeypatch.setenv(f"WANDB_{name}", value)
        monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
        monkeypatch.setattr(wandb_logger.WandbLogger, "_is_server_unavailable", False)

        def read_runs():
            wandb.teardown()
            paths = tmp_path.glob("wandb/offline-run-*/*.wandb")
            paths = sorted(paths, key=lambda path: path.stat().st_mtime)
            return [list(parse_records(path.read_bytes())) for path in paths]

        yield read_runs
        wandb.teardown()


def parse_records(data):
    """Parse a `.wandb` file: a 7-byte header, and then a LevelDB log with 32 kB blocks."""
    header_size, block_size = 7, 32768
    offset, payload = header_size, b""
    while offset < len(data):
        if (padding := -offset % block_size) < header_size:
            offset += padding
        size, fragment_type = struct.unpack_from("<HB", data, offset + 4)
        offset += header_size + size
        payload += data[offset - size : offset]
        if fragment_type in (1, 4):  # a complete record, or its last fragment
            yield Record.FromString(payload)
            payload = b""


def get_run_info(records):
    return next(record.run for record in records if record.HasField("run"))


def get_history(records):
    return [
        {
            "/".join(item.nested_key) or item.key: json.loads(item.value_json)
            for item in record.history.item
        }
        for record in records
        if record.HasField("history")
    ]


def test_resumed_run_continues_its_wandb_and_tensorboard_curves(read_wandb_runs, tmp_path):
    directory = tmp_path / "run"
    labels = ["wandb.entity=lab", "wandb.group=g", "wandb.tags=[a, b]"]
    train("smac-debug", [*OVERRIDES, *labels], output_directory=directory)
    resume(directory, "stop.updates=5")
    expected = [
        (record["env_steps"], record["learners"]["allies"]["entropy"])
        for record in read_metrics(directory)
    ]

    first, second = read_wandb_runs()
    run = get_run_info(first)
    assert (run.project, run.entity, run.run_group, run.tags) == ("toys", "lab", "g", ["a", "b"])
    assert get_run_info(second).run_id == run.run_id
    assert get_run_info(second).resume  # this makes `wandb sync` append to the history
    config = {item.key: json.loads(item.value_json) for item in run.config.update}
    assert (config["seed"], config["learners"]["device"]) == (1, "cpu")
    history = get_history(first + second)
    assert [(record["_step"], record["learners/allies/entropy"]) for record in history] == expected
    files = [path for path in directory.rglob("*") if path.is_file()]
    assert not any(API_KEY.encode() in path.read_bytes() for path in files)

    # Simulate a kill before the last checkpoint, so that two updates are logged again.
    (directory / "checkpoints/update-000000005").rename(tmp_path / "removed")
    resume(directory, ["stop.updates=5", "wandb.project=null"])
    assert len(read_wandb_runs()) == 2
    events = EventAccumulator(str(directory / "tensorboard")).Reload()
    assert [(point.step, point.value) for point in events.Scalars("losses/entropy")] == expected
    tags = {"charts/episodic_return", "charts/SPS", "charts/learning_rate", "losses/clipfrac"}
    assert tags <= set(events.Tags()["scalars"])


@pytest.mark.parametrize("failure", ["no login", "outage"])
def test_wandb_falls_back_to_offline_logging(read_wandb_runs, monkeypatch, tmp_path, failure):
    monkeypatch.delenv("WANDB_MODE")
    monkeypatch.setattr(wandb_logger, "WANDB_TIMEOUT_SECONDS", 2)
    if failure == "no login":
        monkeypatch.delenv("WANDB_API_KEY")
    assert train("smac-debug", OVERRIDES, output_directory=tmp_path / "run").is_finished
    (records,) = read_wandb_runs()
    assert [record["updates"] for record in get_history(records)] == [1, 2, 3]


def test_algorithm_logs_to_wandb_without_a_run_directory(read_wandb_runs):
    algorithm = WarbandConfig.from_preset("smac-debug", *OVERRIDES).build_algo()
    algorithm.train()
    algorithm.stop()
    (records,) = read_wandb_runs()
    assert [record["updates"] for record in get_history(records)] == [1]


def test_sweep_trials_are_wandb_runs_of_one_group(read_wandb_runs, tmp_path, monkeypatch):
    run_trials_in_process(monkeypatch)
    plan = ["sweep.space.lr={grid: [0.01, 0.02]}", "sweep.seeds=1", "sweep.concurrency=1"]
    run_sweep("smac-debug", [*OVERRIDES, *plan], output_directory=tmp_path / "rates")
    logged = [
        (get_run_info(records).run_group, get_history(records)[-1]["learners/allies/lr"])
        for records in read_wandb_runs()
    ]
    assert logged == [("rates", pytest.approx(0.01)), ("rates", pytest.approx(0.02))]


def test_evaluation_logs_a_clip_of_its_first_episode(read_wandb_runs, tmp_path):
    overrides = [*OVERRIDES, "wandb.clips=true", "env.id=pathfinding", "env.horizon=6"]
    with pytest.raises(ConfigError, match=r"eval\.every_steps"):
        train("smac-debug", overrides)
    train("smac-debug", [*overrides, "eval.every_steps=64"], output_directory=tmp_path / "run")
    (records,) = read_wandb_runs()
    has_clip = ["evaluation/clip/path" in record for record in get_history(records)]
    assert has_clip == [False, True, False]
    (clip,) = tmp_path.glob("wandb/offline-run-*/files/media/videos/**/*.gif")
    with Image.open(clip) as gif:
        assert gif.n_frames > 6
