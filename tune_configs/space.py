"""The range of one setting in a sweep's search space."""

import json
from math import exp, log
from random import Random
from typing import Any, Self

from pydantic import Field, JsonValue, model_validator

from warband.common.options import Float, Int, Options

PERTURBATION_FACTORS = (0.8, 1.2)  # from Jaderberg et al. (2017)
RESAMPLE_PROBABILITY = 0.25  # the default of Tune's PBT


class ParameterRange(Options):
    """A list of values or a closed interval. Exactly one field is set."""

    grid: tuple[JsonValue, ...] | None = Field(None, min_length=1)
    choice: tuple[JsonValue, ...] | None = Field(None, min_length=1)
    uniform: tuple[Float, Float] | None = None
    log_uniform: tuple[Float, Float] | None = None
    integer: tuple[Int, Int] | None = None

    @model_validator(mode="before")
    @classmethod
    def _check_single_field(cls, data: Any) -> Any:
        if not (isinstance(data, dict) and len(data) == 1 and data.keys() <= {*cls.model_fields}):
            raise ValueError(
                f"takes one of {', '.join(cls.model_fields)}, as in {{choice: [1, 2]}}"
            )
        if not all(isinstance(values, list | tuple) for values in data.values()):
            raise ValueError("takes its values as a list, in [ ]")
        return data

    @model_validator(mode="after")
    def _check_values(self) -> Self:
        if self.categories:
            # Lists and dicts are not hashable.
            unique_values = {
                (json.dumps(value, sort_keys=True),) if isinstance(value, list | dict) else value
                for value in self.categories
            }
            if len(unique_values) < len(self.categories):
                raise ValueError("lists a value twice")
            return self
        low, high = self.bounds
        if low >= high:
            raise ValueError(f"takes [low, high] with low < high; got [{low:g}, {high:g}]")
        if self.log_uniform and low <= 0:
            raise ValueError(f"the bounds of log_uniform must be above 0; got {low:g}")
        return self

    @property
    def categories(self) -> tuple[Any, ...]:
        """The values of `grid` or `choice`. Empty for an interval."""
        return self.grid or self.choice or ()

    @property
    def bounds(self) -> tuple[Any, ...]:
        """The interval's `(low, high)`. Empty for `grid` and `choice`."""
        return self.uniform or self.log_uniform or self.integer or ()

    def sample_value(self, rng: Random) -> Any:
        """Return a random value from this range."""
        if self.categories:
            return rng.choice(self.categories)
        low, high = self.bounds
        if self.integer:
            return rng.randint(low, high)
        if self.log_uniform:
            return self.round_and_clip(exp(rng.uniform(log(low), log(high))))
        return self.round_and_clip(rng.uniform(low, high))

    def mutate_value(self, value: Any, rng: Random) -> Any:
        """Return a perturbation of `value` or, with `RESAMPLE_PROBABILITY`, a new sample."""
        if rng.random() < RESAMPLE_PROBABILITY:
            return self.sample_value(rng)
        if self.categories:
            index = self.categories.index(value) + rng.choice((-1, 1))
            return self.categories[min(max(index, 0), len(self.categories) - 1)]
        delta = value * (rng.choice(PERTURBATION_FACTORS) - 1)
        if self.integer:
            delta = round(delta) or (1 if delta >= 0 else -1)
        return self.round_and_clip(value + delta)

    def round_and_clip(self, value: float) -> Any:
        """Round `value` to four significant digits, as tables do, and clip it to `bounds`."""
        low, high = self.bounds
        rounded = int(value) if self.integer else float(f"{value:.4g}")
        return min(max(rounded, low), high)
