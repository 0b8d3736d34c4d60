"""Fits the parameters in `envs/smac/engine/calibration.py` to data from StarCraft II.

The data is the recordings and `FITTED_POLICIES`. By default, the search starts from the current
values. `--leave-out MAP` validates the procedure instead: it starts from the center of each
range, fits without the data of MAP, and reports the errors of all logged policies of MAP.
"""

import argparse
from functools import partial
from multiprocessing import get_context

import measurement  # noqa: F401 (it extends sys.path)
import numpy as np
from starcraft import fidelity
from starcraft_policies import (
    DEFAULT_PARAMETERS,
    TARGET_ERRORS,
    compute_policy_errors,
    load_logged_results,
    play_real_policy,
)
from starcraft_recordings import REPLAYED_MAPS, compute_3m_errors, compute_replay_errors

# `blocked_loops` is not searched: it is set so that stationary allies lose on 6h_vs_8z.
RANGES = {
    "scan_loops": (1, 12),
    "reaction_loops": (0, 4),
    "idle_scan_margin": (0, 4),
    "help_radius": (0, 6),
    "chase_sight_factor": (0, 3),
    "attacker_margin": (0, 8),
    "healer_margin": (0, 4),
    "lookahead_loops": (1, 2),
    "steering_speed_factor": (0.5, 1),
    "moving_spacing_factor": (0.5, 1),
    "idle_spacing_factor": (0, 1),
    "push_from_ahead": (0, 1),
    "push_from_behind": (0, 1),
    "push_from_idle": (0, 1),
    "push_when_idle": (0, 1),
    "push_from_obstacle": (0, 1),
}
REFINEMENT_STD = 0.08  # initial standard deviations, as fractions of each range
VALIDATION_STD = 0.25
STD_LEARNING_RATE = 0.15
CANDIDATE_COUNT = 12
RECORDING_WEIGHT = 4  # their loss is a ratio near 1, which varies less than that of the policies


def create_parameters(position):
    """Return the parameters at `position`, which has one fraction of each of `RANGES`."""
    low, high = np.array(list(RANGES.values())).T
    values = (low + position * (high - low)).round(2).tolist()
    return DEFAULT_PARAMETERS._replace(**dict(zip(RANGES, values, strict=True)))


def compute_recording_errors(parameters, excluded_map):
    tables = [compute_3m_errors(14, False, parameters), compute_3m_errors(20, True, parameters)]
    names = [name for name in REPLAYED_MAPS if name != excluded_map]
    tables += [compute_replay_errors(name, parameters) for name in names]
    return np.array([table[key] for table in tables for key in fidelity.ERROR_COLUMNS])


def compute_loss(parameters, excluded_map, episode_count, seed, initial_errors):
    policy_errors = [
        compute_policy_errors(name, play_real_policy(name, episode_count, seed, parameters))
        for name in fidelity.FITTED_POLICIES
        if load_logged_results()[name][0] != excluded_map
    ]
    policy_loss = np.mean(np.divide(policy_errors, TARGET_ERRORS))
    recording_loss = np.mean(compute_recording_errors(parameters, excluded_map) / initial_errors)
    return policy_loss + RECORDING_WEIGHT * recording_loss


def fit_parameters(generation_count, episode_count, process_count, excluded_map=None):
    """Run an evolution strategy with a diagonal covariance and antithetic samples."""
    if excluded_map:
        mean = np.full(len(RANGES), 0.5)
        std = VALIDATION_STD
    else:
        values = DEFAULT_PARAMETERS._asdict()
        mean = np.array([(values[key] - low) / (high - low) for key, (low, high) in RANGES.items()])
        std = REFINEMENT_STD
    rng = np.random.default_rng(0)
    elite_count = CANDIDATE_COUNT // 2
    weights = np.log(elite_count + 0.5) - np.log(np.arange(1, elite_count + 1))
    weights /= weights.sum()
    compute_seeded_loss = partial(
        compute_loss,
        excluded_map=excluded_map,
        episode_count=episode_count,
        initial_errors=compute_recording_errors(create_parameters(mean), excluded_map),
    )
    with get_context("spawn").Pool(process_count) as pool:
        for generation in range(generation_count):
            noise = rng.standard_normal((CANDIDATE_COUNT // 2, len(mean)))
            positions = np.clip(mean + std * np.vstack([noise, -noise]), 0, 1)
            candidates = map(create_parameters, positions)
            losses = pool.map(partial(compute_seeded_loss, seed=generation), candidates, 1)
            elites = positions[np.argsort(losses)[:elite_count]]
            variance = weights @ (elites - mean) ** 2
            std = np.sqrt((1 - STD_LEARNING_RATE) * std**2 + STD_LEARNING_RATE * variance)
            mean = weights @ elites
            print(f"{np.median(losses):.3f}", create_parameters(mean), flush=True)
    return create_parameters(mean)


def print_map_errors(map_name, parameters):
    """Print the mean errors of win rate, return and length over the logged policies of a map."""
    errors = []
    for name, (policy_map, log) in load_logged_results().items():
        if log and policy_map == map_name:
            results = play_real_policy(name, fidelity.EPISODE_COUNT, fidelity.SEED, parameters)
            errors.append(compute_policy_errors(name, results))
    print(f"{map_name}, left out:", ", ".join(fidelity.format_mean_errors(errors)), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--generations", type=int, default=12)
    parser.add_argument("--episodes", type=int, default=64, help="per policy and candidate")
    parser.add_argument("--processes", type=int, default=2)
    parser.add_argument("--leave-out", nargs="+", choices=fidelity.LOGGED_MAPS, metavar="MAP")
    args = parser.parse_args()
    for excluded_map in args.leave_out or [None]:
        parameters = fit_parameters(args.generations, args.episodes, args.processes, excluded_map)
        if excluded_map:
            print_map_errors(excluded_map, parameters)


if __name__ == "__main__":
    main()
