"""The settings of `atari/GAME`. The defaults match `NoFrameskip-v4` with the standard wrappers."""

from typing import Any, ClassVar

from pydantic import Field

from warband.common.options import Float, Int
from warband.envs.options import SequentialEnvOptions


class AtariOptions(SequentialEnvOptions):
    max_evaluation_worlds = 8
    evaluation_overrides: ClassVar[dict[str, Any]] = {"episodic_life": False, "clip_rewards": False}
    run_defaults: ClassVar[dict[str, Any]] = {"env.worlds": 8, "eval.episodes": 8}

    episodic_life: bool = Field(
        True, description="Losing a life terminates the return, without resetting the game."
    )
    clip_rewards: bool = Field(True, description="Train on the sign of each reward.")
    sticky_actions: Float = Field(
        0,
        ge=0,
        le=1,
        description="The probability that a frame repeats the previous action; v5 uses 0.25.",
    )
    full_action_space: bool = Field(False, description="Use all 18 actions.")
    max_frames: Int = Field(
        108_000, ge=4, le=10**9, description="The number of frames at which a game is truncated."
    )

    @property
    def required_packages(self) -> tuple[str, ...]:
        return ("ale-py",)

    @property
    def bytes_per_world(self) -> int:
        return 2_000_000
