"""Checks whether stored weights and worlds can be used with a run's settings."""

import json
from collections.abc import Callable, Container, Mapping
from typing import Any, Literal, Protocol

from warband.common.errors import CheckpointError
from warband.envs.registry import EnvInfo
from warband.envs.specs import GroupSpec
from warband.policies.checkpoints.format import Checkpoint, SavedPolicy, Weights
from warband.policies.checkpoints.migrations import fill_default_env_options
from warband.policies.networks.registry import WEIGHT_INDEPENDENT_OPTIONS, find_network


class _EnvSettings(Protocol):
    def get_info(self) -> EnvInfo: ...


class RunSettings(Protocol):
    """The part of `tune_configs.Settings` that the checks use. That class is in a higher layer."""

    @property
    def env(self) -> _EnvSettings: ...

    def model_dump(self, *, mode: Literal["json"]) -> dict[str, Any]: ...


def select_compatible_weights(
    checkpoint: Checkpoint,
    settings: RunSettings,
    policies: Mapping[str, str],
    groups: Mapping[str, GroupSpec],
) -> Weights:
    """Return the weights in `checkpoint` for each of a run's learning policies.

    A policy gets the stored policy of the same name, or else the only one for its group.

    Args:
        checkpoint: The source of the weights.
        settings: The settings of the run.
        policies: The group of each learning policy of the run.
        groups: The specs of the run's environment.

    Raises:
        CheckpointError: The weights do not fit the run's environment or network.
    """
    current = settings.model_dump(mode="json")
    weights = {}
    for name, group in policies.items():
        is_stored = name in checkpoint.policies
        stored_name = name if is_stored else checkpoint.get_policy_name_for_group(group)
        saved = checkpoint.get_policy(stored_name)
        check_spec_compatible(saved, current["env"]["id"], groups[group])
        check_group_compatible(saved, group, groups, lambda: settings.env.get_info().is_mirrored)
        weights[name] = saved.weights
    _check_network_compatible(checkpoint.settings["network"], current["network"])
    return weights


def can_restore_worlds(stored_settings: Mapping[str, Any], settings: RunSettings) -> bool:
    """Return whether `settings` has the same `env` and `population` as `stored_settings`."""
    current = settings.model_dump(mode="json")
    stored_env = fill_default_env_options(stored_settings["env"], current["env"])
    stored_population = stored_settings.get("population", [])
    return bool(stored_env == current["env"] and stored_population == current["population"])


def check_spec_compatible(
    saved: SavedPolicy, env_id: str, spec: GroupSpec, label: str = "the checkpoint"
) -> None:
    """Raise CheckpointError unless `saved` can act for a group with `spec`.

    `env_id` names that group's environment in the message, and `label` names `saved`.
    """
    if find_network(saved.network["id"]).supports_any_agent_count:
        is_compatible = _get_feature_widths(spec) == _get_feature_widths(saved.spec)
    else:
        is_compatible = spec == saved.spec
    if not is_compatible:
        raise CheckpointError(
            f"{label} was trained on {saved.env_id} ({saved.spec.describe()})"
            f" and does not fit {env_id} ({spec.describe()})"
        )


def check_group_compatible(
    saved: SavedPolicy, group: str, groups: Container[str], is_mirrored: Callable[[], bool]
) -> None:
    """Raise CheckpointError if `saved` is for another of `groups`, and not `is_mirrored()`.

    Two groups may have equal specs and still need different policies, as stalkers and zealots do.
    `is_mirrored` is called only when necessary, because it may build the environment.
    """
    if group != saved.group and saved.group in groups and not is_mirrored():
        raise CheckpointError(
            f"the checkpoint's policy was trained for group {saved.group}, which is not like"
            f" {group}: the environment is not mirrored"
        )


def _get_feature_widths(spec: GroupSpec) -> dict[str, tuple[int, ...]]:
    return {name: part.shape[-1:] for name, part in spec.obs_parts.items()}


def _check_network_compatible(stored: Mapping[str, Any], current: Mapping[str, Any]) -> None:
    for key, stored_value in stored.items():
        if key not in WEIGHT_INDEPENDENT_OPTIONS and current.get(key) != stored_value:
            raise CheckpointError(
                f"the checkpoint has network.{key}={json.dumps(stored_value)},"
                f" so it does not fit network.{key}={json.dumps(current.get(key))}"
            )
