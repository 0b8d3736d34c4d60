"""The settings of a Gymnasium or PettingZoo environment."""

import inspect
from collections.abc import Callable
from typing import Any, ClassVar

from pydantic import ConfigDict, Field

from warband.common.options import Int
from warband.envs.options import SequentialEnvOptions


class AdapterOptions(SequentialEnvOptions):
    """The adapter's own options. Any other key is passed to the environment."""

    model_config = ConfigDict(extra="allow")
    max_evaluation_worlds = 16
    run_defaults: ClassVar[dict[str, Any]] = {"env.worlds": 32, "eval.episodes": 100}

    info_keys: tuple[str, ...] = Field(
        (), description="Numeric keys of `info` to pass to a method, and to sum over each episode."
    )
    max_episode_steps: Int | None = Field(
        None,
        ge=-1,
        description="Truncate episodes at this many steps. -1 removes a registered limit.",
    )
    flatten_frame_stacks: bool = Field(
        False, description="Observe a stack of images with four axes as a vector of floats."
    )

    def get_arguments(self, factory: Callable[..., Any]) -> dict[str, Any]:
        """Return the keyword arguments for `factory`, which builds one environment."""
        arguments = dict(self.model_extra or {})
        if self.max_episode_steps is not None and any(
            parameter.name == "max_episode_steps" or parameter.kind == parameter.VAR_KEYWORD
            for parameter in inspect.signature(factory).parameters.values()
        ):
            arguments["max_episode_steps"] = self.max_episode_steps
        return arguments
