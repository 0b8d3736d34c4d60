"""The base class of validated settings, and suggestions for misspelled names."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationInfo, field_validator


class Options(BaseModel):
    """Immutable settings that reject unknown keys, NaN and infinity."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True
    )

    @field_validator("*", mode="before")
    @classmethod
    def _reject_abbreviated_boolean(cls, value: Any, info: ValidationInfo) -> Any:
        """pydantic parses `n` as false, whereas an environment would get it as a truthy string."""
        is_letter = isinstance(value, str) and len(value) == 1
        if is_letter and cls.model_fields[str(info.field_name)].annotation is bool:
            raise ValueError("must be true or false")
        return value


def _reject_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("must be a number")
    return value


# Numbers that reject `true` and `false`, which pydantic would convert to 1 and 0.
Int = Annotated[int, BeforeValidator(_reject_boolean)]
Float = Annotated[float, BeforeValidator(_reject_boolean)]


def suggest_name(name: str, valid_names: Iterable[str], fallback: str = "") -> str:
    """Return a sentence that suggests the valid name closest to the misspelled `name`.

    Args:
        fallback: The sentence to return if no name is close. The default lists `valid_names`.
    """
    names = list(valid_names)
    # An id also matches by its last component. If two names normalize alike, the first is used.
    by_spelling = {_normalize_name(valid.rpartition("/")[2]): valid for valid in reversed(names)}
    by_spelling |= {_normalize_name(valid): valid for valid in reversed(names)}
    if matches := get_close_matches(_normalize_name(name), by_spelling, n=1, cutoff=0.5):
        return f"Did you mean {by_spelling[matches[0]]}?"
    return fallback or f"Choose from: {', '.join(names)}."


def match_case(name: str, valid_names: Iterable[str]) -> str:
    """Return the valid name that differs from `name` only in case, or else `name`."""
    return next((valid for valid in valid_names if valid.lower() == name.lower()), name)


def _normalize_name(name: str) -> str:
    """Drop case, separators and the `vs` of SMAC's maps, which users often omit."""
    return re.sub(r"[_ -]?vs?(?=[_ -]?\d+[a-z])|[_ -]", "", name.lower())
