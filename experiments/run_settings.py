"""The settings with which a run is resumed: its `config.yaml`, with any edits."""

from typing import Any

from warband.common.errors import ConfigError
from warband.experiments.run_directory import (
    CHOSEN_SETTINGS_KEY,
    CONFIG_FILE,
    RUN_INFO_FILE,
    RunDirectory,
)
from warband.policies.checkpoints.format import Checkpoint
from warband.tune_configs import Settings
from warband.tune_configs.loader import apply_changes, flatten_sections, resolve_settings
from warband.tune_configs.validation import validate_settings

# The keys that are resolved for the current node, and the value that requests this for each.
AUTOMATIC_VALUES = {"shards.count": None, "learners.threads": None, "learners.device": "auto"}
INIT_FROM_ERROR = "init_from has no effect on a resumed run; use it with `warband train`."


def get_chosen_settings(settings: Settings) -> dict[str, Any]:
    """Return the node-dependent values of `settings`, against which later edits are detected."""
    values = flatten_sections(settings.model_dump(mode="json"))
    return {key: values[key] for key in ("address", *AUTOMATIC_VALUES)}


def load_run_settings(
    directory: RunDirectory, checkpoint: Checkpoint | None, overrides: dict[str, Any]
) -> Settings:
    """Return the settings in the `config.yaml` of `directory`, with `overrides` applied.

    Unless they were edited, the address is dropped, and the values that were resolved for the
    previous node are resolved again. `checkpoint` has the values that the user first requested.
    """
    config = directory.read_config()
    current = flatten_sections(config)
    requested = flatten_sections(checkpoint.settings) if checkpoint else {}
    # Releases up to 0.4.0 did not record the resolved values, so their keys count as unedited.
    chosen = directory.read_json(RUN_INFO_FILE).get(CHOSEN_SETTINGS_KEY, current)
    automatic = {
        key: value
        for key, value in AUTOMATIC_VALUES.items()
        if checkpoint and requested.get(key, value) == value
    }
    resets = {
        key: value
        for key, value in (automatic | {"address": None}).items()
        if current.get(key) == chosen.get(key)
    }
    if checkpoint:
        if current.get("init_from") not in (None, requested["init_from"]):
            raise ConfigError(f"{CONFIG_FILE} in {directory}: {INIT_FROM_ERROR}")
        resets["init_from"] = None
        if current.get("seed") is None:
            resets["seed"] = requested["seed"]
    return resolve_settings(directory.path.name, apply_changes(config, resets), overrides)


def load_branch_settings(checkpoint: Checkpoint, overrides: dict[str, Any]) -> Settings:
    """Return the settings in `checkpoint` with `overrides` applied, for a new run directory.

    `init_from` and `address` are dropped, because they describe only how the run was started.
    """
    settings = checkpoint.settings | {"init_from": None, "address": None}
    return validate_settings(apply_changes(settings, overrides))
