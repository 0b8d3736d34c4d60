"""The interface between `NmmoEnv` and the game rules: the compiled engine or the nmmo package."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np

from warband.envs.base import Arrays
from warband.envs.nmmo.curriculum import Curriculum
from warband.envs.nmmo.layout import Tables, Tick


class Backend(ABC):
    """Simulates a batch of worlds.

    A `player_mask` is a boolean `[worlds, players]` array. Returned arrays may be views, which are
    valid until the next call that changes the backend's state.
    """

    @property
    @abstractmethod
    def curricula(self) -> list[Curriculum]:
        """The curriculum of each world."""

    @abstractmethod
    def start_episode(self, world_index: int, seed: int) -> None:
        """Reset one world, as `nmmo.Env.reset(seed=seed)` does."""

    @abstractmethod
    def step(self, actions: np.ndarray) -> Tick:
        """Advance every world by one tick.

        Args:
            actions: `[worlds, players, heads]`, with entity and item ids (0 for none) in place of
                pointer indices.
        """

    @abstractmethod
    def get_attempts(self, player_mask: np.ndarray) -> Arrays:
        """Return a `GroupStep.attempts` table with a row for each task of each selected player."""

    def end_lives(self, player_mask: np.ndarray) -> Arrays:
        """Record the selected players' attempts in the curricula, and return the attempts."""
        attempts = self.get_attempts(player_mask)
        if attempts and (curricula := self.curricula)[0].mode == "progress":
            for row, world_index in enumerate(attempts["world"]):
                curriculum = curricula[world_index]
                curriculum.record_attempt(attempts["task"][row], attempts["progress"][row])
        return attempts

    @abstractmethod
    def respawn(self, player_mask: np.ndarray) -> None:
        """Replace the selected players, which must be dead, with new ones."""

    @abstractmethod
    def get_tables(self) -> Tables:
        """Return the current tick, tiles, entities and items."""

    @abstractmethod
    def get_task_observations(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each player's mean task encoding and mean task progress."""

    def get_state(self) -> Arrays:
        """Return a copy of the worlds' state, or `{}` if this backend cannot save it."""
        return {}

    def set_state(self, state: Arrays) -> None:
        """Restore a non-empty result of `get_state`."""
        raise NotImplementedError


def iterate_field_arrays(name: str, array: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the dotted name and a view of each leaf field of `array`, or the plain array itself."""
    if not array.dtype.names:
        yield name, array
    for field in array.dtype.names or ():
        yield from iterate_field_arrays(f"{name}.{field}", array[field])
