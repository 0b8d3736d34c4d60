"""PPO's clipped loss."""

from typing import NamedTuple

import torch
from torch import Tensor

from warband.policies.algorithms.all_reduce import SINGLE_PROCESS, AllReduceGroup
from warband.policies.algorithms.ppo.settings import PPOSettings


class Targets(NamedTuple):
    """What the loss needs from the rollout. Values are normalised, like the critic's outputs."""

    # [rows, ...], for living agents only.
    action_mask: Tensor
    actions: Tensor
    log_prob: Tensor
    advantage: Tensor
    # [steps, columns, agents].
    ongoing: Tensor
    value: Tensor
    value_target: Tensor
    row_mask: Tensor | None = None  # [rows]: false for padding; None if there is none
    fields: dict[str, Tensor] | None = None  # [rows, ...]: recorded by the method


class MaskedMean:
    """Means over a minibatch that exclude padding and slots without a return.

    With several learners, each one gets its own rows' contribution to the mean over all rows.
    """

    def __init__(self, targets: Targets, group: AllReduceGroup = SINGLE_PROCESS):
        self.row_mask = targets.row_mask
        self.ongoing = targets.ongoing
        self.group = group
        if self.row_mask is None and group.is_distributed:
            self.row_mask = torch.ones_like(targets.advantage, dtype=torch.bool)
        if self.row_mask is None:
            self.return_count = self.ongoing.sum()
        else:
            counts = torch.stack([self.row_mask.sum(), self.ongoing.sum()])
            self.row_count, self.return_count = group.sum(counts)

    def over_rows(self, values: Tensor) -> Tensor:
        """Return the mean of `[rows]` values, or 0 if the minibatch has only dead agents."""
        if self.row_mask is None:
            return values.sum() / max(len(values), 1)
        return values.where(self.row_mask, 0).sum() / self.row_count.clamp(min=1)

    def over_returns(self, values: Tensor) -> Tensor:
        """Return the mean of `[steps, columns, agents]` values where `ongoing` is true."""
        # torch.where instead of a product, because masked entries may be NaN.
        return values.where(self.ongoing, 0).sum() / self.return_count.clamp(min=1)

    def standardize(self, values: Tensor) -> Tensor:
        """Scale `[rows]` values to mean 0 and variance 1. A single row is left unchanged."""
        if self.row_mask is None:
            return (values - values.mean()) / (values.std() + 1e-8) if len(values) > 1 else values
        centered = values - self.group.sum(self.over_rows(values))
        degrees_of_freedom = self.row_count - 1
        mean_square = self.group.sum(self.over_rows(centered.square()))
        variance = mean_square * self.row_count / degrees_of_freedom.clamp(min=1)
        return torch.where(degrees_of_freedom > 0, centered / (variance.sqrt() + 1e-8), values)


def compute_value_error(value: Tensor, target: Tensor, huber_delta: float | None) -> Tensor:
    """Return the squared error, which grows linearly beyond `huber_delta` if that is set."""
    if huber_delta is None:
        return (value - target).square()
    return 2 * torch.nn.functional.huber_loss(value, target, reduction="none", delta=huber_delta)


def compute_ppo_loss(
    log_prob: Tensor,
    entropy: Tensor,
    value: Tensor,
    targets: Targets,
    settings: PPOSettings,
    group: AllReduceGroup = SINGLE_PROCESS,
) -> tuple[Tensor, dict[str, Tensor]]:
    """Return the loss to minimise, and detached metrics by name.

    Args:
        log_prob: `[rows]`, of `targets.actions` under the current policy.
        entropy: `[rows]`.
        value: `[steps, columns, agents]`, the critic's current outputs.
        targets: The rollout's data for the same rows and slots.
        settings: The clipping range and the weights of the loss terms.
        group: The learners that share the minibatch.
    """
    mean = MaskedMean(targets, group)
    clip_range = settings.clip_range
    advantage = targets.advantage
    if settings.normalize_advantages:
        advantage = mean.standardize(advantage)
    log_ratio = log_prob - targets.log_prob
    ratio = log_ratio.exp()
    surrogate = torch.min(
        ratio * advantage, ratio.clamp(1 - clip_range, 1 + clip_range) * advantage
    )
    policy_loss = -mean.over_rows(surrogate)

    error = compute_value_error(value, targets.value_target, settings.huber_delta)
    if settings.clip_value_loss:
        clipped_value = targets.value + (value - targets.value).clamp(-clip_range, clip_range)
        error = torch.max(
            error, compute_value_error(clipped_value, targets.value_target, settings.huber_delta)
        )
    value_loss = mean.over_returns(error) / 2

    mean_entropy = mean.over_rows(entropy)
    loss = (
        settings.policy_weight * policy_loss
        + settings.value_weight * value_loss
        - settings.entropy_weight * mean_entropy
    )
    with torch.no_grad():
        return loss, {
            "policy_loss": policy_loss.detach(),
            "value_loss": value_loss.detach(),
            "entropy": mean_entropy.detach(),
            "approx_kl": mean.over_rows(ratio - 1 - log_ratio),
            "clip_fraction": mean.over_rows((ratio - 1).abs() > clip_range),
        }
