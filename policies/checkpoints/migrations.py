"""Converts what older releases stored to the current format. It imports no torch.

Module attribute names and simulator record fields are keys in a checkpoint. Renaming one needs an
entry in the tables below, a new `FORMAT_VERSION`, and a run in `tests/stored` that has the old key.
"""

import re
from collections.abc import Callable, Mapping
from typing import Any

from packaging.version import Version

from warband.envs.adapters.options import AdapterOptions
from warband.envs.base import Arrays
from warband.envs.registry import get_options_class
from warband.envs.specs import GroupSpec

FRAME_STACK_AXES = 4
POOL_WEIGHTS_PREFIX = "weights."  # of the pool columns that hold weights, in formats 1 and 2

# The keys that format 3 renamed.

# A built-in network's prefix. A user's module is under `network.module.` and a method under
# `method.`, so no pattern matches their attributes, whatever their names.
_NETWORK = r"^(network\.(?:agent_networks\.\d+\.)?)"
_RECURRENT_LAYER = _NETWORK + r"((?:actor\.|critic\.)?(?:memory|channels)\.)"
# (pattern, replacement) for the keys of `Policy.state_dict()`, applied in this order.
WEIGHT_KEY_RENAMES = (
    (r"^value_scale\.", "value_normalizer."),
    (r"^obs_scales\.", "obs_normalizers."),
    (r"^state_scale\.", "state_normalizer."),
    (r"^(value_normalizer|obs_normalizers\.\d+|state_normalizer)\.spread$", r"\1.std"),
    (r"^network\.each\.", "network.agent_networks."),
    (_NETWORK + r"senses\.eyes\.", r"\1observation_encoder.image_encoders."),
    (_RECURRENT_LAYER + r"from_input\b", r"\1\2weight_ih"),
    (_RECURRENT_LAYER + r"from_output\b", r"\1\2weight_hh"),
    (_NETWORK + r"critic\.common\.", r"\1critic.shared_head."),
    (_NETWORK + r"critic\.own\.", r"\1critic.per_agent_head."),
    (r"^network\.mix\.", "network.trunk."),
    (r"^network\.queries\.", "network.pointer_head.queries."),
    (r"^network\.plain\.", "network.pointer_head.categorical_head."),
)

# Old name to new name, for the columns of a self-play pool other than its weights.
POOL_COLUMN_RENAMES = {"chance": "probability"}

# Old key to new key, for `NmmoEnv.get_state()`.
NMMO_STATE_RENAMES = {
    "worlds.dealers": "worlds.task_rngs",
    "worlds.held": "worlds.assigned_task_ids",
    "worlds.tallies": "worlds.event_counts",
    "worlds.paths": "worlds.path_cache",
    "worlds.attempts.began": "worlds.attempts.start_tick",
    "worlds.attempts.best": "worlds.attempts.max_progress",
    "worlds.contests.row": "worlds.seize_targets.row",
    "worlds.contests.col": "worlds.seize_targets.col",
    "worlds.contests.holder": "worlds.seize_targets.holder_id",
    "worlds.contests.since": "worlds.seize_targets.seized_tick",
    "worlds.contests.cleared": "worlds.seize_targets.is_cleared",
    "worlds.lives.row": "worlds.lives.spawn_row",
    "worlds.lives.col": "worlds.lives.spawn_col",
    "worlds.lives.paid": "worlds.lives.total_reward",
    "worlds.state.direction": "worlds.state.direction_index",
    "worlds.state.made_on": "worlds.state.created_tick",
    "worlds.state.listed_on": "worlds.state.listed_tick",
    "worlds.state.generator.step_high": "worlds.state.generator.increment_high",
    "worlds.state.generator.step_low": "worlds.state.generator.increment_low",
    "worlds.state.npcs.ghost_row": "worlds.state.npcs.dead_attacker_row",
    "worlds.state.npcs.ghost_col": "worlds.state.npcs.dead_attacker_col",
    "worlds.state.players.birth_row": "worlds.state.players.spawn_row",
    "worlds.state.players.birth_col": "worlds.state.players.spawn_col",
    "worlds.state.players.carried": "worlds.state.players.item_count",
    "worlds.state.players.farthest": "worlds.state.players.max_depth",
    "worlds.state.vacancies.rows": "worlds.state.npc_respawn_queue.rows",
    "worlds.state.vacancies.count": "worlds.state.npc_respawn_queue.count",
}

