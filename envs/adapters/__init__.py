"""Adapters between `BatchEnv` and the Gymnasium and PettingZoo APIs."""
