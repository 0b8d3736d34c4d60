"""PPO's update."""

from collections.abc import Iterable
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch.nn.utils import clip_grads_with_norm_, get_total_norm

from warband.envs.base import Arrays
from warband.policies.algorithms.all_reduce import SINGLE_PROCESS
from warband.policies.algorithms.base import RunSettings, Trainer, UpdateContext
from warband.policies.algorithms.cuda_graphs import CudaGraphCache
from warband.policies.algorithms.optimizers import create_optimizer
from warband.policies.algorithms.ppo.hooks import Rows, compute_extra_loss
from warband.policies.algorithms.ppo.loss import MaskedMean, compute_ppo_loss
from warband.policies.algorithms.ppo.minibatches import Minibatch, TrainBatch, evaluate_minibatch
from warband.policies.algorithms.ppo.settings import PPOSettings
from warband.policies.policy import Policy
from warband.policies.rollouts.buffer import Rollout

LOSS_METRIC_NAMES = (
    "policy_loss",
    "value_loss",
    "entropy",
    "approx_kl",
    "clip_fraction",
    "grad_norm",
)
KL_INDEX = LOSS_METRIC_NAMES.index("approx_kl")

Gradients: TypeAlias = dict[Tensor, Tensor | None]  # by parameter


class PPOTrainer(Trainer):
    """Trains one policy with PPO and the hooks of its `Method`."""

    supports_multiple_learners = True
    supports_method = True
    finite_metric_names = LOSS_METRIC_NAMES

    def __init__(self, policy: Policy, settings: RunSettings):
        super().__init__(policy, settings)
        self.optimizer = create_optimizer(policy, settings)
        self._parameters = list(policy.parameters())
        self._clip_groups = self._list_clip_groups()
        self._use_foreach = policy.device.type != "meta"
        self._group = SINGLE_PROCESS
        self._graphs: CudaGraphCache[tuple[Gradients, Tensor]] | None = None
        can_capture = policy.network.supports_cuda_graphs and not settings.method.id
        if policy.device.type == "cuda" and settings.learners.cuda_graphs and can_capture:
            self._graphs = CudaGraphCache(self.compute_gradients)
        # A tensor, because it follows a schedule and a CUDA graph would freeze a Python number.
        self._entropy_weight = torch.zeros((), device=policy.device)
        self._loss_settings = settings.model_copy(update={"entropy_weight": self._entropy_weight})

    def update(self, rollout: Rollout, context: UpdateContext) -> dict[str, Any]:
        """Run all epochs on `rollout`. Without `target_kl`, nothing is read from the device."""
        settings: PPOSettings = self.settings.apply_schedules(context.progress)
        for role, parameter_group in self.optimizer.groups.items():
            parameter_group.lr = settings.get_lr(role)
        self._entropy_weight.fill_(settings.entropy_weight)
        self._group = context.partition.group if context.partition else SINGLE_PROCESS
        # A graph cannot wait for the other learners.
        graphs = None if self._group.is_distributed else self._graphs

        batch = TrainBatch(rollout, self.policy, settings, context.partition)
        if graphs:
            batch.device_batch = graphs.load_batch(batch.device_batch)
        history = []
        slots = None
        for slots in batch.shuffle_minibatches(context.rng):
            if graphs and rollout.alive.take(slots).any():
                gradients, loss_metrics = graphs.replay(batch.compute_indices(slots, padded=True))
            else:
                gradients, loss_metrics = self.compute_gradients(batch.gather(slots))
            if settings.target_kl and loss_metrics[KL_INDEX] > settings.target_kl:
                break
            self.apply_gradients(gradients)
            history.append(loss_metrics.clone())
        if slots is not None:
            batch.update_input_normalizers(slots)

        metrics: dict[str, Any] = {}
        if history:
            metrics |= zip(LOSS_METRIC_NAMES, torch.stack(history).mean(dim=0), strict=True)
        metrics["explained_variance"] = batch.explained_variance
        metrics["gradient_steps"] = batch.explained_variance.new_tensor(len(history))
        metrics["lr"] = batch.explained_variance.new_tensor(settings.lr)
        if reports := self.policy.method.pop_reports():
            metrics["method"] = reports
        return metrics

    def compute_loss(self, minibatch: Minibatch) -> tuple[Tensor, dict[str, Tensor]]:
        """Return the loss, including the method's, and the metrics of `compute_ppo_loss`."""
        inputs, targets = minibatch
        log_prob, entropy, outputs = evaluate_minibatch(self.policy, minibatch)
        loss, metrics = compute_ppo_loss(
            log_prob, entropy, outputs.values, targets, self._loss_settings, self._group
        )
        if self.settings.method.id:
            method = self.policy.method
            rows = Rows.from_minibatch(method.spec, inputs, targets, outputs, log_prob)
            if (extra_loss := compute_extra_loss(method, rows)) is not None:
                method.report(loss=extra_loss)
                loss = loss + MaskedMean(targets, self._group).over_rows(extra_loss)
        return loss, metrics

    def compute_gradients(self, minibatch: Minibatch) -> tuple[Gradients, Tensor]:
        """Return the clipped gradients, and a tensor of the `LOSS_METRIC_NAMES`."""
        loss, metrics = self.compute_loss(minibatch)
        self.optimizer.zero_grad()
        loss.backward()
        if self._group.is_distributed:
            self._all_reduce_gradients(metrics.values())
        metrics["grad_norm"] = self._clip_gradients()
        gradients: Gradients = {parameter: parameter.grad for parameter in self._parameters}
        return gradients, torch.stack([metrics[name] for name in LOSS_METRIC_NAMES])

    def apply_gradients(self, gradients: Gradients) -> None:
        """Take one optimiser step. Each CUDA graph writes `gradients` to tensors of its own."""
        for parameter, gradient in gradients.items():
            parameter.grad = gradient
        self.optimizer.step()

    def state_dict(self) -> dict[str, Tensor]:
        """Return the optimiser's state."""
        return self.optimizer.state_dict()

    def load_state_dict(self, state: Arrays) -> None:
        """Restore the optimiser's state. The learning rates remain those of the settings."""
        self.optimizer.load_state_dict(state)

    def _all_reduce_gradients(self, metrics: Iterable[Tensor]) -> None:
        """Sum the gradients and `metrics` over all learners, in place and in one call.

        Each learner has its rows' contribution to every mean, so the sums equal a single learner's.
        """
        tensors = [*(p.grad for p in self._parameters if p.grad is not None), *metrics]
        total = self._group.sum(torch.cat([tensor.flatten() for tensor in tensors]))
        sums = total.split([tensor.numel() for tensor in tensors])
        for tensor, summed in zip(tensors, sums, strict=True):
            tensor.copy_(summed.view_as(tensor))

    def _list_clip_groups(self) -> list[list[Tensor]]:
        """Return the sets of parameters whose gradient norms are clipped separately."""
        groups = [list(group.parameters.values()) for group in self.optimizer.groups.values()]
        if self.settings.grad_clip_apart:
            return groups
        # A method's parameters are always separate, so that they do not slow the policy's learning.
        actor, critic, *method = groups
        return [actor + critic, *method]

    def _clip_gradients(self) -> Tensor:
        """Apply `grad_clip`, and return the norm of all gradients before clipping."""
        max_norm = self.settings.grad_clip
        norms = []
        for parameters in self._clip_groups:
            if gradients := [p.grad for p in parameters if p.grad is not None]:
                norms.append(get_total_norm(gradients, foreach=self._use_foreach))
                if max_norm:
                    clip_grads_with_norm_(parameters, max_norm, norms[-1], self._use_foreach)
        total_norm: Tensor = torch.stack(norms).norm()
        return total_norm
