"""Measures the SMAC simulator's error against data from StarCraft II."""

import numpy as np
from measurement.tables import print_table
from starcraft_policies import (
    DATA_DIRECTORY,
    compute_policy_errors,
    get_logged_statistic,
    load_logged_results,
    play_real_policy,
)
from starcraft_recordings import REPLAYED_MAPS, compute_3m_errors, compute_replay_errors

EPISODE_COUNT = 200
SEED = 1000  # fitting uses seeds from 0
LOGGED_MAPS = ("8m", "2s3z", "MMM2", "corridor")
FITTED_POLICIES = [f"{name}_{steps}k" for name in LOGGED_MAPS for steps in (200, 1000, 2000)]
FORMATS = {"win": ".0%", "return": ".1f", "length": ".1f"}
ERROR_COLUMNS = ("ally position", "enemy position", "ally health", "enemy health")


def format_mean_errors(errors):
    """Return table cells for the mean of several results of `compute_policy_errors`."""
    win_error, return_error, length_error = np.mean(errors, axis=0)
    return [f"{100 * win_error:.1f} points", f"{return_error:.2f}", f"{length_error:.1%}"]


def generate_policy_rows():
    errors = {}
    for name, (_, log) in load_logged_results().items():
        results = play_real_policy(name, EPISODE_COUNT, SEED)
        cells = {key: format(results[key], spec) for key, spec in FORMATS.items()}
        use = "no log"
        if log:
            errors[name] = compute_policy_errors(name, results)
            use = "fitted" if name in FITTED_POLICIES else "held out"
            for key, spec in FORMATS.items():
                cells[key] += f" / {get_logged_statistic(name, key):{spec}}"
        yield [f"`{name}`", use, *cells.values()]
    held_out = [name for name in errors if name not in FITTED_POLICIES]
    for label, names in (("all", errors), ("fitted", FITTED_POLICIES), ("held out", held_out)):
        cells = format_mean_errors([errors[name] for name in names])
        yield ["**Mean absolute error**", f"{len(names)} {label}", *cells]


def generate_recording_rows():
    errors = compute_3m_errors(step_count=14)
    yield ["`3m`", *(f"{errors[key]:.2f}" for key in ERROR_COLUMNS)]
    for name in REPLAYED_MAPS:
        errors = compute_replay_errors(name)
        cells = [format(errors[key], ".0%" if "health" in key else ".2f") for key in ERROR_COLUMNS]
        yield [f"`{name}`", *cells]


def benchmark_fidelity():
    """Policies trained in StarCraft II, played in the simulator, beside their logged results."""
    if not DATA_DIRECTORY.is_dir():
        print("Skipped: the recordings are absent. See docs/smac-fidelity.md.\n")
        return
    header = ["Policy", "Use", "Wins, simulated / real", "Return", "Length"]
    print_table(header, generate_policy_rows())
    print_table(["Map", *map(str.capitalize, ERROR_COLUMNS)], generate_recording_rows())
