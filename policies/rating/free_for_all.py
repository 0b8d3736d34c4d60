"""A tournament in which all players share each world."""

from dataclasses import replace
from typing import Any

from warband.common.errors import ConfigError
from warband.policies.population.assignment import NO_FROZEN_POLICIES, FrozenPolicies, Population
from warband.policies.population.settings import PlayerSettings, PopulationSpec, RatingSettings
from warband.policies.rating.base import PlayEpisodes, Tournament, make_unique_name


class FreeForAllTournament(Tournament):
    """Ranks players by their mean return in each episode.

    The `candidates` split the share that the config gives to trainable policies. A checkpoint
    player that is not in `frozen` is loaded. See `Tournament` for the other arguments.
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
        groups = spec.get_env_info().groups
        players = [player for player in spec.players if not player.is_trainable]
        saved_policies = dict(frozen)
        for name, policy in candidates.items():
            label = make_unique_name(name, [player.label for player in players])
            group = policy.group if len(groups) > 1 else None
            trainable_share = sum(
                player.share
                for player in spec.players
                if player.is_trainable and group in (None, player.group)
            )
            candidate_count = sum(other.group == policy.group for other in candidates.values())
            share = trainable_share / candidate_count or 1
            players.append(PlayerSettings(name=label, checkpoint=label, group=group, share=share))
            saved_policies[label] = policy
        if len(players) < 2:
            raise ConfigError(
                f"a rating needs at least two players, but has {len(players)}. Pass checkpoints, or"
                " list scripted players in population, as the preset nmmo-eval does."
            )
        self.population = Population(replace(spec, players=tuple(players)), groups, saved_policies)
        if unassigned_groups := list(self.population.trainable_groups.values()):
            raise ConfigError(f"group {unassigned_groups[0]} has no player. Add one to population.")
        self.frozen = self.population.frozen
        self.anchor = self._select_anchor(players)

    def run(self, play_episodes: PlayEpisodes) -> dict[str, Any]:
        results = play_episodes(self.population, self.settings.episodes, self.episode_seed)
        return self._summarize_ratings(results, "return")
