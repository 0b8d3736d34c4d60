"""Benchmarks on Neural MMO."""
