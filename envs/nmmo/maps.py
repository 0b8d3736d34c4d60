"""Height maps, generated at first use into a disk cache that all processes on a node share."""

from io import BytesIO
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from filelock import FileLock
from platformdirs import user_cache_path

from warband.common.errors import ConfigError
from warband.common.files import write_file_atomically
from warband.envs.nmmo import heights
from warband.envs.nmmo.game import MapSize
from warband.envs.nmmo.options import NmmoOptions


class MapSet(NamedTuple):
    """The maps with ids 1 to `map_count`.

    nmmo increases terrain roughness from the first id to the last, so each map depends on
    `map_count`.
    """

    size: MapSize
    map_count: int
    held_out: bool

    @classmethod
    def from_options(cls, options: NmmoOptions) -> Self:
        return cls(options.map_spec, options.map_count, options.held_out)

    def get_cache_path(self, map_id: int) -> Path:
        split = "held-out" if self.held_out else "training"
        directory_name = f"{self.size.playable_side}-tiles-{self.map_count}-{split}"
        return user_cache_path("warband") / "nmmo-2.1.2" / directory_name / f"{map_id}.npy"

    def generate_heights(self, map_id: int) -> np.ndarray:
        """Return `[side, side]` heights in float16, the precision that nmmo stores."""
        blend = np.logspace(np.log10(self.size.min_blend), 0, self.map_count)[map_id - 1]
        seed = -map_id if self.held_out else map_id
        return heights.generate_heights(self.size, seed, blend).astype(np.float16)


def load_heights(map_set: MapSet, map_id: int) -> np.ndarray:
    """Return a map's `[side, side]` heights, generating and caching them if necessary.

    Resources are not included: each episode places its own.

    Raises:
        ConfigError: The cache is not writable, or the cached file is corrupt.
    """
    path = map_set.get_cache_path(map_id)
    try:
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(path.with_suffix(".lock")):
                if not path.exists():
                    buffer = BytesIO()
                    np.save(buffer, map_set.generate_heights(map_id))
                    write_file_atomically(path, buffer.getvalue())
        return np.asarray(np.load(path), float)
    except (OSError, EOFError, ValueError) as error:
        raise ConfigError(
            f"cannot use the cached map {path}: {error}."
            " Delete it, or set XDG_CACHE_HOME to a writable directory."
        ) from error
