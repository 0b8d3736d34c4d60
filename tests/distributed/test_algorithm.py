"""`WarbandPPO` on a real local Ray. Actors take seconds to start, so tests avoid or share them."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
import ray
from cli_runner import WARBAND_EXECUTABLE
from harness import NETWORKS, TrainingHarness, are_weights_equal
from ray import tune
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.core.learner.learner import Learner
from ray.rllib.core.rl_module.rl_module import RLModule
from ray.rllib.env.env_runner import EnvRunner
from rllib_harness import RLlibHarness
from toy_algorithms import RandomWalk

from warband.common.errors import CheckpointError, ConfigError
from warband.distributed import WarbandConfig, WarbandPPO
from warband.envs import make
from warband.policies.checkpoints.format import Checkpoint

pytestmark = pytest.mark.usefixtures("cluster")
SINGLE_PROCESS = {"shards.count": 0, "learners.count": 0}
SMALL = {"env.worlds": 7, "rollout_length": 16, "network.id": "gru", "eval.episodes": 9}
STEPS_PER_UPDATE = 7 * 16


def create_config(changes):
    config = WarbandConfig.from_preset("smac-debug")
    return config.set(SMALL | {"learners": {"threads": 1, "device": "cpu"}}).set(changes)


@pytest.fixture
def build_algorithm():
    """Builds algorithms, by default without actors, and stops them after the test."""
    algorithms = []

    def build(changes=(), checkpoint=None):
        if checkpoint:
            algorithms.append(WarbandPPO.from_checkpoint(checkpoint))
        else:
            algorithms.append(create_config(SINGLE_PROCESS | dict(changes)).build_algo())
        return algorithms[-1]

    yield build
    for algorithm in algorithms:
        algorithm.stop()


def run_updates(algorithm, update_count):
    for _ in range(update_count):
        algorithm.train()
    return algorithm.get_weights()


def test_algorithm_implements_the_rllib_interfaces():
    reported_steps = []
    config = create_config(SINGLE_PROCESS | {"stop.updates": 2})
    config.callbacks(on_train_result=lambda result, **_: reported_steps.append(result["env_steps"]))
    algorithm = config.build_algo()
    assert isinstance(algorithm, WarbandPPO)
    assert isinstance(algorithm, Algorithm)
    assert isinstance(algorithm.env_runner, EnvRunner)
    assert isinstance(algorithm.learner_group._learner, Learner)
    first, second = algorithm.train(), algorithm.train()
    assert (first["done"], second["done"], second["training_iteration"]) == (False, True, 2)
    assert reported_steps == [112, 224]
    assert 224 <= second["agent_steps"] < 3 * 224
    assert second["env_runners"]["episode_return_mean"] == second["return"] > 0

    module = algorithm.get_module()
    step = make("smac/3m", worlds=2).reset()
    assert isinstance(module, RLModule)
    for forward in (module.forward_inference, module.forward_exploration):
        actions = forward({"step": step})["actions"]
        assert np.take_along_axis(step.action_mask, actions, axis=2).all()
    algorithm.stop()


def test_rllib_adapters_compute_what_the_plain_sampler_and_trainers_do():
    changes = {"population": [{"name": "b"}, {"name": "a"}], "network": NETWORKS["gru-state"]}
    adapted, plain = RLlibHarness(changes), TrainingHarness(changes)
    assert are_weights_equal(adapted.update()["weights"], plain.update()["weights"])
    minibatch = plain.build_minibatches(plain.sample().rollouts["b"])[0]
    outputs = adapted.learner.module["b"].forward_train(minibatch._asdict())
    for key in ("action_logp", "entropy", "vf_preds"):
        assert outputs[key].equal(plain.forward(minibatch)[key])


class TestOnActors:
    """One shard actor and one learner actor serve all these runs."""

    @pytest.fixture(scope="class")
    @classmethod
    def algorithm(cls, cluster):
        algorithm = create_config({}).build_algo()
        yield algorithm
        algorithm.stop()

    @pytest.mark.parametrize(
        "changes",
        [{"lag": 0}, {"lag": 1}, {"lag": 1, "algorithm": {"id": RandomWalk, "scale": 0.01}}],
        ids=["lag 0", "lag 1", "custom algorithm"],
    )
    def test_weights_equal_single_process_and_resume_exactly(
        self, algorithm, build_algorithm, tmp_path, changes
    ):
        expected = run_updates(build_algorithm(changes), 5)
        algorithm.reset_config(create_config(changes))
        assert (algorithm.placement.shards, algorithm.placement.learners) == (1, 1)
        run_updates(algorithm, 3)
        algorithm.evaluate()
        algorithm.save_to_path(tmp_path)  # at lag 1, with a rollout in flight
        assert are_weights_equal(run_updates(algorithm, 2), expected)

        algorithm.restore_from_path(tmp_path)
        assert are_weights_equal(run_updates(algorithm, 2), expected)
        single_process = build_algorithm(changes)
        single_process.restore_from_path(tmp_path)
        assert are_weights_equal(run_updates(single_process, 2), expected)
        assert single_process.counters.env_steps == 5 * STEPS_PER_UPDATE

    def test_heterogeneous_groups_train_and_a_shard_error_reaches_the_caller(
        self, algorithm, tmp_path
    ):
        changes = {"env.id": "toy_envs:TwoGroupEnv", "env.fail_at": 20, "network.critic": "obs"}
        algorithm.reset_config(create_config(changes | {"lag": 0}))
        assert algorithm.train()["learners"].keys() == {"pointers", "sliders"}
        algorithm.restore_from_path(algorithm.save_to_path(tmp_path))
        with pytest.raises(RuntimeError, match="injected failure"):
            run_updates(algorithm, 5)

    def test_stop_terminates_the_actors(self, algorithm):
        (actor,) = algorithm.env_runner_group._worker_manager.actors().values()
        algorithm.stop()
        with pytest.raises(ray.exceptions.RayActorError):
            [ray.get(actor.ping.remote()) for _ in range(10_000)]


@pytest.mark.parametrize(("lag", "is_off_policy"), [(0, [False, False]), (1, [False, True])])
def test_lag_1_samples_with_the_previous_weights(build_algorithm, lag, is_off_policy):
    algorithm = build_algorithm({"lag": lag, "epochs": 1, "minibatches": 1})
    divergences = [algorithm.train()["learners"]["allies"]["approx_kl"] for _ in range(2)]
    assert [kl > 1e-7 for kl in divergences] == is_off_policy


def test_more_shards_than_cpus_play_the_same_episodes(build_algorithm, tmp_path):
    single, sharded = build_algorithm(), build_algorithm({"shards.count": 3})
    for _ in range(3):
        expected, actual = single.train(), sharded.train()
        assert actual["agent_steps"] == expected["agent_steps"]
        expected_losses = expected["learners"]["allies"]
        assert actual["learners"]["allies"] == pytest.approx(expected_losses, abs=1e-4)
    assert sharded.evaluate()["return"] == pytest.approx(single.evaluate()["return"])
    single.restore_from_path(sharded.save_to_path(tmp_path))
    assert single.train()["agent_steps"] == sharded.train()["agent_steps"]


def test_from_checkpoint_restores_a_drawn_seed_without_pickle(build_algorithm, tmp_path):
    original = build_algorithm({"seed": None, "lr_decay": True})
    run_updates(original, 2)
    original.save_to_path(tmp_path)
    assert {path.suffix for path in tmp_path.iterdir()} == {".json", ".safetensors"}
    restored = build_algorithm(checkpoint=tmp_path)
    assert restored.settings.seed == original.settings.seed is not None
    assert are_weights_equal(run_updates(restored, 2), run_updates(original, 2))
    assert restored.iteration == 4
    assert build_algorithm({"seed": None}).settings.seed != original.settings.seed


def test_restored_run_uses_its_own_learning_rate(build_algorithm, tmp_path):
    source = build_algorithm()
    restored = build_algorithm({"lr": 0, "normalize_values": False})
    weights = run_updates(source, 2)
    restored.restore_from_path(source.save_to_path(tmp_path))
    assert are_weights_equal(run_updates(restored, 1), weights)


def test_state_without_an_algorithm_section_is_ppo(build_algorithm):
    source = build_algorithm()
    weights = run_updates(source, 1)
    state = source.get_state()
    del state["settings"]["algorithm"]
    restored = build_algorithm()
    restored.set_state(state)
    assert are_weights_equal(restored.get_weights(), weights)
    message = r"has algorithm\.id=ppo, and this run has algorithm\.id=toy_algorithms:RandomWalk"
    with pytest.raises(CheckpointError, match=message):
        build_algorithm({"algorithm.id": RandomWalk}).set_state(state)


def test_init_from_loads_only_the_weights(build_algorithm, tmp_path):
    source = build_algorithm()
    weights = run_updates(source, 2)
    changes = {"init_from": source.save_to_path(tmp_path), "seed": 5}
    algorithm = build_algorithm(changes)
    assert are_weights_equal(algorithm.get_weights(), weights)
    assert (algorithm.counters.updates, algorithm.get_state()["optimizer"]) == (0, {"allies": {}})
    with pytest.raises(CheckpointError, match="does not fit smac/8m"):
        build_algorithm(changes | {"env.id": "smac/8m"})


def test_evaluation_runs_at_multiples_of_its_interval(build_algorithm):
    algorithm = build_algorithm({"eval.every_steps": 200, "eval.worlds": 4})
    results = [algorithm.train() for _ in range(5)]
    assert [result["env_steps"] for result in results if "evaluation" in result] == [224, 448]
    assert results[1]["evaluation"]["episodes"] == 9


@pytest.mark.parametrize("layout", [SINGLE_PROCESS, {"shards.count": 2}], ids=["trial", "actors"])
def test_tune_runs_a_grid_on_reused_actors(build_algorithm, tmp_path, layout):
    learning_rates = [0.001, 0.01]
    config = create_config(layout | {"stop.updates": 3})
    results = tune.Tuner(
        "WarbandPPO",
        param_space=config.training(lr=tune.grid_search(learning_rates)),
        run_config=tune.RunConfig(storage_path=str(tmp_path), verbose=0),
        tune_config=tune.TuneConfig(reuse_actors=True, max_concurrent_trials=1),
    ).fit()
    assert not results.errors
    assert len({result.metrics["pid"] for result in results}) == 1
    assert [r.metrics["learners"]["allies"]["lr"] for r in results] == pytest.approx(learning_rates)
    last = results[-1]
    assert last.metrics["env_steps"] == 3 * STEPS_PER_UPDATE
    assert not list(Path(last.checkpoint.path).glob("*.pkl"))
    weights = Checkpoint.load(last.checkpoint.path).weights["allies"]
    for name, expected in run_updates(build_algorithm({"lr": 0.01}), 3)["allies"].items():
        assert weights[name] == pytest.approx(expected, abs=2e-3)


def test_command_line_joins_a_cluster(tmp_path):
    address = ray.get_runtime_context().gcs_address
    arguments = ["train", "smac-debug", "stop.updates=1", "learners.count=0"]
    job_count = len(ray._private.state.jobs())
    subprocess.run(
        [WARBAND_EXECUTABLE, *arguments, "--address", address, "--out", tmp_path], check=True
    )
    assert len(ray._private.state.jobs()) == job_count + 1
    assert Checkpoint.load(tmp_path).counters["updates"] == 1


def test_rllib_config_methods_change_the_settings():
    config = WarbandConfig.from_preset("smac-debug", "gamma=0.5")
    config.training(lr=1e-3, num_epochs=7, stop={"seconds": 9}).debugging(seed=4)
    config.environment("smac/8m", env_config={"continuing_episode": True})
    settings = config.env_runners(num_env_runners=2).learners(num_learners=0).settings
    assert (settings.gamma, settings.lr, settings.epochs) == (0.5, 1e-3, 7)
    assert (settings.stop.seconds, settings.seed) == (9, 4)
    env = settings.env
    assert (env.id, env.continuing_episode, env.worlds) == ("smac/8m", True, 32)
    assert (settings.shards.count, settings.learners.count) == (2, 0)
    assert WarbandConfig().update_from_dict(config.to_dict()).settings == settings
    assert config.training(optimizer="muon").settings.optimizer == "muon"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda c: c.training(gama=1), "The nearest is gamma"),
        (lambda c: c.training(gamma=99), "must be from 0 to 1"),
        (lambda c: c.set({"stop.steps": 1}), "The nearest is stop.env_steps"),
        (lambda c: c.training(minibatch_size=64), "no use for minibatch_size: use minibatches"),
        (lambda c: c.evaluation(evaluation_interval=1), "use eval.every_steps"),
        (lambda c: c.set({"env.id": "toy_envs:BitRecallEnv"}), "critic=state needs a state"),
        (lambda c: c.set({"env.worlds": 10**6, "rollout_length": 4096}), "GB of memory"),
        (
            lambda c: c.set({"algorithm.id": RandomWalk, "shards.count": 2, "learners.count": 2}),
            "RandomWalk does not support learners.count=2",
        ),
        (
            lambda c: c.set({"algorithm.id": RandomWalk, "method.id": "warband.policies:Method"}),
            "RandomWalk does not support method.id=",
        ),
    ],
)
def test_invalid_python_config_raises_config_error(change, message):
    with pytest.raises(ConfigError, match=message):
        change(create_config({})).build_algo()
