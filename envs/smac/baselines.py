"""SMAC's scripted players. They use only their own observations, so they can play either side."""

from typing import NamedTuple

import numpy as np

from warband.envs.base import Arrays
from warband.envs.scripts import Script, ScriptInput
from warband.envs.smac.constants import DIRECTIONS, POSITION_FEATURE_COUNT, SIGHT_RANGE, Action
from warband.envs.smac.layout import Layout

HEALER_FOLLOW_DISTANCE = 3.0  # an idle healer stays this close to an ally
KITING_MARGIN = 2.0  # a unit retreats when it is this close to an enemy's weapon range
LOW_HEALTH_FRACTION = 0.3
RANGE_TOLERANCE = 0.25  # an enemy this far out of range counts as in range
OUT_OF_RANGE_COST = 1e6  # exceeds any unit's hit points


class ScriptMetadata(NamedTuple):
    """The static information of one side, which scripts receive as `turn.briefing`."""

    layout: Layout
    enemy_direction: np.ndarray  # from the side's spawn point to the enemy's
    ally_stats: Arrays  # the fields of `UNIT_TYPE`, and range, radius and speed, by type bit
    enemy_stats: Arrays


class VisibleUnits:
    """The ally or enemy features of the observations, as `[rows, units]` arrays."""

    def __init__(self, features: np.ndarray, layout: Layout, shield_bits: int, stats: Arrays):
        self.distance = features[..., 1] * SIGHT_RANGE
        self.offset = features[..., 2:POSITION_FEATURE_COUNT]
        self.is_visible = features[..., : POSITION_FEATURE_COUNT + layout.obs_all_health].any(2)
        attributes = features[..., POSITION_FEATURE_COUNT:]
        health_size = layout.obs_all_health * (1 + shield_bits)
        self.health = attributes[..., 0] if health_size else np.ones_like(self.distance)
        self.shield = attributes[..., 1] if health_size == 2 else np.zeros_like(self.distance)
        self._stats = stats
        self._types = _decode_one_hot(attributes[..., health_size : health_size + layout.type_bits])

    def get_stat(self, name: str) -> np.ndarray:
        """Return the stat `name` of each unit's type."""
        return np.asarray(self._stats[name][self._types])

    @property
    def hit_points(self) -> np.ndarray:
        health = self.health * self.get_stat("health")
        return np.asarray(health + self.shield * self.get_stat("shield"))


