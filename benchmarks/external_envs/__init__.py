"""Benchmarks on Gymnasium, PettingZoo, Atari and pathfinding."""
