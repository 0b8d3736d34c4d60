"""Rejects networks that cannot be trained in this machine's memory. It imports no torch."""

import psutil

from warband.common.errors import ConfigError

# float32 weights, gradients and two moments in the learner, and their copies in the object store,
# the driver and a shard.
TRAINING_BYTES_PER_PARAMETER = 12 * 4


def check_parameter_count(parameter_count: int) -> None:
    """Raise ConfigError if training `parameter_count` parameters needs more memory than exists."""
    required_bytes = parameter_count * TRAINING_BYTES_PER_PARAMETER
    if required_bytes > (total_bytes := psutil.virtual_memory().total):
        raise ConfigError(
            f"the network has at least {parameter_count:,} parameters, which need"
            f" {required_bytes / 1e9:,.1f} GB to train, and this machine has"
            f" {total_bytes / 1e9:,.1f} GB of memory. Lower network.hidden or its other widths."
        )
