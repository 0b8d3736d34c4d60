"""Destinations for the metrics of a run."""
