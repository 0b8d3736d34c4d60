"""The exceptions that warband raises."""


class WarbandError(Exception):
    """Base class of the errors whose message explains the cause without a traceback."""


class ConfigError(WarbandError, ValueError):
    """The settings are invalid, or request more resources than are available."""


class TrainingError(WarbandError, RuntimeError):
    """Training has failed with a non-retryable error."""


class CheckpointError(WarbandError, ValueError):
    """A checkpoint is missing, damaged, too new, or incompatible with the settings."""


class DamagedCheckpointError(CheckpointError):
    """One of a checkpoint's files is missing, or has a wrong checksum."""


class RunDirectoryError(WarbandError, ValueError):
    """An output path is locked, has other content, or is not writable."""
