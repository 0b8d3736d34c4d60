"""Benchmarks of training speed, faults, scaling, sweeps and rendering."""
