"""Sweep files: configs with a `sweep` section that defines the search space."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import combinations, product
from math import prod
from random import Random
from typing import Annotated, Any, Literal, Self

from pydantic import Field, JsonValue, ValidationError, field_validator, model_validator

from warband.common.errors import ConfigError
from warband.common.options import Float, Int, Options
from warband.tune_configs.loader import (
    SWEEPS_DIRECTORY,
    apply_changes,
    find_config_file,
    flatten_sections,
    parse_overrides,
    read_config_file,
    resolve_settings,
)
from warband.tune_configs.schema import MAX_SEED, Settings
from warband.tune_configs.space import ParameterRange
from warband.tune_configs.validation import format_validation_error, validate_settings

MAX_TRIALS = 10_000
PBT_MUTABLE_KEYS = (
    *("lr", "critic_lr", "adam_eps", "gamma", "gae", "gae_lambda", "epochs", "minibatches"),
    *("clip_range", "clip_value_loss", "policy_weight", "value_weight", "entropy_weight"),
    *("grad_clip", "grad_clip_apart", "normalize_advantages", "target_kl"),
)
# Keys that `sweep.space` may not vary, each with the key to use instead.
RESERVED_KEYS = {"seed": "sweep.seeds", "env.id": "sweep.maps", "preset": "sweep.methods"}
Seed = Annotated[Int, Field(ge=0, le=MAX_SEED)]


class SweepSettings(Options):
    """The `sweep` section of a sweep file."""

    space: dict[str, ParameterRange] = Field(
        {}, description="The search space: a range for each setting that varies."
    )
    methods: dict[str, dict[str, JsonValue]] = Field(
        {}, description="Named config variants to compare. Each may set its own `preset`."
    )
    maps: tuple[str, ...] = Field(
        (), description="Environment ids. The result is then a table by map, with no ranking."
    )
    metric: str = Field(
        "return", description="The objective: a numeric key of `warband eval --json`."
    )
    mode: Literal["max", "min"] = Field(
        "max", description="Whether to maximise or minimise the metric."
    )
    seeds: tuple[Seed, ...] = Field(
        (1, 2, 3), min_length=1, description="The seeds of each point. An integer N means 1 to N."
    )
    points: Int = Field(
        16, ge=1, le=MAX_TRIALS, description="Number of samples per method and grid cell."
    )
    seconds: Float | None = Field(
        None, gt=0, description="Time limit, at which the running trials are saved and stopped."
    )
    search: Literal["random", "optuna"] = Field("random", description="The search algorithm.")
    scheduler: Literal["none", "asha", "pbt"] = Field("none", description="The trial scheduler.")
    stages: Int = Field(
        8, ge=2, le=1000, description="With a scheduler, the number of evaluations per trial."
    )
    concurrency: Int | None = Field(
        None,
        ge=1,
        le=MAX_TRIALS,
        description="Maximum number of concurrent trials; `null` runs as many as fit.",
    )

    @model_validator(mode="before")
    @classmethod
    def _default_to_one_seed_for_pbt(cls, data: dict[str, Any]) -> dict[str, Any]:
        return {"seeds": 1} | data if data.get("scheduler") == "pbt" else data

    @field_validator("seeds", mode="before")
    @classmethod
    def _expand_seed_count(cls, seeds: Any) -> Any:
        return tuple(range(1, min(seeds, MAX_TRIALS + 1) + 1)) if type(seeds) is int else seeds

    @field_validator("methods", mode="before")
    @classmethod
    def _allow_empty_methods(cls, methods: Any) -> Any:
        if not isinstance(methods, dict):
            return methods
        return {str(name): {} if changes is None else changes for name, changes in methods.items()}

    @property
    def grid(self) -> dict[str, tuple[Any, ...]]:
        """The values of each `grid` range in `space`."""
        return {key: values.grid for key, values in self.space.items() if values.grid}

    @property
    def env_ids(self) -> tuple[str, ...]:
        """`maps` or, without any, one empty id that stands for the config's own `env.id`."""
        return self.maps or ("",)

    @property
    def point_count(self) -> int:
        sample_count = self.points if len(self.grid) < len(self.space) else 1
        return max(len(self.methods), 1) * prod(map(len, self.grid.values())) * sample_count

    @property
    def trial_count(self) -> int:
        return self.point_count * len(self.env_ids) * len(self.seeds)

    @property
    def last_stage(self) -> int:
        return 1 if self.scheduler == "none" else self.stages

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        for key in self.space.keys() & RESERVED_KEYS.keys():
            raise ValueError(f"sweep.space cannot vary {key}: use {RESERVED_KEYS[key]}.")
        for name, values in (("seeds", self.seeds), ("maps", self.maps)):
            if len(set(values)) < len(values):
                raise ValueError(f"sweep.{name} lists a value twice.")
        if self.trial_count > MAX_TRIALS:
            raise ValueError(
                f"the sweep has {self.trial_count:,} trials; the maximum is {MAX_TRIALS:,}."
                " Reduce sweep.space, sweep.points, sweep.seeds or sweep.maps."
            )
        if self.maps and (self.search, self.scheduler) != ("random", "none"):
            raise ValueError(
                "sweep.maps requires sweep.search=random and sweep.scheduler=none, because its"
                " results are not ranked."
            )
        if self.search == "optuna" and (self.grid or self.methods or not self.space):
            raise ValueError(
                "sweep.search=optuna requires a sweep.space without grid ranges, and no"
                " sweep.methods."
            )
        if self.scheduler == "pbt":
            self._check_pbt()
        return self

    def _check_pbt(self) -> None:
        for key in self.space:
            if key not in PBT_MUTABLE_KEYS:
                raise ValueError(
                    f"{key} cannot change during a run, so sweep.scheduler=pbt cannot vary it."
                    f" It can vary: {', '.join(PBT_MUTABLE_KEYS)}."
                )
        if self.methods or self.search != "random" or len(self.seeds) > 1 or self.point_count < 2:
            raise ValueError(
                "sweep.scheduler=pbt requires at least two points, one seed, sweep.search=random"
                " and no sweep.methods."
            )


