"""Replays the orders of recorded StarCraft II games in the simulator, and measures its error."""

import gzip
import json
from functools import cache

import numpy as np
from starcraft_policies import DATA_DIRECTORY, DEFAULT_PARAMETERS, make_calibrated_env

from warband.envs.smac.armies import build_armies
from warband.envs.smac.engine import battle
from warband.envs.smac.engine.records import NO_ACTION, NO_UNIT

MARINE_HEALTH = 45
COOLDOWN_SCALE = 15
MAP_CENTER = 16
PLAYABLE_SIZE = 28
POSITION_RESOLUTION = 4096  # the game stores positions as multiples of 1/4096
STEP_LOOPS = 8
MOVE_OFFSETS = np.array([(0, 2), (0, -2), (2, 0), (-2, 0)])
REPLAYED_MAPS = ("8m", "2s3z", "MMM2", "corridor", "2c_vs_64zg")
REPLAYED_STEPS = 50
EXTRA_HEALTH = 10_000  # keeps a unit alive until the loop of its recorded death


@cache
def load_3m_episodes():
    return dict(np.load(DATA_DIRECTORY / "episodes_3m.npz"))


def decode_recorded_units(states):
    """Return the simulator's unit records for `[states, 48]` recorded states of 3m."""
    units = np.tile(_get_initial_3m_units(), (len(states), 1))
    states = states.astype(np.float64)
    allies = states[:, :12].reshape(-1, 3, 4)
    enemies = states[:, 12:21].reshape(-1, 3, 3)
    health, x, y = np.concatenate([allies[..., [0, 2, 3]], enemies], axis=1).transpose(2, 0, 1)
    units["health"] = (health * MARINE_HEALTH).round()
    for axis, scaled in (("x", x), ("y", y)):
        position = scaled * PLAYABLE_SIZE + MAP_CENTER
        units[axis] = (position * POSITION_RESOLUTION).round() / POSITION_RESOLUTION
    units["cooldown"][:, :3] = allies[..., 1] * COOLDOWN_SCALE
    one_hot = states[:, 21:].reshape(-1, 3, 9)
    units["last_action"][:, :3] = np.where(one_hot.any(axis=2), one_hot.argmax(axis=2), NO_ACTION)
    return units


@cache
def _get_initial_3m_units():
    return make_calibrated_env("3m", 1).simulator.initial_units


@cache
def _load_long_episodes(step_count):
    """Return the units at each step, and the actions, of the episodes of at least `step_count`."""
    episodes = load_3m_episodes()
    is_long = episodes["filled"][:, step_count, 0] == 1
    states = episodes["state"][is_long]
    units = [decode_recorded_units(states[:, step]) for step in range(step_count + 1)]
    return units, episodes["actions"][is_long, ..., 0].astype(np.int64)


def compute_3m_errors(step_count, corrected=False, parameters=DEFAULT_PARAMETERS):
    """Return mean absolute errors over the recorded 3m episodes that last `step_count` steps.

    Without `corrected`, they are the errors after the last step. With it, each step starts from
    the recorded positions and health; position errors are per step, and health errors accumulate.
    """
    recorded, actions = _load_long_episodes(step_count)
    env = make_calibrated_env("3m", len(actions), parameters)
    env.reset()
    simulator, units = env.simulator, env.units
    position_errors = []
    health_errors = 0
    for axis in "xy":  # index the enemies as the recording does
        units[f"goal_{axis}"] += recorded[0][axis] - units[axis]
        units[axis] = recorded[0][axis]
    for step, expected in enumerate(recorded[1:]):
        battle.issue_orders(simulator.batch, 0, actions[:, step].copy())
        battle.advance_worlds(simulator.batch, simulator.world_indices, STEP_LOOPS, 1)
        if corrected or step == step_count - 1:
            distance = np.hypot(units["x"] - expected["x"], units["y"] - expected["y"])
            is_alive = (expected["health"] > 0) & (units["health"] > 0)
            position_errors.append(np.where(is_alive, distance, np.nan))
            health_errors += units["health"] - expected["health"]
            for name in ("x", "y", "health"):
                units[name] = expected[name]
    return {
        "ally position": np.nanmean(np.array(position_errors)[..., :3]),
        "enemy position": np.nanmean(np.array(position_errors)[..., 3:]),
        "ally health": abs(health_errors[:, :3]).mean(),
        "enemy health": abs(health_errors[:, 3:]).mean(),
    }


def load_replay_episodes(map_name):
    paths = sorted((DATA_DIRECTORY / "replays").glob(f"{map_name}_*"))
    replays = [json.loads(gzip.decompress(path.read_bytes())) for path in paths]
    return [episode for replay in replays for episode in replay["episodes"]]


