"""Errors, option classes, YAML, files and seeds. Nothing here imports torch, Numba or Ray."""
