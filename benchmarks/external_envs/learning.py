"""Training results on Gymnasium, PettingZoo, Atari and pathfinding."""

import sys
import tempfile
import time
from pathlib import Path

from measurement.commands import (
    read_json_lines,
    run_evaluation_command,
    run_json_command,
    run_training,
)
from measurement.tables import print_table

SEEDS = (11, 12, 13)  # none of which was used in tuning
START_UP_SECONDS = 14  # subtracted from a time limit, for Ray's start-up and shutdown


def train_and_score(preset, *overrides, episodes, evaluations=((),)):
    """Train, then evaluate once for each of `evaluations`. `seconds` includes start-up."""
    with tempfile.TemporaryDirectory() as directory:
        start = time.time()
        result = run_training(preset, overrides, directory) | {"seconds": time.time() - start}
        scores = [
            run_evaluation_command(directory, *each, episodes=episodes) for each in evaluations
        ]
        return result | scores[0] | {"scores": scores}


def run_peer(*arguments):
    start = time.time()
    result = run_json_command(sys.executable, "-m", "external_envs.peers", *arguments)
    return result | {"seconds": result.get("ended", start) - start}


def format_row(name, result, key="return"):
    interval = " ({:.1f} to {:.1f})".format(*result[f"{key}_ci95"])
    times = [f"{result[variant]:.0f} s" for variant in ("train_seconds", "seconds")]
    return [name, f"{result['env_steps']:,.0f}", *times, f"{result[key]:.1f}{interval}"]


HEADER = ["Run", "Steps", "Training", "With start-up"]


def compare_with_peers(env_id, peers, time_fraction, episodes):
    """Train `default` for `time_fraction` of the fastest peer run's duration."""
    seconds = time_fraction * min(result["seconds"] for result in peers.values()) - START_UP_SECONDS
    limits = [f"env.id={env_id}", "stop.env_steps=null", f"stop.seconds={seconds:.1f}"]
    results = {
        f"warband, seed {value}": train_and_score(
            "default", *limits, f"seed={value}", episodes=episodes
        )
        for value in SEEDS
    }
    print(f"{env_id}\n")
    print_table(
        [*HEADER, "Return"],
        [format_row(name, result) for name, result in (peers | results).items()],
    )


def benchmark_cartpole():
    """Train `default` on CartPole-v1, which counts as solved at a return of 475."""
    runs = {
        f"seed {value}": train_and_score("default", f"seed={value}", episodes=100)
        for value in SEEDS
    }
    print_table([*HEADER, "Return"], [format_row(name, result) for name, result in runs.items()])


def benchmark_pendulum():
    """Train `default` in half the time of Stable-Baselines3's PPO."""
    peers = {
        f"Stable-Baselines3, seed {value}": run_peer("pendulum", value, 500) for value in SEEDS
    }
    compare_with_peers("gym/Pendulum-v1", peers, 1 / 2, episodes=500)


def benchmark_mpe():
    """Train `default` in a third of the time of RLlib's PPO."""
    for module in ("mpe2.simple_spread_v4", "mpe2.simple_speaker_listener_v4"):
        variants = ("stock", "adjusted")
        peers = {
            f"RLlib, {variant}": run_peer("mpe", module, variant, 120, 500) for variant in variants
        }
        compare_with_peers(f"pettingzoo/{module}", peers, 1 / 3, episodes=500)


def benchmark_atari_speed(updates=6):
    """Measure steps per second at `atari-pong`'s settings, beside Stable-Baselines3."""
    with tempfile.TemporaryDirectory() as directory:
        run_training(
            "atari-pong", [f"stop.updates={updates + 1}", "eval.every_steps=null"], directory
        )
        first, *_, last = read_json_lines(Path(directory, "metrics.jsonl"))
    steps, seconds = (last[key] - first[key] for key in ("env_steps", "train_seconds"))
    speeds = {
        f"Stable-Baselines3, {name}": run_peer("pong", updates, name)["steps_per_second"]
        for name in ("DummyVecEnv", "SubprocVecEnv")
    }
    best = max(speeds.values())
    speeds = {"warband": steps / seconds} | speeds
    print_table(
        ["Trainer", "Steps/s", "Ratio"],
        [[n, f"{value:.0f}", f"{value / best:.2f}"] for n, value in speeds.items()],
    )


def benchmark_atari_learning():
    """Train `atari-pong-fast`, and score it on 32 complete greedy games."""
    result = train_and_score("atari-pong-fast", f"seed={SEEDS[0]}", episodes=32)
    print_table([*HEADER, "Score"], [format_row(f"seed {SEEDS[0]}", result)])


def benchmark_pathfinding():
    """Train `pathfinding-fast` and its variants, and score each on 1,000 greedy episodes."""
    losses, seed = (0.03, 0.1, 0.3), f"seed={SEEDS[0]}"
    overrides = [(), *([f"network.message_loss={loss}"] for loss in losses)]
    baseline = train_and_score("pathfinding-fast", seed, episodes=1000, evaluations=overrides)
    runs = {"No message loss": baseline}
    for loss, score in zip(losses, baseline["scores"][1:], strict=True):
        runs[f"The same policy, played with {loss:.0%} of messages lost"] = baseline | score
    variants = {
        f"Trained and played with {p:.0%} lost": f"network.message_loss={p}" for p in losses
    }
    variants |= {"No communication": "network.message_loss=1"}
    runs |= {
        n: train_and_score("pathfinding-fast", seed, v, episodes=1000) for n, v in variants.items()
    }
    rows = [[*format_row(name, r, "length"), f"{r['solved_rate']:.1%}"] for name, r in runs.items()]
    print_table([*HEADER, "Length", "Solved"], rows)
