"""Loads the population and the policies for `evaluate` and `record_replay`, without Ray."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from warband.common.errors import ConfigError
from warband.common.filesystem import Location, is_remote, redact_credentials
from warband.common.run_paths import BEST_CHECKPOINT, open_checkpoint_directory
from warband.common.seeding import SeedStream, derive_seed
from warband.envs.registry import get_builtin_options_class
from warband.policies.checkpoints.compatibility import select_compatible_weights
from warband.policies.checkpoints.format import Checkpoint
from warband.policies.networks.registry import WEIGHT_INDEPENDENT_OPTIONS
from warband.policies.population.settings import SelfPlaySettings
from warband.tune_configs import Settings, load_settings
from warband.tune_configs.loader import apply_changes, list_presets, parse_overrides
from warband.tune_configs.validation import validate_settings

if TYPE_CHECKING:
    from warband.policies.policy import Policy
    from warband.policies.population.assignment import Population

# The keys and sections that affect an evaluation.
OVERRIDABLE_KEYS = {"seed", "env", "eval", "population"} | {
    f"network.{key}" for key in WEIGHT_INDEPENDENT_OPTIONS
}


class EvaluationSetup(NamedTuple):
    """Everything that is needed to play evaluation episodes."""

    population: "Population"
    policies: dict[str, "Policy"]  # by the name of each trainable player
    seed: int  # of a random stream that training does not use
    source: str  # the checkpoint or the config, without credentials
    settings: Settings


def is_config_source(source: str) -> bool:
    """Return whether `source` is a preset or a file. A run directory shadows a preset's name."""
    path = Path(source).expanduser()
    if is_remote(source) or path.name == BEST_CHECKPOINT:
        return False
    return path.is_file() or (source in list_presets() and not path.exists())


def load_checkpoint_setup(location: Location, overrides: list[str]) -> EvaluationSetup:
    """Load the run or checkpoint at `location`, with `overrides` applied to its settings."""
    with open_checkpoint_directory(location) as (directory, checkpoint_location):
        checkpoint = Checkpoint.load(directory)
    changes = parse_overrides(overrides)
    settings = _apply_evaluation_changes(checkpoint.settings, changes)
    groups = settings.env.get_info().groups
    has_new_population = "population" in changes
    if has_new_population or len(groups) < len(checkpoint.groups):
        # The opponents are not those of training: the user chose them, or they are built in.
        players = tuple(
            player
            for player in settings.population
            if has_new_population or player.group in (None, *groups)
        )
        settings = settings.model_copy(
            update={"population": players, "self_play": SelfPlaySettings()}
        )

    from warband.policies.policy import Policy
    from warband.policies.population.assignment import Population, select_reusable_frozen_policies

    frozen = select_reusable_frozen_policies(checkpoint, settings.population)
    population = Population(settings.build_population_spec(), groups, frozen)
    trainable_groups = population.trainable_groups
    policies = {}
    weights_by_name = select_compatible_weights(checkpoint, settings, trainable_groups, groups)
    for name, weights in weights_by_name.items():
        policies[name] = Policy(groups[trainable_groups[name]], settings.network.model_dump())
        policies[name].set_weights(weights)
    seed = _derive_evaluation_seed(settings)
    source = redact_credentials(checkpoint_location)
    return EvaluationSetup(population, policies, seed, source, settings)


def load_config_setup(source: str, overrides: list[str]) -> EvaluationSetup:
    """Load the scripted and frozen players of the preset or file `source`.

    They also control the agents of the config's trainable players.

    Raises:
        ConfigError: If a group is left without a player.
    """
    config = load_settings(source, overrides).model_dump(mode="json")
    config |= {"seed": config["seed"] or 0, "self_play": {}}
    settings = _apply_evaluation_changes(config, parse_overrides(overrides))
    players = tuple(player for player in settings.population if not player.is_trainable)
    settings = settings.model_copy(update={"population": players})

    from warband.policies.population.assignment import Population

    groups = settings.env.get_info().groups
    population = Population(settings.build_population_spec(), groups)
    if group := next(iter(population.trainable_groups.values()), None):
        example = "population=[Random]"
        if len(groups) > 1:
            example = f"'population=[{{scripted: Random, group: {group}}}, ...]'"
        raise ConfigError(
            f"{source} is a config, and has no trained policy for {group}. Pass a run's"
            f" directory, or name players: {example}."
        )
    return EvaluationSetup(population, {}, _derive_evaluation_seed(settings), source, settings)


def _apply_evaluation_changes(config: dict[str, Any], changes: dict[str, Any]) -> Settings:
    """Return `config` with the environment's evaluation options and then `changes` applied."""
    if options_class := get_builtin_options_class(config["env"]["id"]):
        config = apply_changes(config, {"env": options_class.evaluation_overrides})
    settings = validate_settings(apply_changes(config, changes))
    for key in changes:
        section = key.partition(".")[0]
        if OVERRIDABLE_KEYS.isdisjoint((key, section)) or key == "env.worlds":
            raise ConfigError(
                f"{key} has no effect here; eval and watch take seed, population, env.*, eval.*"
                " and FCMNet's message_loss and random_order."
            )
    return settings


def _derive_evaluation_seed(settings: Settings) -> int:
    if settings.seed is None:
        raise ConfigError("seed=null would make the result irreproducible: set an integer seed.")
    return derive_seed(settings.seed, SeedStream.EVALUATION)
