"""Statistics of each player's current life, and Neural MMO 1.6's tiered achievement rewards."""

from typing import Any

import numpy as np

from warband.envs.base import Arrays
from warband.envs.jit import jit_cached, jit_inline
from warband.envs.nmmo.game import Event
from warband.envs.nmmo.layout import Tick
from warband.envs.nmmo.options import NmmoOptions

ACHIEVEMENT_NAMES = ("player_kills", "equipment", "exploration", "gathering")
STATISTIC_NAMES = (*ACHIEVEMENT_NAMES, "kills", "harvests")
LIFE_RECORD = np.dtype(  # the field names are checkpoint keys
    [
        *((name, "i8") for name in (*STATISTIC_NAMES, "spawn_row", "spawn_col")),
        ("total_reward", "f8"),
    ]
)


class AchievementTracker:
    """Tracks the current life of every player in `world_count` worlds.

    Attributes:
        lives: `[worlds, players]` `LIFE_RECORD`.
        statistics: A view of `lives` for each of `STATISTIC_NAMES`.
    """

    def __init__(self, options: NmmoOptions, world_count: int):
        self.lives = np.zeros((world_count, options.player_count), LIFE_RECORD)
        self.statistics: Arrays = {name: self.lives[name] for name in STATISTIC_NAMES}
        self._tier_rewards = np.array(options.achievement_rewards, float)
        self._thresholds = np.full((len(ACHIEVEMENT_NAMES), len(self._tier_rewards)), np.inf)
        for name, thresholds in options.achievements.items():
            self._thresholds[ACHIEVEMENT_NAMES.index(name), : len(thresholds)] = thresholds

    def start_lives(self, player_mask: np.ndarray, entities: np.ndarray) -> None:
        """Reset the players in `player_mask`, and read their spawn positions from `entities`."""
        self.lives[player_mask] = 0
        record_spawn_positions(self.lives, player_mask, entities)

    def compute_rewards(self, tick: Tick) -> np.ndarray:
        """Update the statistics, and return `[worlds, players]` rewards for newly reached tiers."""
        rewards = np.zeros(self.lives.shape)
        update_achievements(self.lives, tick, self._thresholds, self._tier_rewards, rewards)
        return rewards


@jit_cached
def record_spawn_positions(
    lives: np.ndarray, player_mask: np.ndarray, entities: np.ndarray
) -> None:
    """Copy the position of each player in `player_mask` to its record in `lives`."""
    for world_index in range(len(lives)):
        for entity in entities[world_index]:
            if entity.id > 0 and player_mask[world_index, entity.id - 1]:
                life = lives[world_index, entity.id - 1]
                life.spawn_row, life.spawn_col = entity.row, entity.col


@jit_cached
def update_achievements(
    lives: np.ndarray,
    tick: Tick,
    thresholds: np.ndarray,
    tier_rewards: np.ndarray,
    rewards: np.ndarray,
) -> None:
    """Update `lives` and fill `rewards`. `thresholds` is `[achievements, tiers]`."""
    for world_index in range(len(lives)):
        for event in tick.events[world_index, : tick.event_counts[world_index]]:
            if event.ent_id > 0:
                count_event(lives[world_index, event.ent_id - 1], event)
        for player in tick.players[world_index]:
            if player.id:
                life = lives[world_index, player.id - 1]
                update_maxima(life, player)
                values = (life.player_kills, life.equipment, life.exploration, life.gathering)
                total_reward = 0.0
                for achievement_index, value in enumerate(values):
                    for tier in range(len(tier_rewards)):
                        if value >= thresholds[achievement_index, tier]:
                            total_reward += tier_rewards[tier]
                rewards[world_index, player.id - 1] = total_reward - life.total_reward
                life.total_reward = total_reward


@jit_inline
def count_event(life: Any, event: Any) -> None:
    """Add `event` to the kill and harvest counts of `life`."""
    is_kill = event.event == Event.PLAYER_KILL  # nmmo uses this code for NPC kills too
    life.kills += is_kill
    life.player_kills += is_kill and event.target_ent > 0
    life.harvests += event.event == Event.HARVEST_ITEM


@jit_inline
def update_maxima(life: Any, player: Any) -> None:
    """Raise the equipment, exploration and gathering maxima of `life` to those of `player`."""
    life.equipment = max(life.equipment, player.item_level)
    life.exploration = max(
        life.exploration, abs(player.row - life.spawn_row), abs(player.col - life.spawn_col)
    )
    life.gathering = max(
        life.gathering,
        player.fishing_level,
        player.herbalism_level,
        player.prospecting_level,
        player.carving_level,
        player.alchemy_level,
    )
