"""The checkpoint format, its migrations and its compatibility checks."""
