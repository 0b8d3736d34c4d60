"""Placement on a Ray that reports one GPU, whether or not the node has one."""

import os
import signal

import pytest
import ray
import torch
from harness import TrainingHarness, are_weights_equal
from rllib_harness import RLlibHarness

from warband.common.errors import ConfigError, TrainingError
from warband.distributed import WarbandConfig
from warband.distributed.cluster import placement
from warband.tune_configs import load_settings

RAY_OPTIONS = {"num_gpus": 1}
HAS_CUDA = torch.cuda.is_available()
EXPECTED_DEVICE_TEXT = "GPU (" if HAS_CUDA else "cannot use this GPU"
pytestmark = pytest.mark.usefixtures("cluster")
requires_gpu = pytest.mark.skipif(not HAS_CUDA, reason="needs a GPU")


def assert_weights_close(report, expected_report):
    for key, expected in expected_report["weights"]["all"].items():
        assert report["weights"]["all"][key] == pytest.approx(expected, abs=1e-4)


def test_learner_reserves_gpu_and_second_run_times_out(monkeypatch):
    config = WarbandConfig.from_preset("smac-debug")
    algorithm = config.build_algo()
    assert EXPECTED_DEVICE_TEXT in algorithm.device
    assert algorithm.settings.learners.device == ("gpu" if HAS_CUDA else "cpu")
    gpu_counts = algorithm.learner_group.foreach_learner(lambda _: len(ray.get_gpu_ids()))
    assert [result.get() for result in gpu_counts] == [1]
    assert algorithm.env_runner_group.foreach_env_runner(lambda _: ray.get_gpu_ids()) == [[]]
    assert algorithm.train()["updates"] == 1

    monkeypatch.setattr(placement, "RESOURCE_TIMEOUT_SECONDS", 0.5)
    with pytest.raises(ConfigError, match="needs 1 GPU, but only 0 of 1 is free"):
        config.build_algo()
    monkeypatch.undo()
    for changes in ({}, {"shards.count": 0}):  # on the same actors, and then on new ones
        algorithm.reset_config(config.copy(copy_frozen=False).set(changes))
        assert algorithm.train()["updates"] == 1
    algorithm.stop()


@pytest.mark.skipif(HAS_CUDA, reason="needs a torch without a GPU")
def test_requiring_gpu_without_cuda_is_rejected():
    config = WarbandConfig.from_preset("smac-debug", "shards.count=0", "learners.count=0")
    with pytest.raises(ConfigError, match="a CUDA build of torch"):
        config.set({"learners.device": "gpu"}).build_algo()


@requires_gpu
def test_training_on_gpu_improves_return():
    algorithm = WarbandConfig.from_preset("smac-debug").build_algo()
    assert algorithm.device.startswith("GPU")
    returns = [algorithm.train()["return"] for _ in range(40)]
    assert returns[-1] > returns[1] + 2
    algorithm.stop()


@requires_gpu
def test_gpu_learner_in_nccl_group_of_one_matches_single_learner():
    """NCCL needs a GPU for each learner, so one GPU can test no larger group."""
    changes = {"learners.device": "gpu", "normalize_values": True}
    single = TrainingHarness(changes)
    distributed = RLlibHarness(changes)
    distributed.learner.init_process_group(*distributed.learner.create_store(), learner_count=1)
    try:
        assert torch.distributed.get_backend() == "nccl"
        assert_weights_close(distributed.update(), single.update())
    finally:
        torch.distributed.destroy_process_group()


@requires_gpu
def test_gpu_graphs_handle_changing_batch_size():
    graphed = TrainingHarness({"learners": {"device": "gpu", "cuda_graphs": True}})
    eager = TrainingHarness({"learners": {"device": "gpu", "cuda_graphs": False}})
    large = TrainingHarness()
    small = TrainingHarness({"env.worlds": 3})
    for source in (large, small, large):
        sample = source.sample()
        assert_weights_close(graphed.update(sample), eager.update(sample))


@requires_gpu
def test_gpu_out_of_memory_error_names_setting():
    overrides = ["shards.count=0", "learners.count=0", "env.worlds=2000", "minibatches=1"]
    config = WarbandConfig.from_preset("smac-debug", *overrides, "network.hidden=[4096]")
    algorithm = config.build_algo()
    torch.cuda.set_per_process_memory_fraction(0.002)  # limits only this process
    try:
        with pytest.raises(TrainingError, match=r"ran out of GPU memory\. Increase minibatches"):
            algorithm.train()
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
        algorithm.stop()


@requires_gpu
def test_killed_gpu_learner_is_rebuilt_without_changing_result():
    config = WarbandConfig.from_preset("smac-debug", "shards.count=0")
    final_weights = []
    for kill_count in (0, 1):
        algorithm = config.build_algo()
        algorithm.train()
        if kill_count:
            (learner,) = algorithm.learner_group._workers
            os.kill(ray.get(learner.apply.remote(lambda _: os.getpid())), signal.SIGKILL)
        assert algorithm.train()["cluster"]["learner_restarts"] == kill_count
        final_weights.append(algorithm.get_weights())
        algorithm.stop()
    assert are_weights_equal(*final_weights)


def test_concurrent_trials_share_gpu(command, tmp_path):
    overrides = ["stop.updates=3", "eval.episodes=8", "sweep.seeds=1"]
    result = command("sweep", "smac-debug-sweep", *overrides, "--out", tmp_path)
    assert result.exit_code == 0, result.output
    assert "2 at a time" in result.stdout
    trial_directories = list(tmp_path.glob("trials/*"))
    assert len(trial_directories) == 4
    for directory in trial_directories:
        assert load_settings(directory / "config.yaml").learners.gpu_share == 0.5
        assert EXPECTED_DEVICE_TEXT in (directory / "run.json").read_text()
