"""Hyperparameter sweeps. `runner.py` has the entry points."""
