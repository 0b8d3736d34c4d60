"""Algorithm ids and their options. Only the lookup of a class imports torch."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from warband.common.errors import ConfigError
from warband.common.import_by_name import import_subclass
from warband.common.options import Options, suggest_name

if TYPE_CHECKING:
    from warband.policies.algorithms.base import Trainer

DEFAULT_ALGORITHM_ID = "ppo"


class AlgorithmEntry(NamedTuple):
    """One row of the registry."""

    trainer: str  # MODULE:CLASS of a Trainer
    options: type[Options] | None  # the keys of the `algorithm` section; None accepts any


ALGORITHMS = {
    # PPO's settings are top-level keys, so its section has no options.
    "ppo": AlgorithmEntry("warband.policies.algorithms.ppo.trainer:PPOTrainer", Options),
}


def find_algorithm(algorithm_id: str) -> AlgorithmEntry:
    """Return the entry of a built-in id, or of a user's `MODULE:CLASS`."""
    if ":" in algorithm_id:
        return AlgorithmEntry(algorithm_id, None)
    if algorithm_id not in ALGORITHMS:
        choices = f"Choose from: {', '.join(ALGORITHMS)}, or name a Trainer as MODULE:CLASS."
        hint = suggest_name(algorithm_id, ALGORITHMS, choices)
        raise ConfigError(f"{algorithm_id} is not an algorithm. {hint}")
    return ALGORITHMS[algorithm_id]


def import_trainer_class(algorithm_id: str, options: Mapping[str, Any]) -> "type[Trainer]":
    """Import the trainer of `algorithm_id`.

    Raises:
        ConfigError: It cannot be imported, is not a complete `Trainer`, or rejects `options`.
    """
    from warband.policies.algorithms.base import Trainer

    base: type[Any] = Trainer
    name = find_algorithm(algorithm_id).trainer
    trainer_class: Any = import_subclass(name, base, options, ("policy", "settings"))
    if missing := sorted(trainer_class.__abstractmethods__):
        raise ConfigError(f"{name} does not implement {', '.join(missing)}.")
    return cast("type[Trainer]", trainer_class)
