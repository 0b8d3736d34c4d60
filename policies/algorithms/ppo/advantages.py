"""Generalised advantage estimation (Schulman et al., 2016)."""

import torch
from torch import Tensor


def compute_gae(
    reward: Tensor,
    value: Tensor,
    final_value: Tensor,
    terminated: Tensor,
    truncated: Tensor,
    ongoing: Tensor,
    gamma: float,
    gae_lambda: float,
) -> Tensor:
    """Return the advantages, with time as the first axis of every tensor.

        delta[t] = reward[t] + gamma * next_value[t] - value[t]
        A[t] = delta[t] + gamma * gae_lambda * A[t + 1]

    Args:
        reward: The reward of each step.
        value: The value before each step, and after the last: one step longer than the others.
        final_value: The value of the final observation, where `truncated` is true.
        terminated: Where true, `next_value` is 0 and the trace is cut.
        truncated: Where true, `next_value` is `final_value` and the trace is cut.
        ongoing: Where false, the inputs may be NaN and the advantage is 0.
        gamma: The discount factor.
        gae_lambda: The decay of the trace.
    """
    # torch.where instead of products, because 0 * NaN is NaN.
    next_value = torch.where(truncated, final_value, value[1:]).masked_fill(terminated, 0)
    advantage = (reward + gamma * next_value - value[:-1]).where(ongoing, 0)
    trace_decay = (ongoing & ~terminated & ~truncated) * (gamma * gae_lambda)
    for t in reversed(range(len(advantage) - 1)):
        advantage[t].addcmul_(trace_decay[t], advantage[t + 1])
    return advantage
