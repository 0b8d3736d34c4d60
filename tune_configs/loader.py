"""Loading of settings from a preset or a YAML file, with `key=value` overrides."""

import copy
import inspect
import os
from collections.abc import Iterable, Mapping
from functools import reduce
from pathlib import Path
from typing import Any

from pydantic.fields import FieldInfo

from warband.common.errors import ConfigError
from warband.common.import_by_name import register_callable
from warband.common.options import suggest_name
from warband.common.yaml_io import Dialect, dump_yaml, parse_yaml, read_yaml_mapping
from warband.envs.registry import get_options_class
from warband.tune_configs.keys import get_fields_by_key
from warband.tune_configs.schema import MAX_NAME_LENGTH, SECTIONS, Settings
from warband.tune_configs.validation import validate_settings

PRESETS_DIRECTORY = Path(__file__).parent / "presets"
SWEEPS_DIRECTORY = Path(__file__).parent / "sweeps"
# The values of these keys are never parsed as numbers or booleans: `name: 007` is "007".
STRING_KEYS = frozenset(
    key for key, field in get_fields_by_key().items() if field.annotation == str | None
)
PLAYER_STRING_KEYS = [f"population.{key}" for key in ("name", "checkpoint", "policy", "group")]
SETTINGS_DIALECT = Dialect(
    STRING_KEYS.union(PLAYER_STRING_KEYS, ["wandb.tags", "env.game_version"])
)


def list_presets(directory: Path = PRESETS_DIRECTORY) -> dict[str, str]:
    """Map each preset in `directory` to its description, the comment on its first line."""
    return {
        path.stem: path.read_text(encoding="utf-8").splitlines()[0].removeprefix("# ")
        for path in sorted(directory.glob("*.yaml"))
    }


def load_settings(source: str | os.PathLike[str], overrides: Iterable[str] = ()) -> Settings:
    """Load and validate the settings of a run.

    Args:
        source: The name of a preset, or the path of a YAML file.
        overrides: Strings of the form `key=value`, such as `"env.worlds=64"`.

    Raises:
        ConfigError: If `source` cannot be read or is a sweep, or a setting is invalid.
    """
    path = find_config_file(os.fspath(source))
    data = read_config_file(path)
    if has_sweep_section(data):
        raise ConfigError(f"{source} is a sweep. Run it with `warband sweep`.")
    return resolve_settings(path.stem, data, parse_overrides(overrides))


def has_sweep_section(data: Mapping[str, Any]) -> bool:
    """Return whether `data` has a `sweep` key, nested or dotted."""
    return any(key.partition(".")[0] == "sweep" for key in data)


def resolve_settings(name: str, data: Mapping[str, Any], *changes: Mapping[str, Any]) -> Settings:
    """Merge the layers of a config, and validate the result.

    Args:
        name: The default of the `name` setting.
        data: The content of a config file. It overrides its `preset`, which overrides the
            environment's defaults.
        changes: Applied to `data` in order.
    """
    merged = {"name": name[:MAX_NAME_LENGTH]} | _expand_preset(dict(data))
    merged = reduce(apply_changes, changes, merged)
    return validate_settings(apply_changes(_get_env_defaults(merged), merged))


def _expand_preset(data: dict[str, Any]) -> dict[str, Any]:
    preset = data.pop("preset", None)
    if not preset:
        return data
    inherited = _expand_preset(read_config_file(_find_preset(str(preset))))
    return apply_changes(inherited, data)


def _get_env_defaults(data: Mapping[str, Any]) -> dict[str, Any]:
    try:
        return apply_changes({}, get_options_class(str(_get_section_id(data, "env"))).run_defaults)
    except ConfigError:  # validation reports the unknown id
        return {}


def _get_section_id(data: Mapping[str, Any], name: str) -> Any:
    return data[name].get("id") if isinstance(data.get(name), dict) else None


