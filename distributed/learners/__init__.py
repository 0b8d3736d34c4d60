"""Learner actors."""
