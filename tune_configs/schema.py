"""The schema of a run's settings, shared by YAML files, overrides and the Python API."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import ConfigDict, Field, field_validator, model_validator

from warband.common import import_by_name
from warband.common.errors import ConfigError
from warband.common.options import Float, Int, Options
from warband.envs.base import BatchEnv, StatisticBounds
from warband.envs.options import EnvOptions
from warband.envs.registry import (
    EnvInfo,
    format_env_label,
    get_builtin_options_class,
    get_env_info,
    load_env_factory,
    make,
    normalize_env_id,
    parse_env_options,
)
from warband.envs.specs import GroupSpec
from warband.policies.algorithms.ppo.settings import PPOSettings
from warband.policies.algorithms.registry import (
    DEFAULT_ALGORITHM_ID,
    find_algorithm,
    import_trainer_class,
)
from warband.policies.checkpoints.format import Checkpoint
from warband.policies.checkpoints.migrations import get_required_env_options
from warband.policies.networks.registry import (
    CustomNetworkOptions,
    find_network,
    import_custom_module,
)
from warband.policies.networks.size_limit import check_parameter_count
from warband.policies.population.settings import (
    MAX_PLAYERS,
    PlayerSettings,
    PopulationSpec,
    RatingSettings,
    SelfPlaySettings,
    make_path_absolute,
    validate_players,
)

MAX_SEED = 2**31 - 1
MAX_NAME_LENGTH = 100


class OpenSection(Options):
    """A section whose `id` determines which other keys it accepts."""

    model_config = ConfigDict(extra="allow")
    default_id: ClassVar[str | None] = None

    @staticmethod
    def get_options_schema(selected_id: str) -> type[Options] | None:
        """Return the options class of `selected_id`, or None if it accepts any keys."""
        raise NotImplementedError

    @model_validator(mode="before")
    @classmethod
    def _resolve_options(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        selected_id = data.get("id", cls.default_id)
        schema = cls.get_options_schema(selected_id) if isinstance(selected_id, str) else None
        if not schema:
            return data
        declared = {key: value for key, value in data.items() if key in cls.model_fields}
        options = {key: value for key, value in data.items() if key not in declared}
        return declared | schema.model_validate(options).model_dump(mode="json")


class EnvSettings(OpenSection):
    id: str = Field(
        description="An id from `warband list`, or `MODULE:FUNCTION` for a custom environment."
    )
    worlds: Int = Field(
        256, ge=1, le=1_000_000, description="Total number of parallel environments."
    )

    _normalize_id = field_validator("id")(normalize_env_id)

    @staticmethod
    def get_options_schema(selected_id: str) -> type[Options] | None:
        return get_builtin_options_class(selected_id)

    @model_validator(mode="after")
    def _check_custom_factory(self) -> Self:
        if get_builtin_options_class(self.id) is None:
            load_env_factory(self.id, self.model_extra or {})
        return self

    @property
    def options(self) -> EnvOptions:
        return parse_env_options(self.id, self.model_extra or {})

    @property
    def label(self) -> str:
        return format_env_label(self.id)

    def get_groups(self) -> dict[str, GroupSpec]:
        return dict(self.get_info().groups)

    def get_statistic_bounds(self) -> StatisticBounds:
        return self.get_info().statistic_bounds

    def is_mirrored(self) -> bool:
        return self.get_info().is_mirrored

    def get_info(self) -> EnvInfo:
        """Return the environment's static properties, such as its groups."""
        return get_env_info(self.id, self.model_extra or {})

    def make(self, worlds: range, seed: int) -> BatchEnv:
        """Create the worlds with the global indices `worlds`."""
        return make(self.id, len(worlds), seed, worlds.start, **(self.model_extra or {}))


