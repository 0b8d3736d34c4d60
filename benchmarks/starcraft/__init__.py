"""Benchmarks on the SMAC simulator."""
