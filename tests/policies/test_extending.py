"""The examples of docs/extending.md, and the guarantees for users' networks and methods."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from adapter_helpers import train
from harness import TrainingHarness, are_weights_equal, save_checkpoint
from mpe2 import simple_speaker_listener_v4
from run_helpers import SINGLE_PROCESS_OVERRIDES, read_summary
from torch import nn

from warband.common.errors import ConfigError
from warband.envs import make
from warband.envs.base import derive_world_seeds
from warband.policies import Method, load_policy
from warband.policies.algorithms.ppo.minibatches import TrainBatch
from warband.policies.checkpoints.format import Checkpoint
from warband.tune_configs import load_settings

PAGE = (Path(__file__).parents[2] / "docs/extending.md").read_text()
PYTHON_BLOCKS = re.findall("```python\n(.*?)```", PAGE, re.DOTALL)
SHELL_LINES = "".join(re.findall("```sh\n(.*?)```", PAGE, re.DOTALL)).splitlines()
SMALL = ["env.worlds=4", "eval.episodes=4", "learners.device=cpu"]
RAY_OPTIONS = {}  # a new Ray, which starts in the directory of the examples


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    """The working directory, with a file for each block whose first line names one."""
    directory = tmp_path_factory.mktemp("examples")
    for block in PYTHON_BLOCKS:
        if block.startswith("# "):
            (directory / block.split()[1]).write_text(block)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        patch.syspath_prepend(directory)
        yield directory


@pytest.fixture(scope="module")
def cluster(examples, cluster):
    """Ray's workers inherit the working directory that the driver has when Ray starts."""


@pytest.fixture
def run_command(command):
    def run(*arguments):
        result = command(*arguments)
        assert result.exit_code == 0, (arguments, result.output, result.exception)

    return run


def read_last_metrics(run_directory):
    return json.loads(Path(run_directory, "metrics.jsonl").read_text().splitlines()[-1])


def read_weights_hash(run_directory):
    return read_summary(Path(run_directory))["weights_sha256"]


def test_every_example_runs(run_command):
    for index, line in enumerate(SHELL_LINES):
        _, *arguments = shlex.split(line.replace("stop.updates=500", "stop.updates=3"))
        if arguments[0] == "train":
            arguments += ["stop.updates=2", *SMALL, *SINGLE_PROCESS_OVERRIDES]
            if "--out" not in arguments:
                arguments += ["--out", f"runs/{index}"]
            if arguments[1] in ("mappo", "ippo"):
                arguments.append("rollout_length=20")
        run_command(*arguments)
    novelty_metrics = read_last_metrics("runs/novelty")["learners"]["agent"]
    assert novelty_metrics["method"].keys() == {"bonus", "loss"}
    awr_metrics = read_last_metrics("runs/awr")
    assert (awr_metrics["updates"], awr_metrics["learners"]["agent"].keys()) == (3, {"loss"})

    (inference_block,) = [block for block in PYTHON_BLOCKS if not block.startswith("# ")]
    script = inference_block + "import sys; print(action in (0, 1), 'ray' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "True False\n"


def test_custom_network_and_method_run_on_actors_and_resume_exactly(command, run_command):
    network = "network.id=networks:Remembering"
    arguments = ["smac-debug", network, "method.id=methods:Novelty", *SMALL, "learners.threads=1"]
    run_command("train", *arguments, "stop.updates=2", "--out", "resumed")
    run_command("resume", "resumed", "stop.updates=4", *SINGLE_PROCESS_OVERRIDES)
    run_command("train", *arguments, "stop.updates=4", *SINGLE_PROCESS_OVERRIDES, "--out", "full")
    assert read_weights_hash("resumed") == read_weights_hash("full")

    changes = ["stop.updates=5", "method.id=null", *SINGLE_PROCESS_OVERRIDES]
    assert "method has other parameters" in command("resume", "resumed", *changes).stderr
    changes = ["init_from=resumed", "stop.updates=2", *SMALL, *SINGLE_PROCESS_OVERRIDES]
    run_command("train", "smac-debug", network, *changes, "--out", "plain")


def test_sweep_varies_the_options_of_custom_classes(run_command):
    space = {"network.width": {"grid": [4, 6]}, "method.scale": {"grid": [0.5]}}
    sweep = {"space": space, "seeds": [1], "concurrency": 1}
    Path("sweep.yaml").write_text(json.dumps({"preset": "smac-debug", "sweep": sweep}))
    classes = ["network.id=networks:Remembering", "method.id=methods:Novelty"]
    run_command("sweep", "sweep.yaml", *classes, *SMALL, "stop.updates=2", "--out", "sweep")
    checkpoints = [Checkpoint.load(path.parent) for path in Path("sweep").rglob("checkpoints")]
    widths = [c.weights["allies"]["network.module.actor.weight"].shape[1] for c in checkpoints]
    assert sorted(widths) == [4, 6]


