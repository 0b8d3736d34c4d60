"""Selecting an algorithm through `algorithm.id`."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from harness import TrainingHarness, build_settings
from toy_algorithms import CountingSampler, RandomWalk

from warband.common.errors import ConfigError, TrainingError
from warband.policies.algorithms.base import Trainer
from warband.policies.algorithms.ppo.trainer import PPOTrainer
from warband.tune_configs.loader import apply_changes


class Incomplete(Trainer):
    def update(self, rollout, context):
        return {}


def test_default_algorithm_is_ppo():
    harness = TrainingHarness()
    assert harness.settings.algorithm.model_dump() == {"id": "ppo"}
    assert type(harness.trainer) is PPOTrainer


def test_custom_trainer_gets_its_options_and_its_sampler():
    harness = TrainingHarness({"algorithm": {"id": RandomWalk, "scale": 0.5}})
    assert harness.settings.algorithm.id == "toy_algorithms:RandomWalk"
    assert isinstance(harness.sampler, CountingSampler)
    report = harness.update()
    reward_total = report["state"].trainer_states["all"]["reward_total"].item()
    assert report["losses"] == {"all": {"reward_total": reward_total, "options": {"scale": 0.5}}}
    harness.update()
    assert report["state"].trainer_states["all"]["reward_total"] == reward_total, "must be a copy"


def test_non_finite_weights_of_a_custom_trainer_raise():
    harness = TrainingHarness({"algorithm": {"id": RandomWalk, "scale": 1e300}})
    with pytest.raises(TrainingError, match="of all is not finite at update"):
        harness.update()


def test_changing_the_id_drops_the_previous_options():
    data = {"algorithm": {"id": "toy_algorithms:RandomWalk", "scale": 2}}
    assert apply_changes(data, {"algorithm.id": "ppo"}) == {"algorithm": {"id": "ppo"}}


@pytest.mark.parametrize(
    ("algorithm", "message"),
    [
        ({"id": "pppo"}, "pppo is not an algorithm. Did you mean ppo?"),
        ({"id": "dqn"}, "Choose from: ppo, or name a Trainer as MODULE:CLASS."),
        ({"lr": 0.1}, "algorithm.lr is not a setting. The nearest is lr."),
        ({"id": "nowhere:Trainer"}, "nowhere:Trainer cannot be imported"),
        ({"id": "pathlib:Path"}, "is not a subclass of warband.policies.algorithms.base.Trainer"),
        ({"id": Incomplete}, "does not implement load_state_dict, state_dict."),
        ({"id": RandomWalk, "depth": 2}, "(policy, settings) with its options"),
    ],
)
def test_invalid_algorithm_settings_are_rejected(algorithm, message):
    with pytest.raises(ConfigError, match=re.escape(message)):
        build_settings({"algorithm": algorithm})


def test_registry_imports_no_torch_and_training_imports_no_ray_or_compiler():
    script = """
import sys
from warband.tune_configs import load_settings
load_settings("default", ["algorithm.id=ppo"])
assert "torch" not in sys.modules
from harness import TrainingHarness
TrainingHarness().update()
assert not {"ray", "torch._dynamo"} & sys.modules.keys()
"""
    support_directory = Path(__file__).parents[2] / "support"
    subprocess.run([sys.executable, "-c", script], cwd=support_directory, check=True)
