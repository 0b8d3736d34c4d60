"""Steps environments with their controllers, and records rollouts."""