def test_custom_algorithm_resumes_exactly_and_only_under_its_own_id(command, run_command):
    arguments = ["smac-debug", "algorithm.id=algorithms:AWR", *SMALL, *SINGLE_PROCESS_OVERRIDES]
    run_command("train", *arguments, "stop.updates=2", "--out", "awr-resumed")
    rejected = command("resume", "awr-resumed", "stop.updates=4", "algorithm.id=ppo")
    assert "algorithm.id=algorithms:AWR, and this run has algorithm.id=ppo" in rejected.stderr
    run_command("resume", "awr-resumed", "stop.updates=4")
    run_command("train", *arguments, "stop.updates=4", "--out", "awr-full")
    assert read_weights_hash("awr-resumed") == read_weights_hash("awr-full")
    changes = ["init_from=awr-full", "stop.updates=1", *SMALL, *SINGLE_PROCESS_OVERRIDES]
    run_command("train", "smac-debug", *changes, "--out", "ppo-from-awr")


def test_custom_algorithm_learns(examples):
    harness = TrainingHarness(
        {"algorithm": {"id": "algorithms:AWR", "temperature": 0.5}, "lr": 0.01, "epochs": 2}
        | {"env": {"id": "toy_envs:BitRecallEnv", "worlds": 64}, "bptt_steps": 3}
        | {"network": {"id": "gru", "hidden": [16], "normalize_inputs": True}}
    )
    assert harness.evaluate()["return"] < 0.7
    for _ in range(15):
        harness.update()
    assert harness.evaluate()["return"] > 0.95
    assert harness.weights[next(iter(harness.weights))]["obs_normalizers.0.mean"].any()


@pytest.mark.parametrize("shared", [True, False])
@pytest.mark.parametrize("network_id", ["networks:Wide", "networks:Remembering", "lstm"])
def test_update_reproduces_the_log_probs_and_values_of_sampling(examples, network_id, shared):
    network = {"id": network_id, "share_parameters": shared}
    harness = TrainingHarness({"network": network, "env.garbage": "nan"}).perturb_weights()
    harness.collect_rollout()  # so that the next one starts from stored memory
    for minibatch in harness.build_minibatches(harness.collect_rollout()):
        outputs, targets = harness.forward(minibatch), minibatch.targets
        torch.testing.assert_close(outputs["action_logp"], targets.log_prob, atol=1e-4, rtol=1e-4)
        values = outputs["vf_preds"][targets.ongoing]
        torch.testing.assert_close(values, targets.value[targets.ongoing], atol=1e-4, rtol=1e-4)


def test_per_agent_network_affects_only_its_agent():
    changes = {"network.share_parameters": False, "minibatches": 1}
    harness = TrainingHarness(changes).perturb_weights()
    (minibatch,) = harness.build_minibatches(harness.collect_rollout())
    before = harness.forward(minibatch)["outputs"].logits
    nn.init.normal_(harness.policy.network.agent_networks[1].head.weight)
    agent_ids = minibatch.inputs.agent_ids.flatten()[minibatch.inputs.living.rows]
    changed = harness.forward(minibatch)["outputs"].logits != before
    assert torch.equal(changed.any(dim=1), agent_ids == 1)


def test_advantages_hook_replaces_gae(examples):
    actual = TrainingHarness({"method.id": "methods:OneStep"}).update()["weights"]
    assert are_weights_equal(actual, TrainingHarness({"gae_lambda": 0}).update()["weights"])


def test_intrinsic_reward_changes_the_targets_and_trains_its_parameters(examples):
    changes = {"network.last_step": True, "gamma": 0, "lr": 0.01}
    harness = TrainingHarness(changes | {"method": {"id": "methods:Novelty", "scale": 2}})
    method = harness.policy.method
    rollout = harness.collect_rollout()
    alive = rollout.alive.ravel()
    bonus = method.compute_error(torch.tensor(rollout.fields["next"])).detach().numpy()
    batch = TrainBatch(rollout, harness.policy, harness.settings)
    targets = batch.device_batch.targets.value_target.numpy()
    assert targets[alive] == pytest.approx((rollout.reward + 2 * bonus).ravel()[alive], abs=1e-4)

    frozen_weight = method.target.weight.clone()
    losses = [harness.update()["losses"]["all"]["method"]["loss"] for _ in range(10)]
    assert losses[-1] < losses[0] / 2
    assert torch.equal(method.target.weight, frozen_weight)


