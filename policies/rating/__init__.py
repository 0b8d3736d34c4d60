"""OpenSkill ratings of players."""
