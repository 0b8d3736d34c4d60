"""An RLlib setting takes effect or is rejected. No Ray runs here."""

import pytest
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.callbacks.callbacks import RLlibCallback

from warband.distributed import WarbandConfig
from warband.distributed.config import ATTRIBUTES
from warband.distributed.learners.learner import WarbandLearner
from warband.distributed.rllib_settings import EFFECTIVE_ATTRIBUTES
from warband.tune_configs import ConfigError


class EpisodeCallback(RLlibCallback):
    def on_episode_end(self, **arguments):
        pass


class ResultCallback(RLlibCallback):
    def on_train_result(self, **arguments):
        pass


class CustomLossLearner(WarbandLearner):
    def compute_loss_for_module(self, **kwargs):
        pass


class CustomDeviceLearner(WarbandLearner):
    def select_device(self):
        pass


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda c: c.multi_agent(policies={"a", "b"}), "policies: use population"),
        (lambda c: c.multi_agent(policies_to_train=["a"]), "policies_to_train: use population"),
        (lambda c: c.training(model={"use_lstm": True}), "model: use network"),
        (lambda c: c.environment(clip_rewards=1.0), "clip_rewards: use method.id"),
        (lambda c: c.env_runners(observation_filter="MeanStdFilter"), "network.normalize_inputs"),
        (lambda c: c.env_runners(explore=False), "explore: use eval.greedy"),
        (lambda c: c.env_runners(batch_mode="complete_episodes"), "batch_mode: use env.worlds"),
        (lambda c: c.evaluation(evaluation_config={"explore": False}), "evaluation_config: use"),
        (lambda c: c.framework("tf2"), "framework: use torch"),
        (lambda c: c.callbacks(on_episode_end=print), "on_episode_end: use env.info_keys"),
        (lambda c: c.callbacks([ResultCallback, EpisodeCallback]), "on_episode_end"),
        (lambda c: setattr(c, "clip_param", 0.1) or c, "clip_param: use clip_range"),
        (lambda c: c.training(entropy_coeff=0.1), "The nearest is entropy_weight"),
        (
            lambda c: c.learners(learner_class=CustomLossLearner),
            "learner_class.compute_loss_for_module: use algorithm.id",
        ),
    ],
)
def test_setting_without_effect_is_rejected_with_its_replacement(change, message):
    with pytest.raises(ConfigError, match=message):
        change(WarbandConfig.from_preset("smac-debug")).validate()


def test_every_other_rllib_attribute_is_rejected_when_changed():
    supported = {*EFFECTIVE_ATTRIBUTES, *ATTRIBUTES.values(), "env_config", "policies"}
    names = sorted(vars(AlgorithmConfig()).keys() - supported)
    config = WarbandConfig.from_preset("smac-debug")
    vars(config).update(dict.fromkeys(names, "changed"))
    with pytest.raises(ConfigError) as error:
        config.validate()
    assert len(str(error.value).splitlines()) == len(names) > 200


def test_defaults_and_supported_settings_survive_dict_round_trip():
    config = WarbandConfig.from_preset("smac-debug").framework("torch").callbacks(ResultCallback)
    config.api_stack(enable_rl_module_and_learner=True, enable_env_runner_and_connector_v2=True)
    config.debugging(log_level="INFO").fault_tolerance(restart_failed_env_runners=True)
    config.learners(learner_class=CustomDeviceLearner)
    copy = WarbandConfig().update_from_dict(config.to_dict())
    copy.validate()
    assert (copy.log_level, copy.callbacks_class) == ("INFO", ResultCallback)