class NetworkSettings(OpenSection):
    default_id = "mlp"
    id: str = Field(
        default_id, description="An id from `warband list`, or `MODULE:CLASS` for a custom network."
    )

    @staticmethod
    def get_options_schema(selected_id: str) -> type[Options]:
        return find_network(selected_id).options

    def count_min_parameters(self, agent_count: int = 1) -> int:
        """Return a lower bound on one policy's parameters, without importing torch."""
        options = self.model_extra or {}
        copy_count = 1 if options.get("share_parameters", True) else agent_count
        return copy_count * find_network(self.id).options(**options).count_min_parameters()

    @model_validator(mode="after")
    def _check_custom_class(self) -> Self:
        if ":" in self.id:
            import_custom_module(self.id, CustomNetworkOptions(**self.model_extra or {}))
        return self


class MethodSettings(OpenSection):
    id: str | None = Field(
        None, description="`MODULE:CLASS` of a `Method` subclass with custom PPO hooks."
    )

    @staticmethod
    def get_options_schema(selected_id: str) -> None:
        return None

    @model_validator(mode="after")
    def _check_custom_class(self) -> Self:
        if self.id is not None:
            from warband.policies.algorithms.ppo.hooks import Method

            import_by_name.import_subclass(self.id, Method, self.model_extra or {})
        elif self.model_extra:
            raise ValueError(f"is needed for method.{next(iter(self.model_extra))}.")
        return self


class AlgorithmSettings(OpenSection):
    default_id = DEFAULT_ALGORITHM_ID
    id: str = Field(default_id, description="`ppo`, or `MODULE:CLASS` of a `Trainer` subclass.")

    @staticmethod
    def get_options_schema(selected_id: str) -> type[Options] | None:
        return find_algorithm(selected_id).options

    @property
    def options(self) -> dict[str, Any]:
        """The keyword arguments of the trainer's constructor."""
        return self.model_extra or {}

    @model_validator(mode="after")
    def _check_custom_class(self) -> Self:
        if ":" in self.id:
            import_trainer_class(self.id, self.options)
        return self


class ShardSettings(Options):
    count: Int | None = Field(
        None,
        ge=0,
        le=10_000,
        description="Number of actors that sample rollouts. 0 samples in the main process, and"
        " `null` derives it from the CPU count.",
    )
    deadline_seconds: Float | None = Field(
        None,
        gt=0,
        description="Timeout for a rollout or an evaluation step, after which the shard is"
        " replaced. `null` allows one hour for the first call, then 10 times the slowest call so"
        " far and at least 60 seconds.",
    )
    max_lag: Int | None = Field(
        None,
        ge=1,
        le=1000,
        description="Update as soon as half the shards are ready, and drop rollouts older than this"
        " many updates. Runs are then not reproducible.",
    )


class LearnerSettings(Options):
    count: Int = Field(
        1,
        ge=0,
        le=256,
        description="Number of data-parallel learner actors. 0 trains in the main process.",
    )
    device: Literal["auto", "cpu", "gpu"] = Field(
        "auto", description="The learners' device. `auto` uses a GPU if the cluster has one."
    )
    threads: Int | None = Field(
        None,
        ge=1,
        le=1024,
        description="Number of torch CPU threads; `null` derives it from the CPU count.",
    )
    gpu_share: Float | None = Field(
        None,
        ge=0.001,
        le=1,
        description="Fraction of a GPU that a learner reserves. `null` reserves a full GPU, or an"
        " equal fraction per trial in a sweep.",
    )
    deadline_seconds: Float | None = Field(
        None,
        gt=0,
        description="Timeout for an update, after which the learners are rebuilt. `null` works as"
        " for `shards.deadline_seconds`.",
    )
    cuda_graphs: bool = Field(True, description="On a GPU, replay each minibatch as a CUDA graph.")


class StopSettings(Options):
    env_steps: Int | None = Field(None, ge=1, description="Stop after this many world steps.")
    agent_steps: Int | None = Field(
        None, ge=1, description="Stop after this many steps of living agents."
    )
    updates: Int | None = Field(None, ge=1, description="Stop after this many updates.")
    seconds: Float | None = Field(
        None, gt=0, description="Stop after this many seconds of training."
    )

    @property
    def has_limit(self) -> bool:
        return any(self.model_dump().values())

    def compute_progress(
        self, env_steps: int, agent_steps: int, updates: int, seconds: float
    ) -> float:
        """Return the fraction of the nearest limit that has been reached, from 0 to 1."""
        counters = (env_steps, agent_steps, updates, seconds)
        limits = (self.env_steps, self.agent_steps, self.updates, self.seconds)
        fractions = [count / limit for count, limit in zip(counters, limits, strict=True) if limit]
        return min(max(fractions, default=0.0), 1.0)


