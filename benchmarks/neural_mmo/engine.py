"""Correctness and speed of the compiled Neural MMO engine."""

import os
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from time import perf_counter, process_time

import numpy as np
import torch
from measurement.commands import run_training
from measurement.tables import print_table
from nmmo_differential import (
    ACTION_SOURCES,
    compare_backends,
    create_policy_action_source,
    create_predicate_tasks,
)
from nmmo_reference import ReferenceEnv

from warband.envs import make
from warband.envs.nmmo import game, layout
from warband.policies import load_policy

SEED_COUNT = 60
SMALL_MAP_OPTIONS = {"map_size": "small", "maps": 8, "horizon": 110}


def create_scenario(seed, directory):
    """Return the action source, tick count and options of one seed's comparison."""
    category = [*ACTION_SOURCES, "trained"][seed % 5]
    action_source = ACTION_SOURCES.get(category) or create_policy_action_source(
        load_policy(directory, greedy=False, seed=seed)
    )
    options = {"entities": 8, "offers": 4, "respawn": seed % 2 == 1}
    if seed < 5:  # a complete default episode, and the start of the next
        return action_source, 1040, options | {"maps": 8, "players": 128 if seed % 2 == 0 else 48}
    options |= SMALL_MAP_OPTIONS | {
        "players": 32,
        "team_size": (1, 4, 1)[seed % 3],
        "immortal": seed % 19 == 0,
    }
    if seed % 4 == 0:
        options["tasks"] = create_predicate_tasks("team" if seed % 8 else "agent")
    elif seed % 4 == 1:
        options |= {"tasks": create_predicate_tasks("agent"), "curriculum": "progress"}
    elif seed % 4 == 2:
        disabled_system = list(game.SYSTEMS)[seed // 4 % len(game.SYSTEMS)]
        options["systems"] = [
            n
            for n, dependencies in game.SYSTEMS.items()
            if disabled_system not in (n, *dependencies)
        ]
    else:
        options |= {"fog_onset": seed, "fog_speed": 1 / (1 + seed % 7), "fog_safe": seed % 5}
    return action_source, 240, options


def compare_seed(seed, directory):
    torch.set_num_threads(1)
    action_source, tick_count, options = create_scenario(seed, directory)
    return compare_backends(action_source, tick_count, seed, **options)


def benchmark_identity():
    """Compare both backends at every tick, and fail at the first field that differs."""
    with tempfile.TemporaryDirectory() as directory, ProcessPoolExecutor(2) as workers:
        run_training("nmmo-fast", ["seed=21", "stop.seconds=null", "stop.updates=80"], directory)
        counts = sum(
            workers.map(compare_seed, range(SEED_COUNT), [directory] * SEED_COUNT), Counter()
        )
    totals = [f"{counts[key]:,}" for key in ("episodes", "full-length episodes", "agent steps")]
    print_table(["Seeds", "Episodes", "Of 1,024 ticks", "Agent steps"], [[SEED_COUNT, *totals]])
    categories = {
        "Action heads used": [f"head {name}" for name in layout.Heads._fields],
        "Events": list(game.Event.__members__),
        "Item types, in ticks": list(game.Item.__members__),
        "Tasks with progress, in lives": [
            f"progress in {t['name']}" for t in create_predicate_tasks("")
        ],
    }
    rows = []
    for category, names in categories.items():
        rarest = sorted(names, key=counts.__getitem__)[:3]
        rarest_counts = ", ".join(f"{name.split()[-1]} {counts[name]:,}" for name in rarest)
        rows.append(
            [category, f"{sum(counts[name] > 0 for name in names)} of {len(names)}", rarest_counts]
        )
    print_table(["Kind", "Occurred", "The rarest"], rows)


def measure_speed(action_source, worlds, tick_count, **options):
    """Return agent steps per CPU second of `step` alone, and including action selection."""
    env, rng = make("nmmo", worlds, maps=4, **options), np.random.default_rng(0)
    step = env.step(action_source(env, env.reset(), rng))
    agent_steps = 0
    step_seconds = 0.0
    start = process_time()
    for _ in range(tick_count):
        actions = action_source(env, step, rng)
        agent_steps += step.alive.sum()
        before = process_time()
        step = env.step(actions)
        step_seconds += process_time() - before
    return agent_steps / step_seconds, agent_steps / (process_time() - start)


def measure_nmmo_speed(action_source, tick_count):
    """Return agent steps per CPU second of `nmmo.Env.step`, excluding resets."""
    env = make("nmmo", maps=4)
    rng = np.random.default_rng(0)
    agent_steps = episode = 0
    with tempfile.TemporaryDirectory() as directory:
        reference, step = ReferenceEnv(env, directory), env.reset()
        reference.reset()
        for _ in range(tick_count):
            actions = action_source(env, step, rng)
            agent_steps += step.alive.sum()
            reference.step(step, actions)
            step = env.step(actions)
            if len(step.episodes["world"]):
                reference.reset(episode := episode + 1)
    return agent_steps / reference.seconds


def time_first_step(cache):
    script = (
        "import numpy, warband.envs as e; w = e.make('nmmo', maps=4); w.reset();"
        "w.step(numpy.zeros((1, 128, 13), int))"
    )
    start, variables = perf_counter(), os.environ | {"NUMBA_CACHE_DIR": cache}
    subprocess.run([sys.executable, "-c", script], env=variables, check=True)
    return perf_counter() - start


def benchmark_engine(tick_count=512):
    """Measure agent steps per second on one core: Medium map, all systems, 128 players."""
    rows = []
    for name in ("random", "scripted"):
        action_source, nmmo_speed = (
            ACTION_SOURCES[name],
            measure_nmmo_speed(ACTION_SOURCES[name], tick_count),
        )
        speeds = {
            "`nmmo.Env.step`": nmmo_speed,
            "`upstream`": measure_speed(action_source, 1, tick_count, backend="upstream")[0],
        }
        for worlds in (1, 16, 64):
            speeds[f"`engine`, batch of {worlds}"], total_speed = measure_speed(
                action_source, worlds, tick_count
            )
        speeds["The same, with the players' time"] = total_speed
        rows += [
            [name, backend, f"{s:,.0f}", f"{s / nmmo_speed:.1f}"] for backend, s in speeds.items()
        ]
    print_table(["Players", "Stepped by", "Agent steps/s", "Ratio"], rows)

    batch = make("nmmo").backend.batch
    size = sum(array.nbytes for name, array in batch._asdict().items() if name != "scratch")
    with tempfile.TemporaryDirectory() as cache:
        times = [f"{time_first_step(cache):.1f} s" for _ in range(2)]
    print_table(
        ["A world", "To the first step, compiling", "Once compiled"],
        [[f"{size / 1e6:.1f} MB", *times]],
    )