def parse_overrides(overrides: Iterable[str]) -> dict[str, Any]:
    """Parse `key=value` strings, whose values are YAML, into a dict with dotted keys."""
    changes: dict[str, Any] = {}
    for override in overrides:
        key, separator, text = override.partition("=")
        if not (key and separator and text):
            raise ConfigError(f"{override!r} is not of the form key=value, such as lr=3e-4.")
        if key in changes:
            raise ConfigError(f"{key} is set twice.")
        if key in STRING_KEYS and text != "null":
            changes[key] = text
        else:
            changes[key] = parse_yaml(text, override[:100], SETTINGS_DIALECT, key)
    return changes


def apply_changes(data: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Return a deep copy of `data` with `changes`, whose keys may be nested or dotted.

    A change to a section's `id` drops the options that only the previous id accepts.
    """
    result = copy.deepcopy(dict(data))
    flat_changes = flatten_sections(changes)
    for key in ("env.id", "network.id", "algorithm.id", "method.id"):
        if inspect.isclass(flat_changes.get(key)) or inspect.isfunction(flat_changes.get(key)):
            flat_changes[key] = register_callable(flat_changes[key])

    for name in ("algorithm", "method"):
        old_id = _get_section_id(result, name)
        if old_id and flat_changes.get(f"{name}.id", old_id) != old_id:
            del result[name]
    for name in ("env", "network"):
        if f"{name}.id" in flat_changes and isinstance(result.get(name), dict):
            new_id = flat_changes[f"{name}.id"]
            result[name] = _drop_incompatible_options(name, result[name], new_id)

    for key, value in flat_changes.items():
        name, separator, section_key = key.partition(".")
        if separator and name in SECTIONS and isinstance(result.setdefault(name, {}), dict):
            result[name][section_key] = value
        else:
            result[key] = value
    return result


def _drop_incompatible_options(name: str, section: dict[str, Any], new_id: Any) -> dict[str, Any]:
    """Return `section` without the options of its current id that `new_id` would reject."""
    old_fields = get_fields_by_key({name: section})
    new_fields = get_fields_by_key({name: {"id": new_id}})
    dropped_keys = {
        key
        for key, field in old_fields.items()
        if key not in new_fields or _is_list(field) != _is_list(new_fields[key])
    }
    return {key: value for key, value in section.items() if f"{name}.{key}" not in dropped_keys}


def _is_list(field: FieldInfo) -> bool:
    return isinstance(field.default, tuple)


def dump_settings(settings: Settings) -> str:
    """Return every value of `settings` as YAML, with `name` first."""
    data = settings.model_dump(mode="json")
    return dump_yaml({"name": data["name"]} | data)


def flatten_sections(changes: Mapping[Any, Any]) -> dict[str, Any]:
    """Return `changes` with each section's entries under dotted keys."""
    flat: dict[str, Any] = {}
    for name, value in changes.items():
        entries = {str(name): value}
        if name in SECTIONS and isinstance(value, Mapping | None):
            entries = {f"{name}.{key}": entry for key, entry in (value or {}).items()}
        if duplicate_keys := entries.keys() & flat.keys():
            raise ConfigError(f"{duplicate_keys.pop()} is set twice.")
        flat |= entries
    return flat


def find_config_file(source: str, directory: Path = PRESETS_DIRECTORY) -> Path:
    """Return the path of `source`, which is the name of a shipped preset or sweep, or a path.

    Raises:
        ConfigError: If `source` is neither. The message suggests a name from `directory`.
    """
    for shipped_directory in (PRESETS_DIRECTORY, SWEEPS_DIRECTORY):
        if source in {path.stem for path in shipped_directory.glob("*.yaml")}:
            return shipped_directory / f"{source}.yaml"
    path = Path(source).expanduser()
    if path.suffix or path.exists() or os.sep in source:
        return path
    return _find_preset(source, directory)


def _find_preset(name: str, directory: Path = PRESETS_DIRECTORY) -> Path:
    presets = list_presets(directory)
    if name not in presets:
        noun = directory.name.removesuffix("s")
        raise ConfigError(f"{name} is not a {noun}. {suggest_name(name, presets)}")
    return directory / f"{name}.yaml"


def read_config_file(path: Path, dialect: Dialect = SETTINGS_DIALECT) -> dict[str, Any]:
    """Return the unvalidated content of a YAML config, with dotted section keys nested."""
    return apply_changes({}, read_yaml_mapping(path, "preset: smac-5m6m", dialect))