class EvalSettings(Options):
    every_steps: Int | None = Field(None, ge=1, description="Evaluation interval, in world steps.")
    episodes: Int = Field(
        1000, ge=1, le=10_000_000, description="Number of episodes per evaluation."
    )
    greedy: bool = Field(True, description="Take the most probable action instead of sampling.")
    worlds: Int = Field(
        256, ge=1, le=100_000, description="Number of parallel evaluation episodes per process."
    )
    max_episode_steps: Int = Field(
        10_000,
        ge=1,
        le=1_000_000,
        description="Episode length limit for a Gymnasium or PettingZoo environment that declares"
        " none.",
    )


class CheckpointSettings(Options):
    every_updates: Int | None = Field(None, ge=1, description="Checkpoint interval, in updates.")
    every_steps: Int | None = Field(None, ge=1, description="Checkpoint interval, in world steps.")
    every_seconds: Float | None = Field(
        300, gt=0, description="Checkpoint interval, in seconds since the last checkpoint."
    )
    keep: Int | None = Field(3, ge=1, description="Number of most recent checkpoints to keep.")
    metric: Literal["return", "win_rate", "lifetime"] = Field(
        "return", description="The metric that selects the best checkpoint, which is also kept."
    )
    snapshot_steps: Int | None = Field(
        None,
        ge=1,
        description="Interval, in world steps, of weight snapshots that are never deleted.",
    )


class WandbSettings(Options):
    project: str | None = Field(None, description="Send metrics to this W&B project.")
    entity: str | None = Field(None, description="The W&B user or team.")
    group: str | None = Field(
        None, description="The W&B group; in a sweep it defaults to the directory's name."
    )
    tags: tuple[Annotated[str, Field(min_length=1, max_length=64)], ...] = Field(
        (), description="The W&B run's tags."
    )
    clips: bool = Field(False, description="Send a GIF of each evaluation's first episode.")


