"""Rejects every RLlib setting that differs from its default and would have no effect here."""

from collections.abc import Collection
from typing import Any

from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.rllib.utils import force_list

from warband.common.errors import ConfigError
from warband.distributed.learners.learner import WarbandLearner
from warband.tune_configs.validation import SYNONYMS

SUPPORTED_CALLBACKS = (
    "on_algorithm_init",
    "on_train_result",
    "on_evaluate_start",
    "on_evaluate_end",
    "on_checkpoint_loaded",
)
# Methods of RLlib's `Learner` whose work the `Trainer` does.
UNUSED_LEARNER_METHODS = (
    "configure_optimizers",
    "configure_optimizers_for_module",
    "compute_losses",
    "compute_loss_for_module",
    "compute_gradients",
    "postprocess_gradients",
    "postprocess_gradients_for_module",
    "apply_gradients",
)
# Attributes of `AlgorithmConfig` that RLlib's base classes read for us, or that are bookkeeping.
EFFECTIVE_ATTRIBUTES = {
    "algo_class",
    "callbacks_class",
    "class",
    "custom_resources_per_env_runner",
    "env_runner_cls",
    "log_level",
    "log_sys_usage",
    "stats_cls_lookup",
    "_is_frozen",
    "_learner_class",
    "_prior_exploration_config",
    *(f"callbacks_{name}" for name in SUPPORTED_CALLBACKS),
}
# What to use instead of each attribute. The longest matching prefix applies.
REPLACEMENTS = {
    prefix: replacement
    for replacement, prefixes in {
        "env.worlds and rollout_length": "train_batch_size min_sample min_train batch_mode",
        "env.worlds": "num_envs_per_env_runner gym_env_vectorize_mode",
        "minibatches": "minibatch_size shuffle_batch_per_epoch",
        "grad_clip_apart": "grad_clip_by",
        "lr_decay": "torch_lr_scheduler_classes",
        "learners.device": "num_gpus",
        "learners.threads": "num_cpus_per_learner",
        "learners.cuda_graphs": "torch_compile",
        "shards.count": "num_cpus",
        "shards.deadline_seconds": "sample_timeout_s evaluation_sample_timeout_s",
        "eval.every_steps": "evaluation_",
        "eval.episodes": "evaluation_duration_unit evaluation_auto_duration",
        "eval.greedy": "explor",
        "eval.greedy, or `warband eval` with env.* overrides": "evaluation_config",
        "stop.agent_steps": "count_steps_by",
        "network.*": "model rl_module_spec",
        "network.normalize_inputs": "observation_filter",
        "network.normalize_actions": "normalize_actions clip_actions",
        "population": "policies policy_ algorithm_config_overrides_per_module",
        "method.id with a reward hook, or env.clip_rewards on Atari": "clip_rewards",
        "method.id": "learner_connector learner_config_dict",
        "algorithm.id with a subclass of PPOTrainer": "learner_class.",
        "a wrapper in your own env.id": "env_to_module_conn module_to_env_conn observation_space"
        " action_space action_mask_key",
        "torch, the only framework here": "framework",
        "`warband watch`": "render_env",
        "env.info_keys or on_train_result": "callbacks_",
    }.items()
    for prefix in prefixes.split()
}


def check_rllib_settings(
    config: AlgorithmConfig, defaults: AlgorithmConfig, consumed: Collection[str]
) -> None:
    """Raise ConfigError, with a line for each changed attribute of `config` that nothing reads.

    Args:
        config: The config to check.
        defaults: An unchanged config. RLlib's own defaults are accepted too.
        consumed: The attributes that hold warband's settings.
    """
    skipped = {*EFFECTIVE_ATTRIBUTES, *consumed}
    if vars(config)["_learner_class"]:
        skipped.add("learner_config_dict")
    accepted = [_get_attributes(defaults), _get_attributes(AlgorithmConfig())]
    ignored = [
        name
        for name, value in _get_attributes(config).items()
        if name not in skipped and not name.startswith("__")  # Tune adds its own
        if not any(name in default and default[name] == value for default in accepted)
    ]
    ignored += _find_unsupported_callbacks(config)
    ignored += _find_unused_learner_overrides(config)
    if ignored:
        raise ConfigError("\n".join(map(_describe_ignored, ignored)))


def _get_attributes(config: AlgorithmConfig) -> dict[str, Any]:
    """Return `vars(config)`, with its policy specs in the one form that survives Tune."""
    return vars(config) | {"policies": config.to_dict()["policies"]}


def _find_unsupported_callbacks(config: AlgorithmConfig) -> list[str]:
    """Return the methods of the callback classes that would never be called."""
    names = [name for name in vars(RLlibCallback) if name.startswith("on_")]
    return [
        f"callbacks_{name}"
        for callback_class in force_list(config.callbacks_class)
        for name in names
        if name not in SUPPORTED_CALLBACKS
        if getattr(callback_class, name, None) not in (None, getattr(RLlibCallback, name))
    ]


def _find_unused_learner_overrides(config: AlgorithmConfig) -> list[str]:
    """Return the methods that `learner_class` overrides, and that would never be called."""
    return [
        f"learner_class.{name}"
        for name in UNUSED_LEARNER_METHODS
        if getattr(config.learner_class, name, None) is not getattr(WarbandLearner, name)
    ]


def _describe_ignored(attribute: str) -> str:
    name = attribute.lstrip("_")
    prefix = max(filter(name.startswith, REPLACEMENTS), key=len, default="")
    replacement = REPLACEMENTS.get(prefix) or SYNONYMS.get(name)
    label = name.removeprefix("callbacks_").removesuffix("_str")
    remedy = f"use {replacement}" if replacement else "leave it at its default"
    return f"WarbandPPO has no use for {label}: {remedy}."
