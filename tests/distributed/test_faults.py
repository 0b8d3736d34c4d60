"""Recovery from actors that are killed or hang, and from environments that fail."""

import os
import signal
import time
from types import SimpleNamespace

import psutil
import pytest
import ray
import torch
from harness import DEFAULT_SETTINGS, are_weights_equal
from ray.exceptions import ObjectStoreFullError
from rllib_harness import build_learner

from warband.common.errors import TrainingError
from warband.distributed import WarbandConfig
from warband.distributed.actors import raise_if_out_of_memory

pytestmark = pytest.mark.usefixtures("cluster")
GRU = {"network.id": "gru", "lag": 1, "learners": {"device": "cpu", "threads": 1}}
TWO_SHARDS = {"shards.count": 2, "learners.count": 0, "env.id": "toy_envs:FaultInjectionEnv"}
TRAIN_TIMEOUT_SECONDS = 120


def create_config(changes):
    return WarbandConfig().set(DEFAULT_SETTINGS).set(GRU).set(changes)


@pytest.fixture
def build_algorithm():
    algorithms = []

    def build_algorithm(changes):
        algorithms.append(create_config(changes).build_algo())
        return algorithms[-1]

    yield build_algorithm
    for algorithm in algorithms:
        algorithm.stop()


def train_until(algorithm, condition, interval_seconds=0.05):
    """Return the first result that meets `condition`. Sleeps leave CPU time to starting actors."""
    deadline = time.monotonic() + TRAIN_TIMEOUT_SECONDS
    while not condition(result := algorithm.train()):
        assert time.monotonic() < deadline
        time.sleep(interval_seconds)
    return result


def get_pids(actors):
    return ray.get([actor.apply.remote(lambda _: os.getpid()) for actor in actors])


@pytest.fixture(scope="class")
def algorithm(cluster):
    algorithm = create_config(TWO_SHARDS).build_algo()
    yield algorithm
    algorithm.stop()


class TestShardFaults:
    """These tests share the two shard actors of `algorithm`, which take seconds to start."""

    def test_max_lag_drops_rollouts_of_slow_shard(self, algorithm):
        algorithm.reset_config(
            create_config(TWO_SHARDS | {"env.delay_seconds": 0.15, "shards.max_lag": 2})
        )
        results = []

        def has_dropped_rollout(result):
            results.append(result)
            return result["cluster"]["dropped_rollouts"]

        train_until(algorithm, has_dropped_rollout)
        assert len(results) > 3
        assert max(result["cluster"]["lag"] for result in results) <= 2
        assert results[-1]["env_steps"] == len(results) * 3 * 12  # all from the fast shard

    def test_env_exception_restarts_episodes_until_it_recurs(self, algorithm, tmp_path, caplog):
        fault_file = tmp_path / "fault"
        algorithm.reset_config(create_config(TWO_SHARDS | {"env.fault_path": str(fault_file)}))
        fault_file.write_text("raise once")
        train_until(algorithm, lambda result: result["cluster"]["shard_restarts"])
        assert 'raise KeyError("transient fault")' in caplog.text
        fault_file.write_text("raise")
        with pytest.raises(KeyError, match="persistent fault"):
            train_until(algorithm, lambda result: False)

    def test_killed_or_hung_shard_is_replaced_while_training_continues(self, algorithm):
        changes = {"shards.deadline_seconds": 4, "eval.episodes": 2}
        algorithm.reset_config(create_config(TWO_SHARDS | changes))
        actors = algorithm.env_runner_group._worker_manager.actors()
        assert algorithm.train()["env_steps"] == 5 * 12
        for restart_count, signal_number in enumerate((signal.SIGKILL, signal.SIGSTOP), 1):
            process = psutil.Process(get_pids(actors.values())[1])
            process.send_signal(signal_number)
            degraded = train_until(algorithm, lambda result: result["cluster"]["shards"] == 1)
            assert degraded["cluster"]["shard_restarts"] == restart_count
            assert algorithm.train()["env_steps"] - degraded["env_steps"] == 2 * 12
            assert not algorithm.create_checkpoint().worlds
            train_until(algorithm, lambda result: result["cluster"]["shards"] == 2, 0.5)
            train_until(algorithm, lambda _, process=process: not process.is_running())
        names = ray.get([actor.apply.remote(repr) for actor in actors.values()])
        assert names == [f"shard {index} of toy_envs:FaultInjectionEnv" for index in range(2)]

        algorithm.create_checkpoint()  # waits for pending rollouts, so only the evaluation hangs
        os.kill(get_pids(actors.values())[0], signal.SIGSTOP)
        assert algorithm.evaluate()["episodes"] == 2
        assert algorithm.env_runner_group.restart_count == 3