class AuxiliaryOutputNetwork(nn.Module):
    def __init__(self, spec, logit_count=None):
        super().__init__()
        self.layer = nn.Linear(spec.obs_size, (logit_count or spec.output_size) + 2)

    def forward(self, obs, agent):
        y = self.layer(obs)
        return {"logits": y[:, 2:], "value": y[:, 0], "auxiliary": y[:, 1] - agent}


class LogRatioLoss(Method):
    def loss(self, rows):
        return 0.5 * (rows.log_prob - rows.old_log_prob) + 0 * rows.outputs["auxiliary"]


def test_loss_hook_adds_its_mean_to_the_gradient():
    changes = {"network.id": AuxiliaryOutputNetwork, "grad_clip": None, "minibatches": 1}
    plain = TrainingHarness(changes)
    extended = TrainingHarness(changes | {"method.id": LogRatioLoss})
    plain_weight, extended_weight = (
        h.policy.network.module.layer.weight for h in (plain, extended)
    )
    (minibatch,) = plain.build_minibatches(plain.collect_rollout())
    extra_loss = 0.5 * plain.forward(minibatch)["action_logp"].mean()
    (expected,) = torch.autograd.grad(extra_loss, plain_weight)
    plain.trainer.compute_gradients(minibatch)
    extended.trainer.compute_gradients(minibatch)
    torch.testing.assert_close(extended_weight.grad - plain_weight.grad, expected)


class WrongRewardShape(Method):
    def reward(self, batch):
        return batch.reward.sum(dim=2, keepdim=True)


class UndeclaredField(Method):
    def record(self, step):
        return {"extra": step.reward}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"network.id": "os:system"}, "os:system is not a subclass of torch"),
        ({"network.id": "nowhere:Net"}, "nowhere:Net cannot be imported"),
        (
            {"network.id": AuxiliaryOutputNetwork, "network.depth": 2},
            "unexpected keyword argument 'depth'",
        ),
        ({"network.id": AuxiliaryOutputNetwork, "network.logit_count": 99}, "logits of shape"),
        ({"method.id": AuxiliaryOutputNetwork}, "is not a subclass of warband.policies"),
        ({"method.scale": 1}, "method.id: is needed for method.scale"),
        ({"method.id": WrongRewardShape}, "reward hook returned (12, 5, 1); expected a tensor"),
        ({"method.id": UndeclaredField}, "record hook returned arrays of shapes {'extra'"),
    ],
)
def test_errors_in_custom_classes_are_explained(changes, message):
    with pytest.raises(ConfigError, match=re.escape(message)):
        TrainingHarness(changes).update()


def test_loaded_policy_reproduces_an_evaluation_episode(tmp_path):
    changes = {"env": {"id": "smac/3m"}, "network": {"id": "gru", "last_step": True}}
    harness = TrainingHarness(changes).perturb_weights()
    policy = load_policy(save_checkpoint(harness, tmp_path))
    env = make("smac/3m", seed=99)
    step = env.step(policy(env.reset()))
    while not len(step.episodes["world"]):
        step = env.step(policy(step))
    expected = harness.play_episodes(range(1), seed=99).episodes["allies"]
    for key in ("return", "length"):
        assert step.episodes[key] == expected[key]


def test_loaded_policy_acts_alike_on_pettingzoo_and_batch_environments(tmp_path):
    env_id = "pettingzoo/mpe2.simple_speaker_listener_v4"
    harness = train(
        1, env={"id": env_id, "worlds": 2, "continuous_actions": True}, network__id="gru"
    )
    save_checkpoint(harness.perturb_weights(), tmp_path)
    direct_policy, batch_policy = load_policy(tmp_path), load_policy(tmp_path)
    direct_env = simple_speaker_listener_v4.parallel_env(continuous_actions=True)
    batch_env = make(env_id, continuous_actions=True)
    step = batch_env.reset()
    for seed in (derive_world_seeds(0, 0, 1)[0], None):
        observations, infos = direct_env.reset(seed=seed)
        direct_policy.reset()
        while direct_env.agents:
            actions = direct_policy(observations, infos)
            expected = batch_policy(step)
            assert np.array_equal(actions["speaker_0"], expected["speaker"][0, 0])
            assert np.array_equal(actions["listener_0"], expected["listener"][0, 0])
            step = batch_env.step(expected)
            observations, *_, infos = direct_env.step(actions)


def test_ippo_is_mappo_with_a_local_critic():
    ippo = load_settings("ippo")
    assert load_settings("mappo", ["network.critic=obs", "name=ippo"]) == ippo
    harness = TrainingHarness({"rollout_length": 10}, ippo.model_dump(mode="json"))
    assert harness.collect_rollout().state is None