@cache
def load_replays(map_name):
    """Return the orders, the death loops and the last order's loop of the replays of a map.

    The orders are one array of `episode, unit, target, x, y` rows for each step. The death loops
    are `[episodes, units]`, and infinite for survivors.
    """
    episodes = load_replay_episodes(map_name)
    death_loops = np.full((len(episodes), len(episodes[0]["units"])), np.inf)
    orders = [[] for _ in range(REPLAYED_STEPS)]
    for index, episode in enumerate(episodes):
        for loop, unit, *_ in episode["deaths"]:
            death_loops[index, unit] = loop
        for loop, unit, _, target, x, y in episode["orders"]:
            if loop // STEP_LOOPS < REPLAYED_STEPS:
                orders[loop // STEP_LOOPS].append((index, unit, target, x, y))
    last_order_loops = np.array([episode["orders"][-1][0] for episode in episodes])
    return [np.array(rows) for rows in orders if rows], death_loops, last_order_loops


def compute_replay_errors(map_name, parameters=DEFAULT_PARAMETERS):
    """Replay the recorded orders, correcting each position that an order reveals.

    Position errors are measured before the correction. Units die at their recorded loop. "health"
    is the mean absolute fraction of hit points that they then have left, and "bias" its mean.
    """
    orders, death_loops, last_order_loops = load_replays(map_name)
    env = make_calibrated_env(map_name, len(death_loops), parameters)
    simulator, units = env.simulator, env.units
    env.reset()
    _, initial_units = build_armies(simulator.scenario, simulator.batch.terrain, two_player=False)
    initial_units.scan_loops = units["scan_loops"][0]
    units[:] = initial_units
    simulator.battles["loop"] = 0
    battle.advance_worlds(simulator.batch, simulator.world_indices, 1, 0)
    units["health"] += EXTRA_HEALTH
    simulator.unit_types["health"] += EXTRA_HEALTH
    position_errors = ([], [])
    hit_points_at_death = np.full(death_loops.shape, np.nan)
    for step, rows in enumerate(orders):
        for side, errors in enumerate(_apply_recorded_orders(units, rows)):
            if step > 0:
                position_errors[side].append(errors)
        active_worlds = np.flatnonzero(last_order_loops >= step * STEP_LOOPS)
        for loop in range(step * STEP_LOOPS + 2, (step + 1) * STEP_LOOPS + 1, 2):
            battle.advance_worlds(simulator.batch, active_worlds, 2, 0)
            dying = ((death_loops <= loop) & (death_loops > loop - 2)).nonzero()
            hit_points = units["health"][dying] + units["shield"][dying]
            hit_points_at_death[dying] = hit_points - EXTRA_HEALTH
            units["health"][dying] = 0
    fractions = hit_points_at_death / (initial_units.health + initial_units.shield)
    errors = {}
    for side, name in enumerate(("ally", "enemy")):
        side_fractions = fractions[:, initial_units.side == side]
        errors[f"{name} position"] = np.concatenate(position_errors[side]).mean()
        errors[f"{name} health"] = np.nanmean(abs(side_fractions))
        errors[f"{name} bias"] = np.nanmean(side_fractions)
    return errors


def _apply_recorded_orders(units, rows):
    """Return the position errors of the allies that move and of the enemies that are attacked."""
    episode, unit, target = rows[:, :3].T.astype(int)
    point = rows[:, 3:]
    is_attack = target != NO_UNIT
    is_move = ~is_attack & point.any(axis=1)

    def correct_positions(indices, candidates):
        positions = np.stack([units["x"][indices], units["y"][indices]], axis=1)
        distances = np.linalg.norm(candidates - positions[:, None], axis=2)
        nearest = candidates[np.arange(len(positions)), distances.argmin(axis=1)]
        units["x"][indices], units["y"][indices] = nearest.T
        return distances.min(axis=1), nearest

    movers = episode[is_move], unit[is_move]
    targets = episode[is_attack], target[is_attack]
    mover_errors, start = correct_positions(movers, point[is_move, None] - MOVE_OFFSETS)
    target_errors, _ = correct_positions(targets, point[is_attack, None])
    units["goal_x"][movers], units["goal_y"][movers] = point[is_move].T
    units["heading_x"][movers], units["heading_y"][movers] = (point[is_move] - start).T / 2
    units["is_moving"][movers] = True
    is_changed = units["target"][episode, unit] != target
    is_cancelled = is_changed & (units["wind_up_loops"][episode, unit] > 0)
    units["cooldown"][episode[is_cancelled], unit[is_cancelled]] = 0
    units["wind_up_loops"][episode[is_changed], unit[is_changed]] = 0
    units["target"][episode, unit] = target
    units["has_goal"][episode, unit] = is_move
    return mover_errors, target_errors[units["is_ai_controlled"][targets]]