@dataclass(frozen=True)
class Point:
    """One hyperparameter configuration."""

    method: str  # a key of `sweep.methods`, or "" if the sweep has none
    values: dict[str, Any]  # for the keys of `sweep.space`


@dataclass(frozen=True)
class Sweep:
    """A validated sweep file.

    Attributes:
        name: The experiment's name.
        plan: The `sweep` section.
        bases: The fully resolved settings of each method, so that no preset is read again.
    """

    name: str
    plan: SweepSettings
    bases: dict[str, dict[str, Any]]

    def sample_point(self, index: int) -> Point:
        """Return point `index` of a random search. It depends only on `index` and the first seed.

        The methods and grid cells vary fastest, so that a time limit affects all of them equally.
        """
        rng = Random(f"{self.plan.seeds[0]} {index}")
        axes = [tuple(self.bases), *self.plan.grid.values()]
        coordinates = []
        for axis in reversed(axes):
            index, axis_index = divmod(index, len(axis))
            coordinates.append(axis[axis_index])
        method, *grid_cell = reversed(coordinates)
        grid_values = dict(zip(self.plan.grid, grid_cell, strict=True))
        sampled_values = {key: values.sample_value(rng) for key, values in self.plan.space.items()}
        return Point(method, sampled_values | grid_values)

    def build_settings(self, point: Point, env_id: str = "", seed: int | None = None) -> Settings:
        """Return the settings of `point`, with `env_id` and `seed` if they are given."""
        changes = dict(point.values)
        if env_id:
            changes["env.id"] = env_id
        if seed is not None:
            changes["seed"] = seed
        return validate_settings(apply_changes(self.bases[point.method], changes))

    def list_boundary_points(self) -> list[Point]:
        """Return points that together cover every method, category and interval bound."""
        first_points = [Point(method, self.sample_point(0).values) for method in self.bases]
        return first_points + [
            Point(point.method, point.values | {key: value})
            for point in first_points
            for key, values in self.plan.space.items()
            for value in values.categories or values.bounds
        ]

    def check_trial_settings(self) -> None:
        """Raise `ConfigError` if a boundary point or a sampled point cannot be trained."""
        sampled_points = map(self.sample_point, range(self.plan.point_count))
        points = [*self.list_boundary_points(), *sampled_points]
        for point, env_id in product(points, self.plan.env_ids):
            try:
                settings = self.build_settings(point, env_id)
            except ConfigError as error:
                assignments = [f"{key}={value}" for key, value in point.values.items()]
                context = ", ".join(filter(None, [point.method, env_id, *assignments]))
                raise ConfigError(f"{error} (at {context})") from None
            settings.check_trainable()
            stop = settings.stop
            if not stop.has_limit:
                raise ConfigError(
                    "a trial needs a stop limit: set stop.env_steps, stop.agent_steps,"
                    " stop.updates or stop.seconds."
                )
            if self.plan.scheduler == "pbt" and (stop.seconds or stop.agent_steps):
                raise ConfigError(
                    "sweep.scheduler=pbt trains its trials synchronously: limit them by"
                    " stop.env_steps or stop.updates, and set stop.seconds=null and"
                    " stop.agent_steps=null."
                )


