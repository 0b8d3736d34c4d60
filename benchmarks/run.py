"""Measures the CPU figures in the docs, and prints them as Markdown.

Usage: run.py [PART ...]. Run it on an idle Linux machine. It uses two cores.
"""

import argparse
import os
from pkgutil import resolve_name

import measurement  # noqa: F401 (it sets the import paths)

PARTS = {
    "speeds": "system.training_speed:benchmark_training_speed",
    "interfaces": "system.training_speed:benchmark_interfaces",
    "fidelity": "starcraft.fidelity:benchmark_fidelity",
    "exploits": "starcraft.exploits:benchmark_exploits",
    "simulator": "starcraft.maps:benchmark_simulator",
    "drop-in": "starcraft.maps:benchmark_drop_in",
    "smac-scripts": "starcraft.maps:benchmark_scripts",
    "smac-maps": "starcraft.maps:benchmark_maps",
    "self-play": "starcraft.maps:benchmark_self_play",
    "rllib": "starcraft.throughput:benchmark_against_rllib",
    "smac": "starcraft.learning:benchmark_mlp",
    "fcmnet": "starcraft.learning:benchmark_fcmnet",
    "identity": "neural_mmo.engine:benchmark_identity",
    "engine": "neural_mmo.engine:benchmark_engine",
    "adapter": "neural_mmo.adapter:benchmark_adapter",
    "baselines": "neural_mmo.baselines:benchmark_baselines",
    "nmmo-rllib": "neural_mmo.throughput:benchmark_against_rllib",
    "nmmo-train": "neural_mmo.learning:benchmark_reference_preset",
    "nmmo-tasks": "neural_mmo.learning:benchmark_tasks",
    "nmmo-fast": "neural_mmo.learning:benchmark_survival",
    "cartpole": "external_envs.learning:benchmark_cartpole",
    "pendulum": "external_envs.learning:benchmark_pendulum",
    "mpe": "external_envs.learning:benchmark_mpe",
    "atari-speed": "external_envs.learning:benchmark_atari_speed",
    "atari-learning": "external_envs.learning:benchmark_atari_learning",
    "pathfinding": "external_envs.learning:benchmark_pathfinding",
    "pages": "system.rendering:benchmark_rendering",
    "chaos": "system.fault_tolerance:benchmark_fault_tolerance",
    "scaling": "system.scaling:benchmark_scaling",
    "sweep-speed": "system.sweeps:benchmark_sweep_speed",
    "sweep-gain": "system.sweeps:benchmark_sweep_gain",
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    names = parser.parse_args().parts or list(PARTS)
    if unknown := set(names) - PARTS.keys():
        parser.error(f"unknown part {unknown.pop()}; choose from {', '.join(PARTS)}")
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    for name in names:
        benchmark = resolve_name(PARTS[name])
        print(f"## {benchmark.__doc__}\n", flush=True)
        benchmark()
