"""Each of PPO's settings takes effect, and each type of policy learns."""

import numpy as np
import pytest
import torch
from harness import NETWORKS, SMALL_FCMNET, SMALL_NMMO, TrainingHarness, are_weights_equal

from warband.common.errors import TrainingError
from warband.policies.algorithms.base import UpdateContext
from warband.policies.algorithms.ppo.minibatches import TrainBatch

TOY = {"seed": 0, "rollout_length": 12, "bptt_steps": 3, "epochs": 2, "lr": 0.01, "gamma": 0.9}
TWO_POLICIES = {"population": [{"name": "a"}, {"name": "b", "share": 2}], "network.id": "gru"}
SETUPS = {name: {"network": network} for name, network in NETWORKS.items()}
SETUPS |= {"nmmo": SMALL_NMMO, "two policies": TWO_POLICIES}


def measure_max_weight_changes(changes, progress=0.0):
    """Return the actor's and the critic's. Adam's first step changes a weight by `lr`."""
    harness = TrainingHarness({"minibatches": 1, "adam_eps": 1e-12} | changes)
    before = harness.weights["all"]
    after = harness.update(progress=progress)["weights"]["all"]
    deltas = {name: abs(after[name] - before[name]).max() for name in before}
    return [
        max(delta for name, delta in deltas.items() if "critic" not in name),
        max(delta for name, delta in deltas.items() if "critic" in name),
    ]


def copy_training_state(source, target):
    target.trainers.set_weights(source.weights)
    target.trainers.load_state_dict(source.trainers.state_dict())


def test_adam_resumes_from_muon_state_with_a_normal_step_size():
    changes = {"network.hidden": [32, 32], "minibatches": 1, "lr": 0.01}
    muon = TrainingHarness(changes | {"optimizer": "muon"})
    adam = TrainingHarness(changes | {"optimizer": "adam"})
    name = "network.actor.layers.2.weight"
    for _ in range(5):
        before = muon.update()["weights"]["all"][name]
    copy_training_state(muon, adam)
    sample = muon.sample()
    after_muon = muon.update(sample)["weights"]["all"][name]
    after_adam = adam.update(sample)["weights"]["all"][name]
    assert 0 < abs(after_adam - before).max() < 0.015
    assert abs(after_adam - after_muon).max() > 0.001


@pytest.mark.parametrize(
    ("changes", "progress", "expected"),
    [
        ({}, 0.5, [0.01, 0.01]),
        ({"critic_lr": 0}, 0, [0.01, 0]),
        ({"critic_lr": 0.04, "lr_decay": True, "stop.updates": 4}, 0.75, [0.0025, 0.01]),
    ],
)
def test_learning_rates_and_decay_set_the_step_size(changes, progress, expected):
    actual = measure_max_weight_changes({"lr": 0.01} | changes, progress)
    assert actual == pytest.approx(expected, rel=1e-3)


def test_large_adam_eps_shrinks_the_step():
    assert max(measure_max_weight_changes({"lr": 0.01, "adam_eps": 1})) < 0.005


@pytest.mark.parametrize(("separately", "expected_norm"), [(False, 0.01), (True, 0.01 * 2**0.5)])
def test_grad_clip_limits_the_gradient_norm(separately, expected_norm):
    harness = TrainingHarness({"minibatches": 1, "grad_clip": 0.01, "grad_clip_apart": separately})
    assert harness.update()["losses"]["all"]["grad_norm"] > 0.1
    gradient = torch.cat([parameter.grad.flatten() for parameter in harness.policy.parameters()])
    assert gradient.norm().item() == pytest.approx(expected_norm, rel=1e-3)


def test_entropy_decay_scales_entropy_weight():
    decaying = TrainingHarness({"entropy_weight": 2, "entropy_decay": True, "stop.updates": 4})
    fixed = TrainingHarness({"entropy_weight": 0.5})
    assert are_weights_equal(decaying.update(progress=0.75)["weights"], fixed.update()["weights"])


def test_disabling_gae_equals_lambda_1():
    without_gae = TrainingHarness({"gae": False}).update()["weights"]
    assert are_weights_equal(without_gae, TrainingHarness({"gae_lambda": 1}).update()["weights"])
    assert not are_weights_equal(without_gae, TrainingHarness().update()["weights"])


def test_target_kl_ends_the_update_early():
    def count_gradient_steps(target_kl):
        harness = TrainingHarness({"lr": 0.05, "epochs": 10, "target_kl": target_kl})
        return harness.update()["losses"]["all"]["gradient_steps"]

    assert 1 <= count_gradient_steps(0.01) < 10 < count_gradient_steps(None) == 30


def test_nan_reward_of_a_living_agent_raises():
    harness = TrainingHarness()
    sample = harness.sample()
    rollout = sample.rollouts["all"]
    rollout.reward[rollout.alive] = np.nan
    with pytest.raises(TrainingError, match="of all is not finite"):
        harness.update(sample)


def train_and_evaluate(env, network, update_count):
    harness = TrainingHarness({"env": {"worlds": 64} | env, "network": network}, base=TOY)
    for _ in range(update_count):
        harness.update()
    return harness.evaluate()


