"""The settings of `nmmo`."""

import inspect
from collections import Counter
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, field_validator, model_validator

from warband.common import import_by_name
from warband.common.errors import ConfigError
from warband.common.options import Float, Int, suggest_name
from warband.envs.nmmo import game
from warband.envs.nmmo.tasks import TaskSettings, Teams, check_task
from warband.envs.options import EnvOptions

MAX_MAPS = 100_000
MAX_TASKS = 10_000
ENGINE_BYTES_PER_WORLD = 2_500_000
Achievement = Literal["player_kills", "equipment", "exploration", "gathering"]
Tiers = tuple[Annotated[Int, Field(ge=1)], ...]


class NmmoOptions(EnvOptions):
    """The `env.*` settings of Neural MMO, and the values derived from them."""

    max_evaluation_worlds = 1
    evaluation_overrides: ClassVar[dict[str, Any]] = {
        "held_out": True,
        "respawn": False,
        "map_id": None,
    }
    run_defaults: ClassVar[dict[str, Any]] = {
        "env.worlds": 8,
        "network.id": "nmmo",
        "eval.episodes": 8,
        "eval.greedy": False,
    }

    backend: Literal["auto", "engine", "upstream"] = Field(
        "auto", description="The compiled engine or the nmmo package. `auto` prefers the engine."
    )
    map_size: Literal["small", "medium", "large"] = Field(
        "medium", description="A playable side of 32, 128 or 1,024 tiles."
    )
    maps: Int = Field(256, ge=1, le=MAX_MAPS, description="Number of training maps.")
    held_out_maps: Int = Field(32, ge=1, le=MAX_MAPS, description="Number of held-out maps.")
    held_out: bool = Field(False, description="Use the held-out maps, and include held-out tasks.")
    map_id: Int | None = Field(
        None, ge=1, description="A fixed map, counting from 1; `null` samples one per episode."
    )
    systems: tuple[str, ...] = Field(tuple(game.SYSTEMS), description="The enabled game systems.")
    players: Int | None = Field(
        None,
        ge=1,
        le=4096,
        description="Players per world; `null` is 64, 128 or 1,024, by map size.",
    )
    team_size: Int = Field(1, ge=1, description="Players per team. A team spawns together.")
    horizon: Int | None = Field(
        None,
        ge=1,
        le=32_000,
        description="Ticks per episode; `null` is 128, 1,024 or 8,192, by map size.",
    )
    respawn: bool = Field(False, description="Replace a dead player with a new one immediately.")
    immortal: bool = Field(
        False, description="Disable damage and hunger for players. For benchmarks."
    )
    fog_onset: Int | None = Field(
        None,
        ge=0,
        le=32_000,
        description="The tick at which the death fog starts; `null` disables it.",
    )
    fog_speed: Float = Field(1.0, gt=0, le=1, description="Tiles that the fog advances per tick.")
    fog_safe: Int = Field(
        8, ge=0, le=32, description="Radius of the fog-free area at the centre, in tiles."
    )
    entities: Int = Field(
        16,
        ge=1,
        le=game.MAX_ENTITIES,
        description="Observed entities: the player, then the nearest others.",
    )
    offers: Int = Field(16, ge=1, le=game.MAX_OFFERS, description="Observed market offers.")
    death_penalty: Float = Field(0.0, ge=0, description="Subtracted from the reward at death.")
    achievements: dict[Achievement, Tiers] = Field(
        default={}, description="Each achievement's thresholds. Each is rewarded once per life."
    )
    achievement_rewards: tuple[Float, ...] = Field(
        (4 / 15, 6 / 15, 11 / 15),
        description="The rewards for the first, second and later thresholds.",
    )
    tasks: tuple[TaskSettings, ...] | None = Field(
        None, max_length=MAX_TASKS, description="The tasks; `null` is nmmo's default survival task."
    )
    curriculum: Literal["weights", "progress"] | None = Field(
        None, description="How to sample one task per team; `null` assigns all tasks."
    )
    task_size: Int = Field(64, ge=1, le=4096, description="The length of a task's encoding.")
    predicates: dict[str, import_by_name.CallableName] = Field(
        default={}, description="Custom predicate functions, keyed by their names in goals."
    )
    make_task_fn: import_by_name.CallableName | None = Field(
        None, description="A function that returns nmmo `Task` objects, instead of `tasks`."
    )

    @property
    def map_spec(self) -> game.MapSize:
        return game.MAP_SIZES[self.map_size]

    @property
    def player_count(self) -> int:
        return self.players or self.map_spec.player_count

    @property
    def episode_ticks(self) -> int:
        return self.horizon or self.map_spec.horizon

    @property
    def map_count(self) -> int:
        return self.held_out_maps if self.held_out else self.maps

    @property
    def teams(self) -> Teams:
        return Teams(self.player_count // self.team_size, self.team_size)

    @property
    def declared_tasks(self) -> tuple[TaskSettings, ...]:
        if self.tasks is None:  # as in nmmo, the default task is encoded as zeros
            return (TaskSettings(goal="TickGE", embedding=(0.0,) * self.task_size),)
        return self.tasks

    @property
    def seize_targets(self) -> dict[tuple[int, int], bool]:
        """For each tile that a task seizes, whether it is a landmark, whose terrain is cleared."""
        landmark_names, positions = set(), set()
        for call in (call for task in self.declared_tasks for call in task.calls):
            if call.predicate in ("SeizeCenter", "SeizeQuadCenter"):
                landmark_names.add(str(call.arguments.get("quadrant", "center")))
            elif call.predicate == "SeizeTile":
                positions.add((int(call.arguments["row"]), int(call.arguments["col"])))
        landmarks = {
            self.map_spec.get_landmark_position(name): True for name in sorted(landmark_names)
        }
        return landmarks | dict.fromkeys(sorted(positions - landmarks.keys()), False)

    @property
    def engine_unsupported_reason(self) -> str | None:
        """Why these options require the nmmo package, or None if the engine supports them."""
        if self.make_task_fn:
            return "env.make_task_fn builds nmmo Task objects"
        if self.predicates:
            return "env.predicates are Python functions"
        return "the engine does not support the large map" if self.map_size == "large" else None

    @property
    def uses_engine(self) -> bool:
        return self.backend != "upstream" and not self.engine_unsupported_reason

    @property
    def startup_message(self) -> str:
        backend = "the compiled engine" if self.uses_engine else "the nmmo package"
        if self.backend == "auto":
            reason = self.engine_unsupported_reason or "it supports all these settings"
        else:
            reason = f"env.backend={self.backend}"
        return f"Neural MMO runs on {backend}, because {reason}."

    @property
    def required_packages(self) -> tuple[str, ...]:
        return () if self.uses_engine else ("nmmo",)

    @property
    def min_worlds_per_shard(self) -> int | None:
        return 1 if self.uses_engine else None

    @property
    def bytes_per_world(self) -> int:
        if self.uses_engine:
            return 3 * ENGINE_BYTES_PER_WORLD  # including the copies that a checkpoint needs
        return 1700 * self.map_spec.side**2  # nmmo keeps several Python objects for each tile

    def check_trainable(self) -> None:
        if self.held_out:
            raise ConfigError(
                "env.held_out=true is for `warband rate` and `warband eval`:"
                " held-out maps never appear in training."
            )

    @field_validator("tasks", mode="before")
    @classmethod
    def _expand_goal_strings(cls, tasks: Any) -> Any:
        if not isinstance(tasks, list | tuple):
            return tasks
        return [{"goal": task} if isinstance(task, str) else task for task in tasks]

    @model_validator(mode="after")
    def _check_world(self) -> Self:
        if self.backend == "engine" and self.engine_unsupported_reason:
            raise ValueError(
                f"env.backend=engine cannot be used: {self.engine_unsupported_reason}."
            )
        for system in self.systems:
            if system not in game.SYSTEMS:
                hint = suggest_name(system, game.SYSTEMS)
                raise ValueError(f"env.systems: {system} is not a game system. {hint}")
            if missing := [other for other in game.SYSTEMS[system] if other not in self.systems]:
                raise ValueError(f"env.systems: {system} requires {' and '.join(missing)}.")
        if self.map_id and self.map_id > self.map_count:
            key = "held_out_maps" if self.held_out else "maps"
            raise ValueError(f"env.map_id={self.map_id} exceeds env.{key}={self.map_count}.")
        max_player_count = 4 * self.map_spec.playable_side
        if self.player_count > max_player_count:
            raise ValueError(
                f"env.players={self.player_count} exceeds the maximum of {max_player_count}"
                f" for a {self.map_size} map."
            )
        if self.player_count % self.team_size:
            raise ValueError(
                f"env.team_size={self.team_size} must divide the {self.player_count} players."
            )
        max_team_count = self.map_spec.playable_side - 4
        if self.team_size > 1 and self.teams.count > max_team_count:
            raise ValueError(
                f"env.team_size={self.team_size} gives {self.teams.count} teams;"
                f" the maximum for a {self.map_size} map is {max_team_count}."
            )
        return self

    @model_validator(mode="after")
    def _check_rewards(self) -> Self:
        for name, tiers in self.achievements.items():
            if len(tiers) > len(self.achievement_rewards) or list(tiers) != sorted(set(tiers)):
                raise ValueError(
                    f"env.achievements: {name} must be strictly increasing, with at most"
                    f" {len(self.achievement_rewards)} values (one per env.achievement_rewards)."
                )
        if self.make_task_fn and (self.tasks or self.curriculum):
            raise ValueError("env.make_task_fn cannot be used with env.tasks or env.curriculum.")
        if self.curriculum and all(task.held_out for task in self.tasks or ()):
            raise ValueError("env.curriculum requires a task in env.tasks that is not held out.")
        for index, task in enumerate(self.tasks or ()):
            try:
                self._check_task(task)
            except ValueError as error:
                raise ValueError(f"env.tasks.{index} ({task.label}): {error}") from None
        for label, count in Counter(task.label for task in self.tasks or ()).items():
            if count > 1:
                raise ValueError(
                    f"env.tasks: {count} tasks are named {label}. Give each a unique name."
                )
        return self

    def _check_task(self, task: TaskSettings) -> None:
        check_task(task, self.teams, self.map_spec.side, list(self.predicates))
        if task.embedding is not None and len(task.embedding) != self.task_size:
            raise ValueError(
                f"its embedding has {len(task.embedding)} numbers,"
                f" but env.task_size is {self.task_size}."
            )
        for call in task.calls:
            if call.predicate in self.predicates:
                function = import_by_name.import_callable(self.predicates[call.predicate])
                try:
                    inspect.signature(function).bind(gs=None, subject=None, **call.arguments)
                except TypeError as error:
                    raise ValueError(
                        f"cannot call {call.predicate}(gs, subject): {error}"
                    ) from None
