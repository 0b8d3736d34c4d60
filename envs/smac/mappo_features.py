"""The features of the `StarCraft2Env` in MAPPO (Yu et al., 2022; marlbenchmark/on-policy).

MAPPO orders the features differently from SMAC, and gives each agent its own state. Both consist
of four `[agents, units, features]` blocks: allies, enemies, moves and the agent itself.
"""

from typing import Any

import numpy as np

from warband.envs.smac.constants import POSITION_FEATURE_COUNT, SIGHT_RANGE, Action
from warband.envs.smac.layout import Layout
from warband.envs.smac.simulator import SideObservation


def compute_obs_blocks(layout: Layout, observation: SideObservation) -> list[np.ndarray]:
    """Return the observation blocks of the first world of `observation`."""
    moves, enemies, allies, own = layout.split_obs(observation.obs[0])
    last_actions = layout.split_state(observation.state[0])[2]
    return [allies, enemies, moves[:, None], _compute_own_block(observation, own, last_actions)]


def compute_state_blocks(
    layout: Layout, observation: SideObservation, units: np.ndarray
) -> list[np.ndarray]:
    """Return the state blocks, which cover all living `units` and add cooldowns and positions."""
    agent_count = layout.ally_count
    allies, enemies, last_actions = layout.split_state(observation.state[0])
    offset = np.stack([units[axis] - units[axis][:agent_count, None] for axis in "xy"], axis=2)
    distance = np.linalg.norm(offset, axis=2, keepdims=True)
    position = np.concatenate([distance, offset], axis=2) / SIGHT_RANGE
    is_visible = distance < SIGHT_RANGE
    is_alive = units["health"][:, None] > 0
    both_alive = is_alive & is_alive[:agent_count, None]

    shield_end = 4 + layout.ally_shield_bits
    health, cooldown, xy, shield, types = np.split(allies, [1, 2, 4, shield_end], axis=1)
    attributes = np.hstack([health, shield, xy, types])
    ally_block = _concatenate_features(
        is_visible[:, :agent_count], position[:, :agent_count], cooldown, attributes, last_actions
    )
    is_other = ~np.eye(agent_count, dtype=bool)
    ally_block = (ally_block * both_alive[:, :agent_count])[is_other]
    ally_block = ally_block.reshape(agent_count, agent_count - 1, ally_block.shape[-1])

    can_attack = observation.mask[0, :, Action.ATTACK : Action.ATTACK + layout.enemy_count, None]
    health, xy, shield_and_types = np.split(enemies, [1, 3], axis=1)
    enemy_block = both_alive[:, agent_count:] * _concatenate_features(
        can_attack,
        position[:, agent_count:],
        is_visible[:, agent_count:],
        np.hstack([health, shield_and_types, xy]),
    )
    move_block = observation.obs[0, :, None, : layout.move_size]
    own_block = _compute_own_block(observation, attributes, last_actions)
    return [ally_block, enemy_block, move_block, own_block]


def flatten_blocks(blocks: list[np.ndarray]) -> np.ndarray:
    """Return `blocks` as one `[agents, size]` array."""
    return np.hstack([block.reshape(len(block), -1) for block in blocks]).astype(np.float32)


def get_block_sizes(blocks: list[np.ndarray]) -> list[Any]:
    """Return MAPPO's size list: the total size, then `[units, features]` of each block."""
    return [sum(block[0].size for block in blocks), *(list(block.shape[1:]) for block in blocks)]


def _compute_own_block(
    observation: SideObservation, attributes: np.ndarray, last_actions: np.ndarray
) -> np.ndarray:
    """An agent is visible to itself at distance 0. A dead agent keeps only its id."""
    is_alive = ~observation.mask[0, :, Action.NO_OP, None]
    position = np.eye(1, POSITION_FEATURE_COUNT) * is_alive
    agent_ids = np.eye(len(is_alive))
    return np.hstack([position, attributes, last_actions * is_alive, agent_ids])[:, None]


def _concatenate_features(*parts: np.ndarray) -> np.ndarray:
    """Concatenate `[agents, units, features]` parts, broadcasting those without an agent axis."""
    shape = parts[0].shape[:2]
    return np.concatenate([np.broadcast_to(p, (*shape, p.shape[-1])) for p in parts], axis=2)