def load_sweep(source: str | os.PathLike[str], overrides: Iterable[str] = ()) -> Sweep:
    """Load and validate a sweep.

    Args:
        source: The name of a shipped sweep or preset, or the path of a YAML file.
        overrides: Strings of the form `key=value`, for run settings or `sweep.` keys.

    Raises:
        ConfigError: If there is no `sweep` section, or the settings of any trial are invalid.
    """
    path = find_config_file(os.fspath(source), SWEEPS_DIRECTORY)
    run_data, sweep_data = split_sweep_section(read_config_file(path))
    run_changes, sweep_changes = split_sweep_section(parse_overrides(overrides))
    if not (sweep_data or sweep_changes):
        raise ConfigError(f"{path} has no `sweep` section. `warband train` runs a plain config.")
    space = {**(sweep_data.get("space") or {}), **sweep_changes.pop("space", {})}
    space = {key: values for key, values in space.items() if values}  # `null` removes a range
    plan = validate_sweep_settings(sweep_data | sweep_changes | {"space": space})
    _check_disjoint_keys(plan, run_changes)

    first_map = {"env.id": plan.maps[0]} if plan.maps else {}
    bases = {}
    for name, method in (plan.methods or {"": {}}).items():
        preset = {key: value for key, value in method.items() if key == "preset"}
        changes = {key: value for key, value in method.items() if key != "preset"}
        settings = resolve_settings(path.stem, run_data | preset, changes, first_map, run_changes)
        bases[name] = settings.model_dump(mode="json")
    sweep = Sweep(settings.name or "sweep", plan, bases)
    sweep.check_trial_settings()
    _check_methods_take_effect(sweep)
    return sweep


def _check_disjoint_keys(plan: SweepSettings, overrides: Mapping[str, Any]) -> None:
    """Reject a key that two parts of a sweep set, because one would replace the other's value."""
    owners = {"seed": "sweep.seeds"} | ({"env.id": "sweep.maps"} if plan.maps else {})
    for name, values in plan.space.items():
        for value in values.categories or values.bounds:
            owners |= dict.fromkeys(flatten_sections({name: value}), f"sweep.space.{name}")
    for key in flatten_sections(overrides):
        if key in plan.space:
            raise ConfigError(
                f"{key} varies in this sweep. To hold it constant, add sweep.space.{key}=null."
            )
        if key in owners:
            raise ConfigError(f"the override of {key} conflicts with {owners[key]}. Remove one.")
        owners[key] = f"the override of {key}"
    for name, method in plan.methods.items():
        if key := next((key for key in flatten_sections(method) if key in owners), ""):
            raise ConfigError(
                f"the method {name} sets {key}, which conflicts with {owners[key]}. Remove one."
            )


def _check_methods_take_effect(sweep: Sweep) -> None:
    """Reject a method whose options, or whose preset's differences, are lost in its trials."""
    methods = sweep.plan.methods
    if not methods:
        return
    for point, env_id in product(sweep.list_boundary_points(), sweep.plan.env_ids):
        effective = flatten_sections(sweep.build_settings(point, env_id).model_dump())
        if dropped := flatten_sections(methods[point.method]).keys() - {"preset", *effective}:
            raise ConfigError(
                f"the method {point.method} sets {min(dropped)}, which is not a setting of"
                f" {effective['network.id']} on {effective['env.id']}."
            )
    first_values = sweep.sample_point(0).values
    first_trials = {name: sweep.build_settings(Point(name, first_values)) for name in methods}
    for first, second in combinations(methods, 2):
        presets_differ = methods[first].get("preset") != methods[second].get("preset")
        if presets_differ and first_trials[first] == first_trials[second]:
            raise ConfigError(
                f"the methods {first} and {second} have equal settings. The file, an override or"
                " sweep.space replaces every value in which their presets differ."
            )


def split_sweep_section(data: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Split `data` into the run's settings and the `sweep` section, whose keys may be dotted."""
    nested = data.get("sweep") or {}
    if not isinstance(nested, dict) or not isinstance(nested.get("space") or {}, dict):
        raise ConfigError("sweep and sweep.space are sections, so they take lines of `key: value`.")
    section = dict(nested)
    space = dict(nested.get("space") or {})
    run_data = {}
    for key, value in data.items():
        if key.startswith("sweep."):
            prefix = "sweep.space." if key.startswith("sweep.space.") else "sweep."
            target = section if prefix == "sweep." else space
            name = key.removeprefix(prefix)
            if name in target:
                raise ConfigError(f"{key} is set twice.")
            target[name] = value
        elif key != "sweep":
            run_data[key] = value
    if space:
        section["space"] = space
    return run_data, section


def validate_sweep_settings(data: Mapping[str, Any]) -> SweepSettings:
    """Return `data`, a `sweep` section, as `SweepSettings`, or raise `ConfigError`."""
    try:
        return SweepSettings.model_validate(dict(data))
    except ValidationError as error:
        fields = {f"sweep.{key}": field for key, field in SweepSettings.model_fields.items()}
        # Only the first: pydantic also reports a list with an invalid entry as too short.
        raise ConfigError(format_validation_error(error.errors()[0], fields, "sweep")) from None
