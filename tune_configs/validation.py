"""Validation of settings, with error messages that name the key and its valid values."""

from collections.abc import Iterable, Mapping
from difflib import SequenceMatcher
from typing import Any, get_args, get_origin

from pydantic import ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails

from warband.common.errors import ConfigError
from warband.common.options import Options, suggest_name
from warband.tune_configs.keys import describe_range, get_fields_by_key
from warband.tune_configs.schema import SECTIONS, Settings

RANGE_ERROR_TYPES = ("greater_than", "greater_than_equal", "less_than_equal", "literal_error")
# Maps each name that RLlib, Stable-Baselines3, CleanRL or MAPPO uses to the equivalent key.
SYNONYMS = {
    synonym: key
    for key, synonyms in {
        "lr": "learning_rate",
        "gamma": "discount discount_factor",
        "gae": "use_gae",
        "gae_lambda": "lambda lambda_",
        "clip_range": "clip_param clip_coef clip_eps",
        "clip_value_loss": "vf_clip_param clip_range_vf clip_vloss use_clipped_value_loss",
        "entropy_weight": "entropy_coeff entropy_coef ent_coef",
        "value_weight": "vf_loss_coeff vf_coef value_loss_coef",
        "grad_clip": "max_grad_norm",
        "target_kl": "kl_target",
        "lr_decay": "anneal_lr use_linear_lr_decay lr_schedule",
        "epochs": "num_epochs n_epochs update_epochs ppo_epoch num_sgd_iter",
        "minibatches": "num_minibatches num_mini_batch minibatch_size sgd_minibatch_size",
        "rollout_length": "n_steps num_steps rollout_fragment_length",
        "bptt_steps": "max_seq_len data_chunk_length",
        "env.worlds": "num_envs n_envs n_rollout_threads num_envs_per_env_runner",
        "network.hidden": "fcnet_hiddens net_arch hidden_size",
        "shards.count": "num_env_runners num_workers",
        "learners.count": "num_learners",
        "stop.env_steps": "total_timesteps num_env_steps",
    }.items()
    for synonym in synonyms.split()
}


def validate_settings(data: Mapping[str, Any]) -> Settings:
    """Return `data`, a nested dict, as `Settings`.

    Raises:
        ConfigError: With one line for each invalid key.
    """
    try:
        return Settings.model_validate(dict(data))
    except ValidationError as error:
        fields = get_fields_by_key(data)
        messages = [format_validation_error(details, fields) for details in error.errors()]
        raise ConfigError("\n".join(messages)) from None


def format_validation_error(
    error: ErrorDetails, fields: Mapping[str, FieldInfo], section: str | None = None
) -> str:
    """Return a message for one pydantic error.

    Args:
        error: An entry of `ValidationError.errors()`.
        fields: The valid settings, by full dotted key.
        section: The key of the validated model, unless that is the top level.
    """
    location = error["loc"]
    if section and location:
        location = (section, *location)
    key = ".".join(map(str, location))
    value = error["input"]
    reason = error["msg"].removeprefix("Value error, ").replace("Input should", "should")

    if error["type"] == "extra_forbidden":
        if model := _find_enclosing_model(location, fields):
            return f"{key} is not a setting. {suggest_name(str(location[-1]), model.model_fields)}"
        return format_unknown_key_error(key, fields)
    if error["type"] == "missing":
        if key in ("env", "env.id"):
            return "env.id is missing: name an environment, such as smac/5m_vs_6m."
        return f"{key} is missing."
    if key in SECTIONS and not isinstance(value, dict):
        example = next(iter(SECTIONS[key].model_fields))
        return f"{key} is a section, so it takes keys such as {key}.{example}."
    if not key or reason.startswith(f"{key}."):
        return reason
    if key in SECTIONS:
        return f"{key}.id: {reason}"
    if error["type"] == "tuple_type":
        return f"{key}={value!r} should be a list, in [ ] or with a dash before each entry."
    if error["type"] == "value_error" and isinstance(value, dict):
        return _add_period(f"{key}: {reason}")
    is_range_error = error["type"] in RANGE_ERROR_TYPES and key in fields
    if is_range_error and (valid_range := describe_range(fields[key])):
        return f"{key}={value} must be {valid_range}."
    return _add_period(f"{key}={value!r} {reason}")


def format_unknown_key_error(key: str, valid_keys: Iterable[str]) -> str:
    """Return a message that rejects `key` and names its synonym or the most similar valid key."""
    lowercase_key = key.lower()
    suffix = lowercase_key.rpartition(".")[2]

    def compute_similarity(candidate: str) -> float:
        # The last component is also compared alone, so that `worlds` suggests `env.worlds`.
        full_ratio = SequenceMatcher(None, lowercase_key, candidate).ratio()
        suffix_ratio = SequenceMatcher(None, suffix, candidate.rpartition(".")[2]).ratio()
        return max(full_ratio, 0.9 * suffix_ratio + 0.1 * full_ratio)

    nearest_key = SYNONYMS.get(suffix) or max(valid_keys, key=compute_similarity)
    return f"{key} is not a setting. The nearest is {nearest_key}."


def _add_period(text: str) -> str:
    return text if text.endswith((".", "?")) else f"{text}."


def _find_enclosing_model(location: tuple[int | str, ...], fields: Mapping[str, FieldInfo]) -> Any:
    """Return the model that should hold `location`, or None unless it is in a setting's value."""
    for length in range(1, len(location)):
        field = fields.get(".".join(map(str, location[:length])))
        if not field:
            continue
        model = _find_model_in_annotation(field.annotation)
        is_dict_key = False
        for part in map(str, location[length:-1]):
            # List indices and dict keys do not select a field.
            child = None if is_dict_key else model.model_fields.get(part)
            is_dict_key = child is not None and get_origin(child.annotation) is dict
            if child:
                model = _find_model_in_annotation(child.annotation)
        return model
    return None


def _find_model_in_annotation(annotation: Any) -> Any:
    """Return the `Options` subclass in an annotation such as `tuple[TaskSettings, ...] | None`."""
    if isinstance(annotation, type) and issubclass(annotation, Options):
        return annotation
    return next(filter(None, map(_find_model_in_annotation, get_args(annotation))), None)
