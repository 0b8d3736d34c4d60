"""The sizes and offsets of the features in one side's observations and state."""

from typing import Any, NamedTuple

import numpy as np

from warband.envs.smac.constants import (
    HEIGHT_POINT_COUNT,
    MOVE_COUNT,
    PATHING_POINT_COUNT,
    POSITION_FEATURE_COUNT,
    Action,
)
from warband.envs.smac.options import SharedOptions
from warband.envs.specs import ArraySpec, GroupSpec


class Layout(NamedTuple):
    """The feature layout of one side, whose own units are called allies here.

    An observation holds the move features, each enemy, each other ally, and the agent itself. The
    state holds each ally, each enemy, and each ally's last action. Flags are 0 or 1.
    """

    side: int
    ally_count: int
    enemy_count: int
    action_count: int
    type_bits: int
    ally_shield_bits: int
    enemy_shield_bits: int
    obs_all_health: int
    obs_own_health: int
    obs_pathing_grid: int
    obs_terrain_height: int
    obs_last_action: int
    obs_timestep_number: int
    state_last_action: int
    state_timestep_number: int
    move_size: int
    enemy_size: int
    ally_size: int
    own_size: int

    @classmethod
    def from_armies(
        cls, side: int, unit_types: Any, units: Any, options: SharedOptions
    ) -> "Layout":
        """Return the layout of `side`, for the records that `build_armies` returns."""
        ally_types = units.type_index[units.side == side]
        enemy_types = units.type_index[units.side != side]
        is_mixed = len(set(ally_types)) > 1 or len(set(enemy_types)) > 1
        type_bits = len(unit_types) // 2 if is_mixed else 0
        ally_shield_bits = int(unit_types.shield[ally_types].any())
        enemy_shield_bits = int(unit_types.shield[enemy_types].any())
        is_healer = unit_types.is_healer[ally_types]
        heal_target_count = int(np.count_nonzero(~is_healer)) if is_healer.any() else 0
        action_count = Action.ATTACK + max(len(enemy_types), heal_target_count)
        all_health = int(options.obs_all_health)
        own_health = int(options.obs_all_health or options.obs_own_health)
        unit_size = POSITION_FEATURE_COUNT + type_bits
        last_action_size = action_count if options.obs_last_action else 0
        pathing_size = PATHING_POINT_COUNT if options.obs_pathing_grid else 0
        height_size = HEIGHT_POINT_COUNT if options.obs_terrain_height else 0
        return cls(
            side=side,
            ally_count=len(ally_types),
            enemy_count=len(enemy_types),
            action_count=action_count,
            type_bits=type_bits,
            ally_shield_bits=ally_shield_bits,
            enemy_shield_bits=enemy_shield_bits,
            obs_all_health=all_health,
            obs_own_health=own_health,
            obs_pathing_grid=int(options.obs_pathing_grid),
            obs_terrain_height=int(options.obs_terrain_height),
            obs_last_action=int(options.obs_last_action),
            obs_timestep_number=int(options.obs_timestep_number),
            state_last_action=int(options.state_last_action),
            state_timestep_number=int(options.state_timestep_number),
            move_size=MOVE_COUNT + pathing_size + height_size,
            enemy_size=unit_size + all_health * (1 + enemy_shield_bits),
            ally_size=unit_size + all_health * (1 + ally_shield_bits) + last_action_size,
            own_size=own_health * (1 + ally_shield_bits) + type_bits + options.obs_timestep_number,
        )

    @property
    def allies_offset(self) -> int:
        return self.move_size + self.enemy_count * self.enemy_size

    @property
    def own_offset(self) -> int:
        return self.allies_offset + (self.ally_count - 1) * self.ally_size

    @property
    def obs_size(self) -> int:
        return self.own_offset + self.own_size

    @property
    def ally_attributes(self) -> list[str]:
        """SMAC's names for an ally's features in the state."""
        return ["health", "energy/cooldown", *self._get_common_attributes(self.ally_shield_bits)]

    @property
    def enemy_attributes(self) -> list[str]:
        """SMAC's names for an enemy's features in the state."""
        return ["health", *self._get_common_attributes(self.enemy_shield_bits)]

    def _get_common_attributes(self, shield_bits: int) -> list[str]:
        shield = ["shield"] if shield_bits else []
        return ["rel_x", "rel_y", *shield, *(f"type_{bit}" for bit in range(self.type_bits))]

    @property
    def state_size(self) -> int:
        size_per_ally = len(self.ally_attributes) + self.action_count * self.state_last_action
        enemies_size = self.enemy_count * len(self.enemy_attributes)
        return self.ally_count * size_per_ally + enemies_size + self.state_timestep_number

    def split_obs(self, obs: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Split `[rows, size]` observations into move, enemy, ally and own features.

        The enemy and ally features have the shape `[rows, units, features]`.
        """
        offsets = [self.move_size, self.allies_offset, self.own_offset]
        moves, enemies, allies, own = np.split(obs, offsets, axis=1)
        enemies = enemies.reshape(len(obs), self.enemy_count, self.enemy_size)
        allies = allies.reshape(len(obs), self.ally_count - 1, self.ally_size)
        return moves, enemies, allies, own

    def split_state(self, state: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Split one state into `[units, features]` allies, enemies and last actions."""
        allies_end = self.ally_count * len(self.ally_attributes)
        enemies_end = allies_end + self.enemy_count * len(self.enemy_attributes)
        actions_end = len(state) - self.state_timestep_number
        return (
            state[:allies_end].reshape(self.ally_count, -1),
            state[allies_end:enemies_end].reshape(self.enemy_count, -1),
            state[enemies_end:actions_end].reshape(self.ally_count, -1),
        )

    def create_spec(self, options: SharedOptions) -> GroupSpec:
        """Return the spec of this side's agent group."""
        joint_obs_size = self.ally_count * self.obs_size
        state_size = joint_obs_size if options.obs_instead_of_state else self.state_size
        return GroupSpec(
            agents=self.ally_count,
            obs=ArraySpec(shape=(self.obs_size,)),
            state=ArraySpec(shape=(state_size,)),
            heads=(self.action_count,),
        )