def test_two_learners_match_one_learner_even_if_one_is_killed(build_algorithm):
    changes = {"shards.count": 2, "normalize_values": True, "network.normalize_inputs": True}
    algorithm = build_algorithm(changes | {"learners.count": 2})
    learner_group = algorithm.learner_group
    reference = build_learner(GRU | changes)
    reference.set_state(learner_group.state)
    update_group = learner_group.update

    def update_both(batch_refs, timesteps):
        reference.update(training_data=SimpleNamespace(batch_refs=batch_refs), timesteps=timesteps)
        return update_group(batch_refs=batch_refs, timesteps=timesteps)

    learner_group.update = update_both
    for _ in range(3):
        algorithm.train()
    pids = get_pids(learner_group._workers)
    listening_addresses = {
        connection.laddr.ip
        for pid in pids
        for connection in psutil.Process(pid).net_connections()
        if connection.status == "LISTEN"
    }
    assert listening_addresses <= {"127.0.0.1", "::ffff:127.0.0.1"}

    os.kill(pids[1], signal.SIGKILL)
    for _ in range(3):
        result = algorithm.train()
    assert (result["updates"], result["env_steps"]) == (6, 360)
    assert result["cluster"]["learner_restarts"] == 1
    for component, policies in reference.get_state().items():
        for key, expected in policies["all"].items():
            assert learner_group.state[component]["all"][key] == pytest.approx(expected, abs=1e-5)
    actors = learner_group._workers
    assert ray.get([actor.apply.remote(repr) for actor in actors]) == ["learner 0", "learner 1"]
    states = ray.get([actor.get_state.remote() for actor in actors])
    assert are_weights_equal(states[0]["rl_module"], states[1]["rl_module"])


def test_hung_learner_is_rebuilt_and_repeats_its_update(build_algorithm):
    reference = build_algorithm({"shards.count": 0, "learners.count": 0})
    algorithm = build_algorithm({"shards.count": 0, "learners.deadline_seconds": 3})
    algorithm.train()
    reference.train()
    os.kill(*get_pids(algorithm.learner_group._workers), signal.SIGSTOP)
    assert algorithm.train()["cluster"]["learner_restarts"] == 1
    reference.train()
    assert are_weights_equal(algorithm.get_weights(), reference.get_weights())


def test_evaluation_result_is_independent_of_progress_interval(build_algorithm, monkeypatch):
    changes = {"env.id": "smac/3m", "eval": {"episodes": 5, "worlds": 2}}
    algorithm = build_algorithm(changes | {"shards.count": 0, "learners.count": 0})
    expected = algorithm.evaluate()
    monkeypatch.setattr("warband.distributed.env_runners.runner.PROGRESS_INTERVAL_SECONDS", 0)
    shard = algorithm.env_runner_group.local_env_runner
    assert shard.evaluate(weights=algorithm.get_weights(), seed=1, episodes=range(5)) == (0, 1)
    assert algorithm.evaluate() == expected


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (
            "nan obs",
            r"world 4, agent \d of all has NaN or infinity in its observation 'obs' at \[2\]",
        ),
        ("inf state", r"in world 1, all has NaN or infinity in its state at \[4\]"),
        ("nan reward", r"in world 0, agent \d of all has NaN or infinity in its reward\."),
        ("nan final", "in its final observation 'obs'"),
        ("no action", r"agent \d of all has no legal action on head 1"),
        ("shape", r"observation 'obs' in shape \(5, 3, 3\), and its spec says \(5, 3, 4\)"),
        ("huge reward", "_loss of all is not finite at update 2, which is discarded"),
    ],
)
def test_invalid_values_are_located_and_never_checkpointed(
    build_algorithm, tmp_path, fault, message
):
    fault_file = tmp_path / "fault"
    env = {"id": "toy_envs:FaultInjectionEnv", "fault_path": str(fault_file)}
    algorithm = build_algorithm({"env": env, "shards.count": 0, "learners.count": 0})
    algorithm.train()
    expected = algorithm.create_checkpoint()
    fault_file.write_text(fault)
    with pytest.raises(TrainingError, match=message):
        algorithm.train()
    checkpoint = algorithm.create_checkpoint()
    assert are_weights_equal(checkpoint.weights, expected.weights)
    assert are_weights_equal(checkpoint.optimizer, expected.optimizer)


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (torch.OutOfMemoryError(), "GPU memory. Increase minibatches"),
        (ObjectStoreFullError(), "object store memory. Reduce env.worlds"),
        (MemoryError(), "memory. Reduce shards.count"),
    ],
)
def test_out_of_memory_error_names_settings_to_change(error, message):
    task_error = ray.exceptions.RayTaskError("update", "", error).as_instanceof_cause()
    with pytest.raises(TrainingError, match=message):
        raise_if_out_of_memory(task_error, "the learner")
