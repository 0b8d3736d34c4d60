"""The settings of `pathfinding`. The defaults are those of the published task."""

from pydantic import Field

from warband.common.options import Float, Int
from warband.envs.options import EnvOptions


class PathfindingOptions(EnvOptions):
    agents: Int = Field(5, ge=2, le=256, description="The number of agents. Each has one goal.")
    horizon: Int = Field(
        1024,
        ge=1,
        le=1_000_000,
        description="The number of steps at which an episode is truncated.",
    )
    goal_jumps: Float = Field(
        0.005, ge=0, le=1, description="The probability that a goal is resampled on each step."
    )


def list_names() -> dict[str, str]:
    """Return the family's only environment, whose name is empty, with its description."""
    return {"": "Five agents, each of which observes every goal except its own"}
