"""Atari games, on ale-py's vector environment."""
