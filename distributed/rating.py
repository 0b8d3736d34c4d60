"""Runs rating tournaments on shards, on request or periodically during training."""

import os
from collections.abc import Iterable
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from warband.common.run_paths import BEST_CHECKPOINT, CHECKPOINTS_DIRECTORY, SNAPSHOTS_DIRECTORY
from warband.distributed.cluster.connection import connect_ray
from warband.distributed.cluster.placement import (
    ClusterResources,
    compute_shard_placement,
    wait_for_resources,
)
from warband.distributed.config import WarbandConfig
from warband.distributed.env_runners.group import ShardGroup
from warband.policies.checkpoints.format import Checkpoint, SavedPolicy, Weights
from warband.policies.population.assignment import NO_FROZEN_POLICIES, FrozenPolicies, Population
from warband.policies.rating.base import Tournament, make_unique_name
from warband.policies.rating.free_for_all import FreeForAllTournament
from warband.policies.rating.round_robin import RoundRobinTournament
from warband.policies.results import Results
from warband.tune_configs import Settings, load_settings

MAX_LABEL_LENGTH = 190  # a player's name has at most 200 characters, including any suffix


def rate(
    source: str | os.PathLike[str] | Settings,
    runs: Iterable[str | os.PathLike[str]] = (),
    overrides: Iterable[str] = (),
) -> dict[str, Any]:
    """Rate checkpoints and scripted players, and return what `warband rate --json` prints.

    Starts or joins Ray if this process is not connected, and leaves it connected.

    Args:
        source: A preset name, a config file or settings, with the environment and the opponents.
        runs: Run or checkpoint directories. All their policies are rated.
        overrides: `key=value` strings, which apply if `source` is a preset or a file.
    """
    settings = source if isinstance(source, Settings) else load_settings(source, overrides)
    tournament = create_tournament(settings, load_candidates(runs))
    connect_ray(settings)
    cluster = ClusterResources.query()
    placement = compute_shard_placement(settings, cluster).drop_unneeded_reservations(cluster)
    wait_for_resources(placement)
    config = WarbandConfig.from_settings(settings).set({"shards.count": placement.shards})
    shards = ShardGroup(config, placement)
    try:
        return tournament.run(partial(_play_on_shards, shards))
    finally:
        shards.stop()


class PeriodicRater:
    """Rates a run's trainable policies repeatedly, and loads their opponents only once.

    Args:
        settings: The run's settings.
        population: The run's population.
    """

    def __init__(self, settings: Settings, population: Population):
        self._run_settings = settings
        self._population = population
        self._opponents: FrozenPolicies = {} if settings.rating.preset else population.frozen

    def create_tournament(self, weights: Weights) -> Tournament:
        """Return a tournament for the policies with `weights`, or raise ConfigError."""
        spec = self._population.spec
        groups = self._population.groups
        candidates = {
            name: SavedPolicy(spec.env_id, group, groups[group], spec.network, weights[name])
            for name, group in self._population.trainable_groups.items()
        }
        tournament = create_tournament(self._tournament_settings, candidates, self._opponents)
        self._opponents = tournament.frozen
        return tournament

    def rate(self, weights: Weights, shards: ShardGroup) -> dict[str, Any]:
        """Rate the policies with `weights` on `shards`. The result is like that of `rate`."""
        return self.create_tournament(weights).run(partial(_play_on_shards, shards))

    @cached_property
    def _tournament_settings(self) -> Settings:
        """The settings of `rating.preset` or of the run's evaluation, with the run's `rating`."""
        rating = self._run_settings.rating
        if rating.preset:
            settings = load_settings(rating.preset)
        else:
            settings = self._run_settings.with_evaluation_options()
        rating = rating.model_copy(update={"anchor": rating.anchor or settings.rating.anchor})
        return settings.model_copy(update={"rating": rating})


def create_tournament(
    settings: Settings, candidates: FrozenPolicies, frozen: FrozenPolicies = NO_FROZEN_POLICIES
) -> Tournament:
    """Return a round robin for a two-player game, and otherwise a free-for-all.

    Args:
        settings: The environment, the opponents and the `rating` section.
        candidates: The policies to rate, by name.
        frozen: Checkpoint players of `settings` that are already loaded.
    """
    spec = settings.build_population_spec()
    tournament_class = RoundRobinTournament if spec.get_env_info().is_duel else FreeForAllTournament
    return tournament_class(spec, settings.rating, settings.seed, candidates, frozen)


def load_candidates(runs: Iterable[str | os.PathLike[str]]) -> dict[str, SavedPolicy]:
    """Load every policy of each run or checkpoint in `runs`, named after its directory."""
    candidates: dict[str, SavedPolicy] = {}
    for run in runs:
        checkpoint = Checkpoint.load(run)
        path = Path(str(run).partition("?")[0]).expanduser().resolve()
        run_name = path.name
        if path.name == BEST_CHECKPOINT:
            run_name = f"{path.parent.name}@{BEST_CHECKPOINT}"
        elif path.parent.name in (CHECKPOINTS_DIRECTORY, SNAPSHOTS_DIRECTORY):
            run_name = f"{path.parent.parent.name}@{checkpoint.counters['updates']}"
        for policy_name in checkpoint.policies:
            label = f"{run_name}:{policy_name}" if len(checkpoint.policies) > 1 else run_name
            unique_label = make_unique_name(label[-MAX_LABEL_LENGTH:], candidates)
            candidates[unique_label] = checkpoint.get_policy(policy_name)
    return candidates


def _play_on_shards(
    shards: ShardGroup, population: Population, episode_count: int, seed: int
) -> Results:
    return shards.play_episodes("start_rating", episode_count, population=population, seed=seed)
