"""`rate`: rates checkpoints and scripted players in a tournament on Ray."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from warband.common.filesystem import Location
from warband.experiments.arguments import normalize_locations, normalize_overrides
from warband.policies.checkpoints.format import Checkpoint
from warband.tune_configs import load_settings


@dataclass(frozen=True)
class RatingResult:
    """The result of `rate`.

    Attributes:
        players: Each player's `name`, `rating`, `uncertainty` and statistics, best first.
        env_id: The environment that was played.
        episodes: The number of episodes, per pairing in a two-sided game.
        anchor: The name of the player whose rating is 0.
    """

    players: list[dict[str, Any]]
    env_id: str
    episodes: int
    anchor: str

    def to_dict(self) -> dict[str, Any]:
        """Return the object that `warband rate --json` prints."""
        return {
            "players": self.players,
            "env": self.env_id,
            "episodes": self.episodes,
            "anchor": self.anchor,
        }


def rate(
    source: Location,
    overrides: str | Iterable[str] = (),
    *,
    runs: Location | Iterable[Location] = (),
) -> RatingResult:
    """Play checkpoints and scripted players against each other, and return OpenSkill ratings.

    It uses the Ray that this process is connected to, or else starts one and stops it afterwards.

    Args:
        source: A preset or a YAML file, which defines the environment and the other players.
        overrides: Settings to change, each as `key=value`.
        runs: The directories of the runs or checkpoints to rate.

    Raises:
        ConfigError: If the settings are invalid.
        CheckpointError: If a checkpoint is missing, damaged or does not fit the environment.
    """
    settings = load_settings(source, normalize_overrides(overrides))
    locations = normalize_locations(runs)
    for location in locations:
        Checkpoint.load(location)  # to reject it before Ray is imported
    os.environ.update(settings.env.options.environment_variables)

    from warband.distributed import rate as rate_on_shards
    from warband.distributed.cluster.connection import ray_session

    with ray_session():
        ratings = rate_on_shards(settings, locations)
    return RatingResult(ratings["players"], ratings["env"], ratings["episodes"], ratings["anchor"])
