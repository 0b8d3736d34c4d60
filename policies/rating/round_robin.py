"""A tournament for two-player games, in which every pair of players meets."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, product
from typing import Any

from warband.common.errors import ConfigError
from warband.common.options import suggest_name
from warband.envs.base import Arrays, concatenate_tables
from warband.envs.registry import EnvInfo, get_scripts
from warband.policies.population.assignment import (
    NO_FROZEN_POLICIES,
    FrozenPolicies,
    Population,
    load_frozen_policy,
)
from warband.policies.population.settings import PlayerSettings, PopulationSpec, RatingSettings
from warband.policies.rating.base import PlayEpisodes, Tournament, make_unique_name
from warband.policies.results import Results

MAX_PLAYERS_PER_SIDE = 100


class RoundRobinTournament(Tournament):
    """Ranks players by their wins against each other.

    The players are the `candidates` and the config's scripted and frozen players, or all of the
    environment's scripts if the config lists none. A checkpoint player that is not in `frozen` is
    loaded. See `Tournament` for the other arguments.

    In a symmetric game every player plays both sides. Otherwise a rating applies to one side, and a
    script without a group gets a rating for each.
    """

    def __init__(
        self,
        spec: PopulationSpec,
        settings: RatingSettings,
        seed: int | None,
        candidates: FrozenPolicies,
        frozen: FrozenPolicies = NO_FROZEN_POLICIES,
    ):
        super().__init__(spec, settings, seed)
        env_info = spec.get_env_info()
        players = [player for player in spec.players if not player.is_trainable]
        players = players or [PlayerSettings(scripted=name) for name in get_scripts(spec.env_id)]
        self.frozen = {
            player.label: frozen.get(player.label) or load_frozen_policy(player)
            for player in players
            if player.checkpoint
        }
        saved_policies = dict(self.frozen)
        for name, policy in candidates.items():
            label = make_unique_name(name, [player.label for player in players])
            players.append(PlayerSettings(name=label, checkpoint=label))
            saved_policies[label] = policy

        sides = _assign_sides(players, saved_policies, env_info)
        self.pairings = [
            Population(
                replace(spec, players=pair, uses_self_play=False), env_info.groups, saved_policies
            )
            for pair in product(*sides)
            if pair[0].label != pair[1].label
        ]
        if not self.pairings:
            raise ConfigError("a rating needs a player for each side. Pass more checkpoints.")
        self.anchor = self._select_anchor(list(chain(*sides)))

    def run(self, play_episodes: PlayEpisodes) -> dict[str, Any]:
        # Each player's episode tables, by opponent.
        tables: dict[str, dict[str, list[Arrays]]] = defaultdict(lambda: defaultdict(list))
        for pairing_index, population in enumerate(self.pairings):
            results = play_episodes(population, self.settings.episodes, self.episode_seed)
            first, second = population.players_by_name.values()
            for player, opponent in ((first, second), (second, first)):
                episodes = results.episodes[str(player.group)]
                table = {
                    # Ratings are updated in the order of `world`, so interleave the pairings.
                    "world": episodes["world"] * len(self.pairings) + pairing_index,
                    "return": episodes["return"],
                    "lifetime": episodes["length"],
                    "win_rate": episodes["win"].astype(float),
                }
                tables[player.label][opponent.label].append(table)

        lives = {name: concatenate_tables(chain(*tables[name].values())) for name in tables}
        summary = self._summarize_ratings(Results(lives=lives), "win_rate")
        for entry in summary["players"]:
            entry["against"] = {
                opponent_name: float(concatenate_tables(parts)["win_rate"].mean())
                for opponent_name, parts in tables[entry["name"]].items()
            }
        return summary


def _assign_sides(
    players: Sequence[PlayerSettings], saved_policies: FrozenPolicies, env_info: EnvInfo
) -> list[list[PlayerSettings]]:
    """Return the players of each group, with `name` and `group` set."""
    sides: dict[str, list[PlayerSettings]] = {group: [] for group in env_info.groups}
    for player in players:
        trained_group = saved_policies[player.label].group if player.checkpoint else None
        fixed_group = player.group or trained_group
        if fixed_group is not None and fixed_group not in sides:
            raise ConfigError(
                f"player {player.label} has the unknown group {fixed_group}."
                f" {suggest_name(fixed_group, sides)}"
            )
        for group in sides if env_info.is_mirrored or not fixed_group else [fixed_group]:
            has_one_rating = env_info.is_mirrored or fixed_group
            name = player.label if has_one_rating else f"{player.label} ({group})"
            sides[group].append(player.model_copy(update={"name": name, "group": group}))
    if (player_count := max(map(len, sides.values()))) > MAX_PLAYERS_PER_SIDE:
        raise ConfigError(
            f"the rating has {player_count} players for one side; the maximum is"
            f" {MAX_PLAYERS_PER_SIDE}."
        )
    return list(sides.values())
