"""Our scripted players beside nmmo's own: the same maps, seeds and agent slots."""

from concurrent.futures import ProcessPoolExecutor
from functools import partial

from measurement.tables import print_table
from nmmo_baselines import SCRIPT_NAMES, merge_episodes, play_nmmo_scripts, play_warband_scripts


def benchmark_baselines():
    """Compare our scripted players with nmmo's, in 19 mixed worlds of at most 256 ticks."""
    with ProcessPoolExecutor(2) as workers:
        results, peer_results = (
            merge_episodes(list(workers.map(partial(play, maps=8, horizon=256), range(19))))
            for play in (play_warband_scripts, play_nmmo_scripts)
        )
    rows = []
    for name in SCRIPT_NAMES:
        a, b = results[name].mean(axis=0), peer_results[name].mean(axis=0)
        cells = [
            f"{x:.{digits}f} / {y:.{digits}f}" for x, y, digits in zip(a, b, (0, 1, 1), strict=True)
        ]
        rows.append([name, len(results[name]), cells[0], f"{a[0] / b[0]:.0%}", *cells[1:]])
    print_table(["Player", "Lives", "Lifetime", "Ratio", "Harvests a life", "Kills a life"], rows)
