"""The observation and action spaces of a group of agents."""

from math import prod
from typing import Self, TypeVar

from pydantic import PositiveInt, model_validator

from warband.common.options import Options

T = TypeVar("T")
UNBOUNDED = 1e9  # replaces an infinite bound of a continuous action


class ArraySpec(Options):
    """The shape and dtype of one agent's or one world's array, without the batch axes."""

    shape: tuple[int, ...]
    dtype: str = "float32"
    image: bool = False  # uint8 `[channels, height, width]`
    # The first axis holds the latest frames, oldest first, with zeros for those before a life.
    stacked: bool = False

    @model_validator(mode="after")
    def _check_image(self) -> Self:
        if self.image and (self.dtype != "uint8" or len(self.shape) != 3):
            raise ValueError(
                "an image must be uint8 of shape (channels, height, width),"
                f" not {self.dtype} of shape {self.shape}"
            )
        return self

    @property
    def size(self) -> int:
        """The number of elements."""
        return prod(self.shape)


class GroupSpec(Options):
    """The spaces of a group. Its actions are either discrete `heads` or continuous `bounds`."""

    agents: PositiveInt
    obs: ArraySpec | dict[str, ArraySpec]
    state: ArraySpec | None = None
    heads: tuple[PositiveInt, ...] = ()  # the number of choices of each head
    bounds: tuple[tuple[float, float], ...] = ()  # the range of each continuous dimension
    teams: tuple[int, ...] | None = None  # each agent's team id; None makes the group one team

    @model_validator(mode="after")
    def _check_actions_and_teams(self) -> Self:
        if bool(self.heads) == bool(self.bounds):
            raise ValueError("a group needs either heads or bounds, and not both")
        if self.teams is not None and len(self.teams) != self.agents:
            raise ValueError(f"teams has {len(self.teams)} team ids for {self.agents} agents")
        return self

    @property
    def obs_parts(self) -> dict[str, ArraySpec]:
        """The observation's arrays by name. A single array is named `obs`."""
        return self.obs if isinstance(self.obs, dict) else {"obs": self.obs}

    def assemble_obs(self, parts: dict[str, T]) -> T | dict[str, T]:
        """Return `parts` in the structure of `obs`: the inverse of `obs_parts`.

        Keys that are not part of the observation are dropped.
        """
        if isinstance(self.obs, dict):
            return {name: parts[name] for name in self.obs}
        return parts["obs"]

    @property
    def has_images(self) -> bool:
        return any(part.image for part in self.obs_parts.values())

    @property
    def obs_size(self) -> int:
        """The number of elements in one agent's observation."""
        return sum(part.size for part in self.obs_parts.values())

    @property
    def action_size(self) -> int:
        """The number of elements in one agent's action."""
        return len(self.heads or self.bounds)

    @property
    def action_dtype(self) -> str:
        return "int64" if self.heads else "float32"

    @property
    def output_size(self) -> int:
        """The number of network outputs for one action: logits, or means."""
        return sum(self.heads) or len(self.bounds)

    def describe(self) -> str:
        """Return a one-line summary for error messages."""
        actions = f"actions {list(self.heads)}" if self.heads else f"action bounds {self.bounds}"
        state = f"a state of {self.state.size}" if self.state else "no state"
        return f"{self.agents} agents, observations of {self.obs_size}, {state}, {actions}"
