"""Trains the `default` preset without Ray."""

from harness import TrainingHarness

from warband.tune_configs import load_settings


def train(update_count, **changes):
    """Return a harness after `update_count` updates. In a key of `changes`, `__` means a dot."""
    settings = load_settings("default", [f"stop.updates={update_count}", "seed=1"])
    changes = {key.replace("__", "."): value for key, value in changes.items()}
    harness = TrainingHarness(changes, settings.model_dump(mode="json"))
    for update in range(update_count):
        harness.update(progress=update / update_count)
    return harness