def test_heterogeneous_groups_both_learn():
    network = {"hidden": [32], "activation": "tanh"}
    groups = train_and_evaluate({"id": "toy_envs:TwoGroupEnv"}, network, update_count=25)["groups"]
    assert groups["pointers"]["return"] == 4
    assert groups["sliders"]["return"] > 3.5


@pytest.mark.parametrize(("network_id", "best_return"), [("mlp", 0.5), ("lstm", 1), ("gru", 1)])
def test_only_recurrent_networks_solve_recall(network_id, best_return):
    network = {"id": network_id, "hidden": [16]}
    summary = train_and_evaluate({"id": "toy_envs:BitRecallEnv"}, network, update_count=15)
    assert summary["return"] == pytest.approx(best_return, abs=0.06)


@pytest.mark.parametrize(("network", "best_return"), [({"id": "lstm"}, 0.5), (SMALL_FCMNET, 1)])
def test_only_fcmnet_solves_a_task_that_needs_communication(network, best_return):
    env = {"id": "toy_envs:BitRecallEnv", "answering_agent": 1, "last_visible_step": 2}
    summary = train_and_evaluate(env, network, update_count=20)
    assert summary["return"] == pytest.approx(best_return, abs=0.06)


class RejectMixedDevices(torch.overrides.TorchFunctionMode):
    """Meta kernels accept some CPU operands that CUDA's would reject."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        operands = torch.utils._pytree.tree_leaves((args, kwargs))
        devices = {x.device.type for x in operands if isinstance(x, torch.Tensor) and x.dim()}
        assert len(devices) <= 1, f"{func} mixes {devices}"
        return func(*args, **(kwargs or {}))


@pytest.mark.parametrize("network", NETWORKS.values(), ids=NETWORKS)
def test_update_stays_on_the_device_and_reads_nothing_from_it(network):
    """A meta tensor has no values, so any attempt to read one raises."""
    changes = {"network": network, "normalize_values": True}
    rollout = TrainingHarness(changes).collect_rollout()
    trainer = TrainingHarness(changes, device="meta").trainer
    with RejectMixedDevices():
        metrics = trainer.update(rollout, UpdateContext(0, 0.0, np.random.default_rng(0)))
    assert {value.device.type for value in metrics.values()} == {"meta"}
    assert all(parameter.grad.is_meta for parameter in trainer.policy.parameters())


@pytest.mark.parametrize("minibatch_count", [2, 30])
@pytest.mark.parametrize("setup", SETUPS.values(), ids=SETUPS)
def test_padding_a_minibatch_changes_no_gradient(setup, minibatch_count):
    garbage = {} if "env" in setup else {"env.garbage": "nan"}
    harness = TrainingHarness(setup | garbage | {"minibatches": minibatch_count}).perturb_weights()
    rollout = next(iter(harness.sample().rollouts.values()))
    harness.perturb_weights()  # so that ratios are clipped
    batch = TrainBatch(rollout, harness.policy, harness.settings)
    all_slots = batch.shuffle_minibatches(np.random.default_rng(0))
    nonempty_slots = [slots for slots in all_slots if rollout.alive.take(slots).any()]
    assert nonempty_slots
    for slots in nonempty_slots[:8]:
        padded = batch.device_batch.gather(batch.compute_indices(slots, padded=True))
        expected_gradients, expected_metrics = harness.trainer.compute_gradients(
            batch.gather(slots)
        )
        gradients, metrics = harness.trainer.compute_gradients(padded)
        torch.testing.assert_close(metrics, expected_metrics, atol=1e-4, rtol=1e-4)
        for actual, expected in zip(gradients.values(), expected_gradients.values(), strict=True):
            if expected is not None:
                torch.testing.assert_close(actual, expected, atol=1e-5, rtol=1e-3)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("cuda_graphs", [True, False])
@pytest.mark.parametrize("setup", SETUPS.values(), ids=SETUPS)
def test_gpu_updates_match_cpu_updates_and_resume_exactly(setup, cuda_graphs):
    changes = setup | {"normalize_values": True, "learners.cuda_graphs": cuda_graphs}
    changes |= {"entropy_weight": 1, "entropy_decay": True, "stop.updates": 9}
    cpu, gpu, restored = (
        TrainingHarness(changes | {"learners.device": device}) for device in ("cpu", "gpu", "gpu")
    )
    assert gpu.policy.device.type == "cuda"
    for progress in (0, 0.5, 1):  # later updates replay graphs, on new data and a new schedule
        sample = cpu.sample()
        gpu.updates = restored.updates = cpu.updates
        expected, actual = cpu.update(sample, progress), gpu.update(sample, progress)
        for policy, weights in expected["weights"].items():
            assert actual["losses"][policy] == pytest.approx(expected["losses"][policy], abs=2e-3)
            for name in weights:
                assert actual["weights"][policy][name] == pytest.approx(weights[name], abs=1e-4)
    copy_training_state(gpu, restored)
    assert are_weights_equal(restored.update(sample)["weights"], gpu.update(sample)["weights"])
