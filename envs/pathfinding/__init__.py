"""Hidden-goal pathfinding, from Wang and Sartoretti (AAMAS 2022)."""
