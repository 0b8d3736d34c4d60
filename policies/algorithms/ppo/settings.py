"""PPO's settings. This module imports no torch, so that invalid settings are rejected quickly."""

from typing import Literal, Self

from pydantic import Field

from warband.common.options import Float, Int, Options


class PPOSettings(Options):
    """The hyperparameters of PPO, which are top-level keys of a run's settings."""

    rollout_length: Int = Field(
        32, ge=1, le=100_000, description="Steps collected from each world for one update."
    )
    minibatches: Int = Field(
        4, ge=1, le=100_000, description="Minibatches per epoch; it need not divide the batch."
    )
    epochs: Int = Field(4, ge=1, le=1000, description="Passes over each batch.")
    bptt_steps: Int = Field(
        16,
        ge=1,
        le=100_000,
        description="Steps of backpropagation through time, from stored recurrent state."
        " With a recurrent network it must divide `rollout_length`.",
    )
    optimizer: Literal["adam", "muon"] = Field(
        "adam",
        description="`muon` trains weight matrices of 32 by 32 or more with Muon, and the rest"
        " with Adam.",
    )
    lr: Float = Field(3e-4, ge=0, le=1, description="The learning rate.")
    critic_lr: Float | None = Field(
        None, ge=0, le=1, description="The critic's learning rate; `null` uses `lr`."
    )
    lr_decay: bool = Field(
        False, description="Decay the learning rates linearly, to 0 at the nearest `stop` limit."
    )
    adam_eps: Float = Field(1e-5, gt=0, le=1, description="Adam's epsilon.")
    gamma: Float = Field(0.99, ge=0, le=1, description="The discount factor.")
    gae: bool = Field(True, description="Use GAE. Without it, returns are plain discounted sums.")
    gae_lambda: Float = Field(0.95, ge=0, le=1, description="GAE's lambda.")
    clip_range: Float = Field(
        0.2, gt=0, le=1, description="The clipping range of the probability ratio and the value."
    )
    clip_value_loss: bool = Field(True, description="Clip the value loss.")
    huber_delta: Float | None = Field(
        None, gt=0, description="Use a Huber value loss, which is linear in errors above this."
    )
    policy_weight: Float = Field(1.0, ge=0, description="The weight of the policy loss.")
    value_weight: Float = Field(
        1.0, ge=0, description="The weight of the value loss, which is half the squared error."
    )
    entropy_weight: Float = Field(0.01, ge=0, description="The weight of the entropy bonus.")
    entropy_decay: bool = Field(
        False, description="Decay `entropy_weight` linearly, to 0 at the nearest `stop` limit."
    )
    grad_clip: Float | None = Field(0.5, gt=0, description="The maximum gradient norm.")
    grad_clip_apart: bool = Field(
        False, description="Clip the actor's and the critic's gradients separately."
    )
    normalize_advantages: bool = Field(
        True, description="Standardise advantages over the living agents of each minibatch."
    )
    normalize_values: bool = Field(
        False, description="Train the critic on returns standardised by running statistics."
    )
    target_kl: Float | None = Field(
        None, gt=0, description="End an update at the first minibatch whose KL estimate is higher."
    )

    def get_lr(self, role: str) -> float:
        """Return the learning rate of the parameter group `role`, such as `actor` or `critic`."""
        return self.critic_lr if role == "critic" and self.critic_lr is not None else self.lr

    def apply_schedules(self, progress: float) -> Self:
        """Return a copy with the decays applied, for a run's `progress` from 0 to 1."""
        lr_scale = 1 - progress if self.lr_decay else 1
        entropy_scale = 1 - progress if self.entropy_decay else 1
        scheduled = {
            "lr": self.lr * lr_scale,
            "critic_lr": self.get_lr("critic") * lr_scale,
            "entropy_weight": self.entropy_weight * entropy_scale,
        }
        return self.model_copy(update=scheduled)