class ParsedObservation:
    """The observations of a script's agents, one per row, and the actions derived from them."""

    def __init__(self, script_input: ScriptInput):
        layout, self.enemy_direction, ally_stats, enemy_stats = script_input.briefing
        self.noise = script_input.noise
        self.move_mask = script_input.action_mask[:, Action.NORTH : Action.ATTACK]
        self.target_mask = script_input.action_mask[:, Action.ATTACK :]
        _, enemies, allies, own = layout.split_obs(script_input.obs["obs"])
        self.rows = np.arange(len(own))
        self.enemies = VisibleUnits(enemies, layout, layout.enemy_shield_bits, enemy_stats)
        self.allies = VisibleUnits(allies, layout, layout.ally_shield_bits, ally_stats)
        health_size = layout.obs_own_health * (1 + layout.ally_shield_bits)
        own_types = _decode_one_hot(own[:, health_size : health_size + layout.type_bits])
        self.own_stats = {name: values[own_types, None] for name, values in ally_stats.items()}
        self.own_health = own[:, 0] if health_size else np.ones(len(own))
        can_hit = self.own_stats["weapon_planes"] & self.enemies.get_stat("planes") > 0
        self.is_attackable = self.enemies.is_visible & can_hit

    def select_attacks(self, costs: np.ndarray) -> np.ndarray:
        """Attack the legal target with the lowest of `costs`, or approach one. Healers heal."""
        is_legal = self.is_attackable & self.target_mask[:, : self.is_attackable.shape[1]]
        attacks = Action.ATTACK + _find_masked_argmin(costs, is_legal)
        moves = self._approach_nearest(self.enemies, self.is_attackable)
        actions = np.where(is_legal.any(axis=1), attacks, moves)
        is_healer = self.own_stats["is_healer"][:, 0]
        return np.where(is_healer, self._select_heals(), actions) if is_healer.any() else actions

    def select_focus_attacks(self) -> np.ndarray:
        """Attack the weakest enemy in weapon range, or else the nearest."""
        enemies = self.enemies
        own_reach = self.own_stats["range"] + self.own_stats["radius"]
        in_range = enemies.distance < own_reach + enemies.get_stat("radius") + RANGE_TOLERANCE
        costs = np.where(in_range, enemies.hit_points, OUT_OF_RANGE_COST + enemies.distance)
        return self.select_attacks(costs)

    def select_moves(self, directions: np.ndarray) -> np.ndarray:
        """Return the legal move closest to `[rows, 2]` `directions`. Noise breaks diagonal ties."""
        weights = np.hstack([self.noise + 0.5, 1.5 - self.noise]).repeat(2, axis=1)
        scores = (directions @ np.array(DIRECTIONS).T) * weights
        moves = Action.NORTH + _find_masked_argmin(-scores, self.move_mask)
        return np.where(self.move_mask.any(axis=1), moves, Action.STOP)

    def _select_heals(self) -> np.ndarray:
        """Healers have the last agent indices, so ally i of an observation is heal target i."""
        allies = self.allies
        is_damaged = allies.is_visible & allies.get_stat("is_healable") & (allies.health < 1)
        targets = _find_masked_argmin(allies.health, is_damaged)
        can_heal = is_damaged.any(axis=1) & self.target_mask[self.rows, targets]
        is_fighter = allies.is_visible & ~allies.get_stat("is_healer")
        is_far = np.where(is_fighter, allies.distance, np.inf).min(axis=1) > HEALER_FOLLOW_DISTANCE
        moves = np.where(is_far, self._approach_nearest(allies, is_fighter), Action.STOP)
        return np.where(can_heal, Action.ATTACK + targets, moves)

    def _approach_nearest(self, units: VisibleUnits, mask: np.ndarray) -> np.ndarray:
        """Move towards the nearest of `units` in `mask`, or towards the enemy's spawn point."""
        offsets = units.offset[self.rows, _find_masked_argmin(units.distance, mask)]
        has_candidate = mask.any(axis=1, keepdims=True)
        return self.select_moves(np.where(has_candidate, offsets, self.enemy_direction))


def _decode_one_hot(bits: np.ndarray) -> np.ndarray:
    return np.asarray(bits @ np.arange(bits.shape[-1])).astype(int)


def _find_masked_argmin(costs: np.ndarray, mask: np.ndarray) -> np.ndarray:
    return np.asarray(np.where(mask, costs, np.inf).argmin(axis=1))


def attack_closest(script_input: ScriptInput) -> np.ndarray:
    """Return `[rows, 1]` actions that attack the nearest enemy."""
    observation = ParsedObservation(script_input)
    return observation.select_attacks(observation.enemies.distance)[:, None]


def focus_fire(script_input: ScriptInput) -> np.ndarray:
    """Return `[rows, 1]` actions that attack the weakest enemy in weapon range."""
    return ParsedObservation(script_input).select_focus_attacks()[:, None]


def kite_enemies(script_input: ScriptInput) -> np.ndarray:
    """Like `focus_fire`, but retreat from outranged enemies, and from any at low health."""
    observation = ParsedObservation(script_input)
    enemies, allies, own_stats = observation.enemies, observation.allies, observation.own_stats
    own_health = observation.own_health[:, None]
    enemy_reach = enemies.get_stat("range") + enemies.get_stat("radius") + own_stats["radius"]
    is_outranged = enemies.get_stat("range") + KITING_MARGIN < own_stats["range"]
    is_healthier = allies.is_visible & (allies.health > own_health + LOW_HEALTH_FRACTION)
    has_low_health = (own_health < LOW_HEALTH_FRACTION) & is_healthier.any(axis=1, keepdims=True)
    is_threat = enemies.is_visible & ~enemies.get_stat("is_healer")
    is_threat &= enemies.get_stat("speed") <= own_stats["speed"]
    is_threat &= enemies.distance < enemy_reach + KITING_MARGIN * is_outranged
    is_threat &= is_outranged | has_low_health
    retreats = observation.select_moves(-(enemies.offset * is_threat[..., None]).sum(axis=1))
    return np.where(is_threat.any(axis=1), retreats, observation.select_focus_attacks())[:, None]


SCRIPTS = {
    "AttackClosest": Script(attack_closest, "Attacks the nearest enemy"),
    "FocusFire": Script(focus_fire, "Attacks the weakest enemy in range"),
    "Kiting": Script(kite_enemies, "Focuses fire, and retreats from melee units and at low health"),
}