# Each simulator's renames, under a key that only its state has. The state identifies the simulator,
# and `env.id` does not, because a user's `MODULE:FUNCTION` may return a built-in environment.
ENV_STATE_RENAMES = {"worlds.state.living_npcs.count": NMMO_STATE_RENAMES}


def migrate_checkpoint_fields(fields: dict[str, Any], format_version: int) -> dict[str, Any]:
    """Return the fields of a `Checkpoint` in the current format.

    Args:
        fields: The stored fields. `frozen` maps each name to a dict of `SavedPolicy`'s fields.
        format_version: The format in which `fields` were stored.
    """
    if format_version < 2:  # one policy per group, named after the group, and no frozen players
        fields = fields | {"policies": {name: name for name in fields["groups"]}, "frozen": {}}
    if format_version < 3:
        fields = _rename_checkpoint_keys(fields)
    return fields


def rename_weight_key(key: str) -> str:
    """Return the current name of a format 1 or 2 key of a policy's weights or optimizer state."""
    for pattern, replacement in WEIGHT_KEY_RENAMES:
        key = re.sub(pattern, replacement, key)
    return key


def _rename_pool_column(column: str) -> str:
    if column.startswith(POOL_WEIGHTS_PREFIX):
        return POOL_WEIGHTS_PREFIX + rename_weight_key(column.removeprefix(POOL_WEIGHTS_PREFIX))
    return POOL_COLUMN_RENAMES.get(column, column)


def _rename_keys(arrays: Arrays, rename: Callable[[str], str] = rename_weight_key) -> Arrays:
    return {rename(key): array for key, array in arrays.items()}


def _rename_world_keys(worlds: Arrays) -> Arrays:
    renames = {
        f"env/{old_key}": f"env/{new_key}"
        for identifying_key, table in ENV_STATE_RENAMES.items()
        if f"env/{identifying_key}" in worlds
        for old_key, new_key in table.items()
    }
    return _rename_keys(worlds, lambda key: renames.get(key, key))


def _rename_checkpoint_keys(fields: dict[str, Any]) -> dict[str, Any]:
    sampling_weights = {}
    for name, arrays in fields["sampling_weights"].items():
        is_pool = name not in fields["policies"]
        rename = _rename_pool_column if is_pool else rename_weight_key
        sampling_weights[name] = _rename_keys(arrays, rename)
    return fields | {
        "weights": {name: _rename_keys(arrays) for name, arrays in fields["weights"].items()},
        "optimizer": {name: _rename_keys(arrays) for name, arrays in fields["optimizer"].items()},
        "sampling_weights": sampling_weights,
        "worlds": _rename_world_keys(fields["worlds"]),
        "frozen": {
            name: policy | {"weights": _rename_keys(policy["weights"])}
            for name, policy in fields["frozen"].items()
        },
    }


# Settings. Validation fills in the defaults of those that an older release did not have.


def drop_removed_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """Return `settings` without `env.package`, which `sc2/MAP` had up to 0.4.0."""
    env = settings.get("env")
    if not (isinstance(env, dict) and str(env.get("id")).startswith("sc2/")):
        return settings
    return settings | {"env": {key: value for key, value in env.items() if key != "package"}}


def migrate_checkpoint_settings(
    settings: dict[str, Any], groups: Mapping[str, GroupSpec], release: str
) -> dict[str, Any]:
    """Return the settings that produce `groups` today, for a checkpoint that `release` wrote."""
    if Version(release) >= Version("0.5"):
        return settings
    parts = [part for spec in groups.values() for part in spec.obs_parts.values()]
    has_frame_stacks = any(len(part.shape) == FRAME_STACK_AXES for part in parts)
    if has_frame_stacks and get_options_class(settings["env"]["id"]) is AdapterOptions:
        settings = settings | {"env": settings["env"] | {"flatten_frame_stacks": True}}
    return drop_removed_settings(settings)


def get_required_env_options(checkpoint_settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the `env` options that a run needs in order to resume from a migrated checkpoint.

    `migrate_checkpoint_settings` adds them to the checkpoint, but not to the run's `config.yaml`.
    """
    if checkpoint_settings["env"].get("flatten_frame_stacks"):
        return {"flatten_frame_stacks": True}
    return {}


def fill_default_env_options(
    stored_env: Mapping[str, Any], current_env: Mapping[str, Any]
) -> dict[str, Any]:
    """Return `stored_env` with the default of each option in `current_env` that it lacks.

    A release that did not have an option behaved as the option's default does.
    """
    fields = get_options_class(current_env["id"]).model_fields
    defaults = {key: fields[key].default for key in fields.keys() & current_env.keys()}
    return defaults | dict(stored_env)
