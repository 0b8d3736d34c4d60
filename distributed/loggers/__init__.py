"""The logger interface, and the loggers that also work without a run directory."""
