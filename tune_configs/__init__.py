"""The settings schema, its loader and the presets. Nothing here imports Ray, torch or Numba."""

from warband.common.errors import ConfigError
from warband.tune_configs.loader import load_settings
from warband.tune_configs.schema import Settings

__all__ = ["ConfigError", "Settings", "load_settings"]
