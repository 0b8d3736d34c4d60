"""Benchmarks across SMAC's maps: simulator speed, scripted players, training and self-play."""

import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from measurement.commands import (
    SMAX_PYTHON,
    WARBAND,
    run_json_command,
    run_training,
    train_and_evaluate,
)
from measurement.tables import print_table

from warband.envs import make
from warband.envs.registry import get_scripts
from warband.envs.smac import StarCraft2Env
from warband.envs.smac.scenarios import load_scenarios
from warband.policies.evaluation import play_episodes, run_evaluation
from warband.policies.results import summarize_results
from warband.policies.rollouts.controllers import AgentAssignment, ScriptedController

SMAX_SETUP = "uv venv benchmarks/.venv && uv pip install -p benchmarks/.venv jaxmarl==0.2.0"
SMAX_MAPS = ("3m", "2s3z", "5m_vs_6m", "27m_vs_30m")
EASY_MAPS = ("3m", "8m", "2s3z", "MMM")
HARD_MAPS = ("3s5z", "3s_vs_5z", "MMM2", "corridor")


def benchmark_simulator():
    """World steps per second on one core, beside SMAX."""
    if not SMAX_PYTHON.exists():
        sys.exit(f"SMAX needs its own virtual environment:\n{SMAX_SETUP}")
    taskset = ["taskset", "-c", min(os.sched_getaffinity(0))]
    sizes = ["16", "256", "2048"]
    rows = []
    for name in SMAX_MAPS:
        speeds, smax_speeds = (
            run_json_command(*taskset, python, "-m", f"starcraft.{module}", name, *sizes)
            for python, module in ((sys.executable, "simulator_speed"), (SMAX_PYTHON, "smax_speed"))
        )
        cells = [f"{speeds[size]:,.0f} / {smax_speeds[size]:,.0f}" for size in sizes]
        ratio = max(speeds.values()) / max(smax_speeds.values())
        rows.append([f"`{name}`", *cells, f"{ratio:.1f}"])
    print_table(["Map", "16 worlds, warband / SMAX", "256", "2,048", "Ratio, best of each"], rows)


def measure_drop_in_speed(map_name, seconds):
    env = StarCraft2Env(map_name=map_name, seed=0)
    rng = np.random.default_rng(0)
    step_count = 0
    start = time.perf_counter()
    while time.perf_counter() - start < seconds:
        env.reset()
        terminated = False
        while not terminated:
            env.get_state()
            env.get_obs()
            mask = np.array(env.get_avail_actions())
            _, terminated, _ = env.step((rng.random(mask.shape) + mask).argmax(axis=1))
            step_count += 1
    return step_count / (time.perf_counter() - start)


def benchmark_drop_in():
    """Steps per second of `StarCraft2Env` in PyMARL's loop, with resets and random actions."""
    measure_drop_in_speed("3m", 0.1)  # compiles, or loads the compiled code
    names = (*SMAX_MAPS, "MMM2", "corridor")
    speeds = [f"{measure_drop_in_speed(name, 3):,.0f}" for name in names]
    print_table([f"`{name}`" for name in names], [speeds])


def evaluate_script(map_name, script_name, episode_count):
    def create_env(world_indices, seed):
        return make(f"smac/{map_name}", len(world_indices), seed, world_indices.start)

    def create_controllers(world_indices):
        spec = create_env(range(1), 0).spec
        agents = AgentAssignment.for_all_agents("allies", spec, len(world_indices))
        script = get_scripts("smac")[script_name]
        return {script_name: ScriptedController(agents, script.compute_actions)}

    episodes = range(episode_count)
    evaluation = play_episodes(create_env, create_controllers, episodes, 0, episode_count)
    return summarize_results(run_evaluation(evaluation))


def benchmark_scripts():
    """Win rate and mean return of each script against the built-in AI, in 200 episodes."""
    rows = []
    for map_name in load_scenarios():
        results = [evaluate_script(map_name, name, 200) for name in get_scripts("smac")]
        cells = [f"{result['win_rate']:.0%} ({result['return']:.1f})" for result in results]
        rows.append([f"`{map_name}`", *cells])
    print_table(["Map", *get_scripts("smac")], rows)


def measure_preset(map_name):
    overrides = ["stop.seconds=120"] if map_name in EASY_MAPS else []
    run = train_and_evaluate("smac", f"env.id=smac/{map_name}", "seed=21", *overrides)
    return [
        f"`{map_name}`",
        f"{run['env_steps'] / 1e6:.1f}M",
        f"{run['train_seconds']:.0f} s",
        "{:.1%} ({:.1%} to {:.1%})".format(run["win_rate"], *run["win_rate_ci95"]),
        f"{run['return']:.1f}",
    ]


def benchmark_maps():
    """The preset `smac`, on a seed that it was not tuned on. Easy maps get 2 of its 5 minutes."""
    header = ["Map", "Steps", "Training", "Wins of 1,000", "Return"]
    print_table(header, map(measure_preset, EASY_MAPS + HARD_MAPS))


def print_self_play_ratings(run_directory):
    """Rate the final policy against its first four snapshots and the scripts."""
    snapshots = sorted((run_directory / "snapshots").iterdir())[:4]
    command = [WARBAND, "rate", "smac-self-play", run_directory, *snapshots, "rating.episodes=250"]
    rows = {}
    for greedy in ("false", "true"):
        players = run_json_command(*command, f"eval.greedy={greedy}", "--json")["players"]
        win_rates = {player["name"]: player["against"] for player in players}
        for player in players:
            name = player["name"]
            record = ""
            if name in (wins := win_rates[run_directory.name]):
                record = f"{wins[name]:.0%} / {win_rates[name][run_directory.name]:.0%}"
            rows.setdefault(name, [name]).extend([f"{player['rating']:.1f}", record])
    record_title = "`run` wins / loses"
    header = ["Player", "Rating, sampled", record_title, "Rating, greedy", record_title]
    print_table(header, rows.values())


def benchmark_self_play():
    """`smac-self-play`, which trains for 10 minutes, against its early versions and the scripts."""
    with tempfile.TemporaryDirectory() as parent_directory:
        run_directory = Path(parent_directory, "run")
        summary = run_training("smac-self-play", ["seed=22"], str(run_directory))
        print(f"{summary['updates']:,} updates and {summary['env_steps'] / 1e6:.1f}M steps\n")
        print_self_play_ratings(run_directory)
