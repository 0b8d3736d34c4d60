"""Hooks through which a user's `Method` changes PPO. See docs/extending.md."""

from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn

from warband.common.errors import ConfigError
from warband.envs.base import Arrays, GroupStep
from warband.envs.specs import GroupSpec
from warband.policies.algorithms.ppo.advantages import compute_gae
from warband.policies.algorithms.ppo.loss import Targets
from warband.policies.algorithms.ppo.settings import PPOSettings
from warband.policies.networks.base import NetworkInput, NetworkOutput


class Trajectories(NamedTuple):
    """A policy's batch, as `[time, worlds, agents, ...]` tensors named as in `GroupStep`."""

    obs: Any  # a tensor, or a dict of tensors
    actions: Tensor
    log_prob: Tensor
    value: Tensor  # one step longer, in reward units
    final_value: Tensor  # of the final observation, where truncated
    reward: Tensor
    terminated: Tensor
    truncated: Tensor
    first: Tensor
    alive: Tensor
    ongoing: Tensor  # alive, or dead with a return that has not ended
    fields: dict[str, Tensor]


class Rows(NamedTuple):
    """The living agents' steps in a minibatch, as `[rows, ...]` tensors."""

    obs: Any
    action_mask: Tensor
    actions: Tensor
    old_log_prob: Tensor
    advantage: Tensor
    fields: dict[str, Tensor]
    # The remaining fields have gradients.
    logits: Tensor
    log_prob: Tensor
    value: Tensor
    outputs: dict[str, Tensor]  # the network's additional outputs

    @classmethod
    def from_minibatch(
        cls,
        spec: GroupSpec,
        inputs: NetworkInput,
        targets: Targets,
        outputs: NetworkOutput,
        log_prob: Tensor,
    ) -> Self:
        """Combine a minibatch's `inputs` and `targets` with the results of its forward pass."""
        return cls(
            obs=spec.assemble_obs(inputs.obs),
            action_mask=targets.action_mask,
            actions=targets.actions,
            old_log_prob=targets.log_prob,
            advantage=targets.advantage,
            fields=targets.fields or {},
            logits=outputs.logits,
            log_prob=log_prob,
            value=outputs.values.flatten().index_select(0, inputs.living.rows),
            outputs=dict(outputs.extra_outputs),
        )


class Method(nn.Module):
    """Hooks into PPO, whose defaults change nothing.

    A subclass's parameters and buffers are trained and saved with the policy.

    Args:
        spec: The group of agents that the policy controls.

    Attributes:
        fields: The per-agent shape of each array that `record` returns, by name.
    """

    def __init__(self, spec: GroupSpec):
        super().__init__()
        self.spec = spec
        self.fields: dict[str, tuple[int, ...]] = {}
        self._reported: dict[str, list[Tensor]] = {}

    def record(self, step: GroupStep) -> Arrays:
        """Return a `[worlds, agents, ...]` array for each of `fields`.

        It runs on a shard, with the `step` that followed each action.
        """
        return {}

    def reward(self, batch: Trajectories) -> Tensor:
        """Return the rewards to train on. Reported returns remain the environment's."""
        return batch.reward

    def advantages(self, batch: Trajectories, settings: PPOSettings) -> Tensor:
        """Return the advantages. The critic's targets are these plus `batch.value`."""
        return compute_gae(
            reward=batch.reward,
            value=batch.value,
            final_value=batch.final_value,
            terminated=batch.terminated,
            truncated=batch.truncated,
            ongoing=batch.ongoing,
            gamma=settings.gamma,
            gae_lambda=settings.gae_lambda if settings.gae else 1.0,
        )

    def loss(self, rows: Rows) -> Tensor | None:
        """Return a `[rows]` loss, whose mean is added to PPO's, or None."""
        return None

    def report(self, **metrics: Any) -> None:
        """Log the mean of each of `metrics` over the update. Call it on a learner."""
        for name, metric in metrics.items():
            values = torch.as_tensor(metric).detach().float().flatten()
            self._reported.setdefault(name, []).append(values)

    def pop_reports(self) -> dict[str, Tensor]:
        """Return the mean of each metric reported since the last call."""
        reported, self._reported = self._reported, {}
        return {name: torch.cat(values).mean() for name, values in reported.items()}


@torch.no_grad()
def estimate_advantages(method: Method, batch: Trajectories, settings: PPOSettings) -> Tensor:
    """Apply `method`'s reward and advantage hooks. The result is 0 where `ongoing` is false."""
    reward = _validate_hook_result("reward", method.reward(batch), batch.reward.shape)
    advantages = method.advantages(batch._replace(reward=reward), settings)
    return _validate_hook_result("advantages", advantages, reward.shape).where(batch.ongoing, 0)


def compute_extra_loss(method: Method, rows: Rows) -> Tensor | None:
    """Return the result of `method`'s loss hook, after checking its shape."""
    loss = method.loss(rows)
    return None if loss is None else _validate_hook_result("loss", loss, rows.log_prob.shape)


def _validate_hook_result(hook_name: str, result: Any, expected_shape: torch.Size) -> Tensor:
    """Return `result` as floats. With a wrong shape, broadcasting would corrupt the update."""
    if not isinstance(result, Tensor) or result.shape != expected_shape:
        actual = tuple(result.shape) if isinstance(result, Tensor) else type(result).__name__
        raise ConfigError(
            f"the method's {hook_name} hook returned {actual};"
            f" expected a tensor of shape {tuple(expected_shape)}."
        )
    return result.float()
