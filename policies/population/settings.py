"""The settings of a population's players, of self-play and of ratings. Imports no torch."""

import inspect
import os
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

from pydantic import Field, JsonValue, field_validator, model_validator

from warband.common.filesystem import redact_credentials
from warband.common.import_by_name import import_callable, register_callable
from warband.common.options import Float, Int, Options, suggest_name
from warband.envs.registry import EnvInfo, get_env_info, get_scripts, parse_env_options

MAX_PLAYERS = 1024


def make_path_absolute(path: Any) -> Any:
    """Return a local `path` as an absolute path, and any other value unchanged.

    Tune runs each trial in its own working directory, where a relative path would not resolve.

    Raises:
        ValueError: `path` is a URI with credentials.
    """
    if isinstance(path, str) and redact_credentials(path) != path:
        raise ValueError("would be stored with its password; use environment variables instead")
    is_local = path and isinstance(path, str | os.PathLike) and "://" not in os.fspath(path)
    return os.path.abspath(os.path.expanduser(path)) if is_local else path


class PlayerSettings(Options):
    """A scripted player, a frozen checkpoint or, if neither is set, a trainable policy."""

    name: str | None = Field(default=None, min_length=1, max_length=200)
    scripted: str | None = None
    options: dict[str, JsonValue] = {}  # noqa: RUF012 (pydantic copies it)
    checkpoint: str | None = Field(default=None, min_length=1)
    policy: str | None = None  # the name of a policy in the checkpoint
    group: str | None = None
    share: Float = Field(default=1.0, gt=0, le=1e9)

    _make_absolute = field_validator("checkpoint", mode="before")(make_path_absolute)

    @field_validator("scripted", mode="before")
    @classmethod
    def _register_function(cls, script: Any) -> Any:
        return register_callable(script) if callable(script) else script

    @model_validator(mode="after")
    def _check_fields_agree(self) -> Self:
        if self.scripted is not None and self.checkpoint:
            raise ValueError("scripted and checkpoint cannot both be set")
        if self.options and not self.scripted:
            raise ValueError("options requires scripted")
        if self.policy and not self.checkpoint:
            raise ValueError(f"policy={self.policy} requires checkpoint")
        if "/" in self.label:
            raise ValueError(f"the player name {self.label} must not contain a slash")
        return self

    @property
    def is_trainable(self) -> bool:
        """Whether the player is a policy that the run trains."""
        return self.scripted is None and not self.checkpoint

    @property
    def label(self) -> str:
        """`name`, or else the script's name, the checkpoint's directory name, or `learner`."""
        script_name = self.scripted and self.scripted.rpartition(":")[2]
        location = self.checkpoint or "learner"
        return self.name or script_name or Path(location.partition("?")[0]).name

    def resolve_script(self, env_id: str) -> Callable[..., Any]:
        """Return the function that `scripted` names in `env_id`, with `options` bound.

        Raises:
            ValueError: There is no such function, or it does not accept `options`.
        """
        name = self.scripted or ""
        scripts = get_scripts(env_id)
        if name not in scripts and ":" not in name:
            raise ValueError(f"is not a scripted player of {env_id}. {suggest_name(name, scripts)}")
        function = scripts[name].compute_actions if name in scripts else import_callable(name)
        try:
            inspect.signature(function).bind(None, **self.options)
        except TypeError as error:
            raise ValueError(f"cannot be called with (turn, **options): {error}.") from None
        return partial(function, **self.options)


class SelfPlaySettings(Options):
    """The `self_play` section."""

    pool: Int = Field(
        default=0,
        ge=0,
        le=100,
        description="Maximum number of past versions in the opponent pool; 0 disables self-play.",
    )
    every_updates: Int = Field(
        default=50, ge=1, description="Add a version to the pool at multiples of this update count."
    )
    fielded: Int = Field(
        default=4, ge=1, le=100, description="Number of active opponents sampled from the pool."
    )
    focus: Float = Field(
        default=2,
        ge=0,
        le=10,
        description="Priority exponent on an opponent's win rate; 0 samples uniformly.",
    )


class RatingSettings(Options):
    """The `rating` section."""

    episodes: Int = Field(
        32,
        ge=1,
        le=1_000_000,
        description="Episodes per rating, or per pairing in a two-player game.",
    )
    anchor: str | None = Field(
        None,
        description="The player rated 0; `null` selects the first script, or the first player.",
    )
    every_steps: Int | None = Field(
        None, ge=1, description="Rate during training at multiples of this many world steps."
    )
    preset: str | None = Field(
        None, description="The preset or file to rate in; `null` uses the run's own settings."
    )

    @field_validator("preset")
    @classmethod
    def _make_file_absolute(cls, source: str | None) -> str | None:
        is_file = source and (Path(source).suffix or os.sep in source)
        return make_path_absolute(source) if is_file else source


@dataclass(frozen=True)
class PopulationSpec:
    """The part of a run's settings that a `Population` needs.

    Attributes:
        players: The `population` setting.
        env_id: The environment's id.
        env_options: The environment's keyword arguments.
        world_count: The number of worlds in training.
        network: The `network` section, which all trainable policies share.
        uses_self_play: Whether trainable policies play against opponent pools.
        eval_greedy: Whether policies take their most likely action in an evaluation.
        eval_world_count: The number of evaluation episodes that one process plays at once.
        eval_max_episode_steps: The episode length limit in an environment that declares none.
    """

    players: tuple[PlayerSettings, ...]
    env_id: str
    env_options: Mapping[str, Any]
    world_count: int
    network: dict[str, Any]
    uses_self_play: bool
    eval_greedy: bool
    eval_world_count: int
    eval_max_episode_steps: int

    def get_env_info(self) -> EnvInfo:
        """Return the environment's static properties."""
        return get_env_info(self.env_id, self.env_options)

    def with_evaluation_options(self) -> Self:
        """Return a copy with the options that the environment overrides in an evaluation."""
        overrides = parse_env_options(self.env_id, self.env_options).evaluation_overrides
        return replace(self, env_options={**self.env_options, **overrides})


def validate_players(players: Sequence[PlayerSettings], env_id: str) -> None:
    """Raise ValueError if a script cannot be resolved in `env_id`, or a name is not unique."""
    for index, player in enumerate(players):
        if player.scripted is not None:
            try:
                player.resolve_script(env_id)
            except ValueError as error:
                raise ValueError(f"population.{index}.scripted={player.scripted} {error}") from None
    for label, count in Counter(player.label for player in players).items():
        if count > 1:
            raise ValueError(
                f"population has {count} players named {label}. Give each a unique name."
            )
