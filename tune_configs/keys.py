"""Look-up of settings by dotted key, such as `stop.env_steps`."""

from collections.abc import Mapping
from typing import Any, Literal, get_args, get_origin

from pydantic.fields import FieldInfo

from warband.tune_configs.schema import SECTIONS, OpenSection, Settings

BOUND_PHRASES = {"ge": "at least", "gt": "above", "le": "at most"}


def get_fields_by_key(data: Mapping[str, Any] | None = None) -> dict[str, FieldInfo]:
    """Return the pydantic field of every setting, by dotted key.

    Args:
        data: Unvalidated settings. If given, the result includes the options of the environment
            and network that it selects.
    """
    fields = {key: field for key, field in Settings.model_fields.items() if key not in SECTIONS}
    for name, section in SECTIONS.items():
        section_fields = dict(section.model_fields)
        if data is not None and issubclass(section, OpenSection):
            section_fields |= _get_option_fields(section, data.get(name))
        fields |= {f"{name}.{key}": field for key, field in section_fields.items()}
    return fields


def _get_option_fields(section: type[OpenSection], data: Any) -> dict[str, FieldInfo]:
    selected_id = section.default_id
    if isinstance(data, dict):
        selected_id = data.get("id", selected_id)
    try:
        schema = section.get_options_schema(str(selected_id))
    except ValueError:  # validation reports the unknown id
        return {}
    return dict(schema.model_fields) if schema else {}


def describe_range(field: FieldInfo) -> str:
    """Return the valid values of `field` in words, or "" if it has no bounds or literals."""
    if get_origin(field.annotation) is Literal:
        return "one of " + ", ".join(map(_format_literal, get_args(field.annotation)))
    bounds = {
        name: f"{getattr(constraint, name):,}"
        for constraint in field.metadata
        for name in BOUND_PHRASES
        if hasattr(constraint, name)
    }
    if "ge" in bounds and "le" in bounds:
        return f"from {bounds['ge']} to {bounds['le']}"
    return " and ".join(
        f"{phrase} {bounds[name]}" for name, phrase in BOUND_PHRASES.items() if name in bounds
    )


def _format_literal(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)
