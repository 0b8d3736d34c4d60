"""Action distributions: from a network's outputs to actions, log probabilities and entropies.

Sampling takes its uniform noise as an argument, so that the caller controls the random stream.
"""

from itertools import accumulate
from math import exp, log, pi
from typing import Any

import torch
from torch import Tensor, nn

from warband.envs.specs import UNBOUNDED

MASKED_LOGIT = -1e9  # finite, so that an illegal action's p * log(p) is 0 and not NaN
MIN_RELATIVE_LOGIT = -50  # a logit this far below its head's maximum has probability 0


class MaskedMultiCategorical(nn.Module):
    """Independent categorical heads. Logits and masks are `[rows, sum(heads)]`.

    Internally, rows are the last axis, because a CPU is several times slower along a short one.
    """

    head_offsets: Tensor

    def __init__(self, heads: tuple[int, ...]):
        super().__init__()
        self.heads = list(heads)
        head_offsets = torch.tensor([0, *accumulate(heads[:-1])])[:, None]
        self.register_buffer("head_offsets", head_offsets, persistent=False)

    def mask_logits(self, logits: Tensor, mask: Tensor) -> Tensor:
        """Return `logits` with `MASKED_LOGIT` where `mask` is false."""
        return torch.where(mask, logits, MASKED_LOGIT)

    def select_actions(
        self, logits: Tensor, mask: Tensor, noise: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Return `[rows, heads]` actions and their `[rows]` log probabilities.

        Actions are sampled with the uniform `[rows, heads]` `noise`, or are greedy if it is None.
        """
        actions, action_probabilities = [], []
        logits_by_head = self.mask_logits(logits, mask).T.contiguous().split(self.heads)
        for head, head_logits in enumerate(logits_by_head):
            probabilities = head_logits.softmax(dim=0)
            if noise is None:
                action = head_logits.max(dim=0, keepdim=True).indices
            else:
                # The first action whose cumulative probability exceeds the threshold, which is
                # never one of probability 0.
                cumulative = probabilities.cumsum(dim=0)
                threshold = noise[:, head] * cumulative[-1]
                action = cumulative.le_(threshold).sum(dim=0, keepdim=True).long()
            actions.append(action)
            action_probabilities.append(probabilities.gather(0, action))
        return torch.cat(actions).T, torch.cat(action_probabilities).log().sum(dim=0)

    def evaluate_actions(
        self, logits: Tensor, mask: Tensor, actions: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the log probability of each row of `actions`, and each row's entropy."""
        action_indices = actions.T + self.head_offsets
        log_prob, entropy = _LogProbAndEntropy.apply(logits, mask, action_indices, self)
        return log_prob, entropy


class _LogProbAndEntropy(torch.autograd.Function):
    """The log probability and the entropy of masked heads, with a fused backward pass.

    With p a head's probabilities and H their entropy, the derivatives by its logit i are

        of log p[a]:  [i = a] - p[i]
        of H:         -p[i] * (log p[i] + H)
    """

    @staticmethod
    def forward(
        ctx: Any,
        logits: Tensor,
        mask: Tensor,
        action_indices: Tensor,
        distribution: MaskedMultiCategorical,
    ) -> Any:
        heads = distribution.heads
        log_probs = distribution.mask_logits(logits, mask).T.contiguous()
        probs = torch.empty_like(log_probs)
        for head_log_probs, head_probs in zip(
            log_probs.split(heads), probs.split(heads), strict=True
        ):
            head_log_probs -= head_log_probs.amax(dim=0)
            # Clamped first, because an exp() that underflows is slow.
            torch.clamp(head_log_probs, min=MIN_RELATIVE_LOGIT - 1, out=head_probs).exp_()
            total = torch.threshold_(head_probs, exp(MIN_RELATIVE_LOGIT), 0).sum(dim=0)
            head_probs /= total
            head_log_probs -= total.log_()
        log_prob = log_probs.gather(0, action_indices).sum(dim=0)
        entropy_terms = log_probs.mul_(probs)
        entropies = -torch.stack([terms.sum(dim=0) for terms in entropy_terms.split(heads)])
        ctx.heads = heads
        ctx.save_for_backward(probs, entropy_terms, entropies, action_indices)
        return log_prob, entropies.sum(dim=0)

    @staticmethod
    def backward(ctx: Any, log_prob_gradient: Tensor, entropy_gradient: Tensor) -> Any:
        probs, entropy_terms, entropies, action_indices = ctx.saved_tensors
        gradient = entropy_terms * -entropy_gradient
        factors = -log_prob_gradient - entropy_gradient * entropies
        for head_gradient, head_probs, factor in zip(
            gradient.split(ctx.heads), probs.split(ctx.heads), factors, strict=True
        ):
            head_gradient.addcmul_(head_probs, factor)
        gradient.scatter_add_(0, action_indices, log_prob_gradient.expand(action_indices.shape))
        return gradient.T, None, None, None


class DiagonalGaussian(nn.Module):
    """Continuous actions, with a learned standard deviation that is independent of the input.

    The methods take a `mask` only to match `MaskedMultiCategorical`, and ignore it.
    """

    bounds: Tensor

    def __init__(self, bounds: tuple[tuple[float, float], ...], normalize_actions: bool):
        """With `normalize_actions`, -1 and 1 map to the `bounds` of each bounded dimension."""
        super().__init__()
        self.log_std = nn.Parameter(torch.zeros(len(bounds)))
        self.normalize_actions = normalize_actions
        self.register_buffer("bounds", torch.tensor(bounds).T, persistent=False)

    def to_env_actions(self, actions: Tensor) -> Tensor:
        """Return `actions` rescaled, if they are normalized, and clipped to the bounds."""
        low, high = self.bounds.to(actions.device)
        if self.normalize_actions:
            is_bounded = (low > -UNBOUNDED) & (high < UNBOUNDED)
            actions = torch.where(is_bounded, low + (actions + 1) * (high - low) / 2, actions)
        return actions.clamp(low, high)

    def select_actions(
        self, means: Tensor, mask: Tensor | None, noise: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Return `[rows, dimensions]` actions and their `[rows]` log densities.

        Actions are sampled with the uniform `noise`, or are the `means` if it is None.
        """
        actions = means
        if noise is not None:
            actions = means + self.log_std.exp() * torch.special.ndtri(noise)
        return actions, self.evaluate_actions(means, mask, actions)[0]

    def evaluate_actions(
        self, means: Tensor, mask: Tensor | None, actions: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the log density of each row of `actions`, and each row's entropy."""
        dimension_count = len(self.log_std)
        log_normalizer = self.log_std.sum() + dimension_count * log(2 * pi) / 2
        squared_distance = ((actions - means) / self.log_std.exp()).square().sum(dim=1)
        log_prob = -squared_distance / 2 - log_normalizer
        entropy = log_normalizer + dimension_count / 2
        return log_prob, entropy.expand(means.shape[0])
