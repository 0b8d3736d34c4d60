"""The interface and result format that all tournaments share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Sequence
from itertools import count
from typing import Any

from warband.common.errors import ConfigError
from warband.common.options import suggest_name
from warband.common.seeding import SeedStream, derive_seed
from warband.policies.population.assignment import FrozenPolicies, Population
from warband.policies.population.settings import PlayerSettings, PopulationSpec, RatingSettings
from warband.policies.rating.openskill import compute_ratings
from warband.policies.results import Results, summarize_player

# Plays episodes with rotating agent assignments, given the population, episode count and seed.
PlayEpisodes = Callable[[Population, int, int], Results]


class Tournament(ABC):
    """Rates candidate policies against a config's scripted and frozen players.

    Args:
        spec: The config's population and environment.
        settings: The `rating` section.
        seed: The config's seed. Equal seeds give equal worlds, so a run's ratings are comparable.

    Attributes:
        frozen: The loaded checkpoint players, which a later tournament can reuse.
        anchor: The name of the player rated 0.
    """

    frozen: FrozenPolicies
    anchor: str

    def __init__(self, spec: PopulationSpec, settings: RatingSettings, seed: int | None):
        self.spec = spec
        self.settings = settings
        self.episode_seed = derive_seed(seed or 0, SeedStream.RATING)

    @abstractmethod
    def run(self, play_episodes: PlayEpisodes) -> dict[str, Any]:
        """Play the tournament with `play_episodes`, and return the result of `warband rate`."""

    def _select_anchor(self, players: Sequence[PlayerSettings]) -> str:
        scripted_players = [player for player in players if player.scripted]
        anchor = self.settings.anchor or (scripted_players or players)[0].label
        names = [player.label for player in players]
        if anchor not in names:
            raise ConfigError(
                f"rating.anchor={anchor} is not among the players. {suggest_name(anchor, names)}"
            )
        return anchor

    def _summarize_ratings(self, results: Results, score_column: str) -> dict[str, Any]:
        """Rate the players in `results` by `score_column`, and list them from best to worst."""
        ratings = compute_ratings(score_column, results)
        anchor_mean = ratings[self.anchor].mean
        bounds = self.spec.get_env_info().statistic_bounds
        players = [
            {"name": name, "rating": rating.mean - anchor_mean, "uncertainty": rating.std}
            | summarize_player(results, name, intervals=True, bounds=bounds)
            for name, rating in sorted(ratings.items(), key=lambda item: -item[1].mean)
        ]
        return {
            "players": players,
            "env": self.spec.env_id,
            "episodes": self.settings.episodes,
            "anchor": self.anchor,
        }


def make_unique_name(name: str, existing_names: Container[str]) -> str:
    """Return the first of `name`, `name (2)`, `name (3)` ... that is not in `existing_names`."""
    names = (name if suffix == 1 else f"{name} ({suffix})" for suffix in count(1))
    return next(candidate for candidate in names if candidate not in existing_names)
