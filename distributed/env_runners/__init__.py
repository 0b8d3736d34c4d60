"""Shard actors."""
