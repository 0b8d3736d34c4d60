"""The `warband` command."""
