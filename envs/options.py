"""The base classes of environments' options."""

from typing import Any, ClassVar

from warband.common.options import Options


class EnvOptions(Options):
    """An environment's settings, and the properties that a run needs before it builds any world.

    Attributes:
        max_evaluation_worlds: The largest batch in an evaluation, for environments in which
            stepping finished worlds is expensive. None means no limit.
        evaluation_overrides: The options that an evaluation changes.
        run_defaults: Settings, by dotted key, for a config file that omits them.
    """

    max_evaluation_worlds: ClassVar[int | None] = None
    evaluation_overrides: ClassVar[dict[str, Any]] = {}
    run_defaults: ClassVar[dict[str, Any]] = {}

    @property
    def min_worlds_per_shard(self) -> int | None:
        """The smallest batch that amortizes a shard's overhead. None if steps are sequential."""
        return 64

    @property
    def required_packages(self) -> tuple[str, ...]:
        """The optional packages that every node of a cluster must have."""
        return ()

    @property
    def environment_variables(self) -> dict[str, str]:
        """The variables that a process must set before it imports Ray or this environment."""
        return {}

    @property
    def startup_message(self) -> str:
        """A message about the environment's configuration, shown when a run starts."""
        return ""

    @property
    def bytes_per_world(self) -> int:
        """An estimate of one world's memory, or 0 if it is negligible or unknown."""
        return 0

    def check_trainable(self) -> None:
        """Raise ConfigError if these options are for evaluation only."""


class SequentialEnvOptions(EnvOptions):
    """The options of an environment that steps its worlds one at a time."""

    @property
    def min_worlds_per_shard(self) -> None:
        return None