class Settings(PPOSettings):
    """The validated, immutable settings of a run. `docs/configuration.md` lists every key."""

    name: str | None = Field(
        None,
        max_length=MAX_NAME_LENGTH,
        description="The experiment's name. Defaults to the name of the preset or file.",
    )
    seed: Int | None = Field(
        None,
        ge=0,
        le=MAX_SEED,
        description="Seed of all random streams; `null` generates one and records it.",
    )
    deterministic: bool = Field(True, description="Use torch's deterministic algorithms.")
    init_from: str | None = Field(
        None, description="A run or checkpoint that provides the initial weights."
    )
    address: str | None = Field(
        None, description="Address of a Ray cluster to join; `null` starts a local Ray."
    )
    dashboard: bool = Field(
        False, description="Start the dashboard of a local Ray, on the loopback interface."
    )
    lag: Int = Field(
        1,
        ge=0,
        le=1,
        description="Policy lag in updates. 1 samples the next batch during the update; 0 is"
        " synchronous PPO.",
    )
    population: tuple[PlayerSettings, ...] = Field(
        (),
        max_length=MAX_PLAYERS,
        description="The [players](populations.md). A group that has none gets a learning policy.",
    )
    env: EnvSettings
    network: NetworkSettings = NetworkSettings.model_validate({})
    algorithm: AlgorithmSettings = AlgorithmSettings.model_validate({})
    method: MethodSettings = MethodSettings.model_validate({})
    shards: ShardSettings = ShardSettings.model_validate({})
    learners: LearnerSettings = LearnerSettings.model_validate({})
    stop: StopSettings = StopSettings.model_validate({})
    eval: EvalSettings = EvalSettings.model_validate({})
    self_play: SelfPlaySettings = SelfPlaySettings.model_validate({})
    rating: RatingSettings = RatingSettings.model_validate({})
    checkpoint: CheckpointSettings = CheckpointSettings.model_validate({})
    wandb: WandbSettings = WandbSettings.model_validate({})

    _make_absolute = field_validator("init_from")(make_path_absolute)

    @field_validator("population", mode="before")
    @classmethod
    def _expand_script_names(cls, players: Any) -> Any:
        if not isinstance(players, list | tuple):
            return () if players is None else players
        return [{"scripted": entry} if isinstance(entry, str) else entry for entry in players]

    @property
    def eval_world_count(self) -> int:
        """`eval.worlds`, capped for slow environments: a finished world steps on with its batch."""
        return min(self.eval.worlds, self.env.options.max_evaluation_worlds or self.eval.worlds)

    def with_evaluation_options(self) -> Self:
        """Return these settings with the environment options that apply in evaluation."""
        env = self.env.model_copy(update=self.env.options.evaluation_overrides)
        return self.model_copy(update={"env": env})

    def build_population_spec(self) -> PopulationSpec:
        """Return the part of these settings that a `Population` needs."""
        return PopulationSpec(
            players=self.population,
            env_id=self.env.id,
            env_options=dict(self.env.model_extra or {}),
            world_count=self.env.worlds,
            network=self.network.model_dump(),
            uses_self_play=self.self_play.pool > 0,
            eval_greedy=self.eval.greedy,
            eval_world_count=self.eval_world_count,
            eval_max_episode_steps=self.eval.max_episode_steps,
        )

    def check_trainable(self) -> None:
        """Raise `ConfigError` if the environment is evaluation-only or the network too large."""
        self.env.options.check_trainable()
        check_parameter_count(self.network.count_min_parameters())

    def with_migrations_of(self, checkpoint: Checkpoint) -> Self:
        """Return these settings with the env options that an older `checkpoint` needs."""
        env = self.env.model_copy(update=get_required_env_options(checkpoint.settings))
        return self.model_copy(update={"env": env})

    def check_bptt_steps(self) -> None:
        """Raise `ConfigError` unless `bptt_steps` divides `rollout_length`."""
        if self.rollout_length % self.bptt_steps:
            raise ConfigError(
                f"bptt_steps={self.bptt_steps} must divide rollout_length={self.rollout_length}."
            )

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        validate_players(self.population, self.env.id)
        if (self.shards.count or 0) > self.env.worlds:
            raise ValueError(
                f"shards.count={self.shards.count} is more shards than worlds."
                f" With env.worlds={self.env.worlds} it must be from 0 to {self.env.worlds}."
            )
        max_shard_count = self.env.worlds if self.shards.count is None else self.shards.count
        if self.learners.count > max(max_shard_count, 1):
            raise ValueError(
                f"learners.count={self.learners.count} needs as many shards and worlds,"
                " because a shard cannot be split among learners."
            )
        if self.learners.count > 1 and (self.learners.gpu_share or 1) < 1:
            raise ValueError(
                f"learners.gpu_share={self.learners.gpu_share} requires learners.count of 0 or 1:"
                " NCCL needs a separate GPU for each learner."
            )
        if self.wandb.clips and not self.eval.every_steps:
            raise ValueError("wandb.clips=true needs evaluations to record: set eval.every_steps.")
        if self.shards.max_lag and not self.lag:
            raise ValueError("shards.max_lag needs lag=1.")
        if find_network(self.network.id).recurrent:
            self.check_bptt_steps()
        decay_keys = [key for key in ("lr_decay", "entropy_decay") if getattr(self, key)]
        if decay_keys and not self.stop.has_limit:
            raise ValueError(
                f"{decay_keys[0]}=true needs a stop limit to decay towards. Set stop.env_steps or"
                f" stop.seconds, or set {' and '.join(f'{key}=false' for key in decay_keys)}."
            )
        return self


SECTIONS: dict[str, type[Options]] = {
    name: field.annotation
    for name, field in Settings.model_fields.items()
    if isinstance(field.annotation, type) and issubclass(field.annotation, Options)
}
