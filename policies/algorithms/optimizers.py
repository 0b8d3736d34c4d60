"""Adam, with Muon as an option for hidden layers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import sqrt
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor
from torch.optim.adam import adam

from warband.common.nested_arrays import unflatten_arrays
from warband.envs.base import Arrays
from warband.policies.algorithms.ppo.settings import PPOSettings
from warband.policies.policy import Policy

BETA1 = 0.9
BETA2 = 0.999
# A matrix with a shorter side is most likely an output layer, and is left to Adam.
MIN_MUON_DIMENSION = 32
# From Jordan et al. (2024).
NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)
NEWTON_SCHULZ_ITERATIONS = 5
# The typical RMS of Adam's update (Liu et al., 2025). Muon matches it, so both can share `lr`.
ADAM_UPDATE_RMS = 0.2


@dataclass
class ParameterGroup:
    """Parameters that share a learning rate."""

    parameters: dict[str, Tensor]  # by a name that is unique among all groups
    lr: float


class AdamState(NamedTuple):
    """One parameter's state. The field names are keys in checkpoints."""

    exp_avg: Tensor
    exp_avg_sq: Tensor
    step: Tensor


class AdamMuonOptimizer:
    """Updates parameters with torch's Adam kernel, and optionally large matrices with Muon.

    This is not a `torch.optim.Optimizer`, whose constructor imports torch's compiler and so delays
    every learner by seconds. Muon's parameters keep Adam's state too, so that a run can resume with
    the other rule.

    Args:
        groups: The parameter groups by name.
        eps: Adam's epsilon.
        use_muon: Whether Muon updates the matrices of at least `MIN_MUON_DIMENSION` on each side.
    """

    def __init__(self, groups: Mapping[str, ParameterGroup], eps: float, use_muon: bool = False):
        self.groups = groups
        self.eps = eps
        self.use_muon = use_muon
        self._parameters = {k: p for group in groups.values() for k, p in group.parameters.items()}
        # The meta device has no fused kernel.
        self._is_fused = not any(parameter.is_meta for parameter in self._parameters.values())
        self._states: dict[str, AdamState] = {}

    def zero_grad(self) -> None:
        """Set every parameter's gradient to None."""
        for parameter in self._parameters.values():
            parameter.grad = None

    @torch.no_grad()
    def step(self) -> None:
        """Update every parameter that has a gradient."""
        for group in self.groups.values():
            parameters, gradients, states = [], [], []
            for name, parameter in group.parameters.items():
                if parameter.grad is None:
                    continue
                if name not in self._states:
                    self._states[name] = self._create_state(parameter)
                is_large_matrix = parameter.ndim == 2 and min(parameter.shape) >= MIN_MUON_DIMENSION
                if self.use_muon and is_large_matrix:
                    _apply_muon(parameter, parameter.grad, self._states[name], group.lr)
                else:
                    parameters.append(parameter)
                    gradients.append(parameter.grad)
                    states.append(self._states[name])
            self._apply_adam(parameters, gradients, states, group.lr)

    def state_dict(self) -> dict[str, Tensor]:
        """Return the state under keys such as `PARAMETER/exp_avg`, without learning rates."""
        return {
            f"{name}/{key}": tensor
            for name, state in self._states.items()
            for key, tensor in state._asdict().items()
        }

    def load_state_dict(self, state: Mapping[str, np.ndarray | Tensor]) -> None:
        """Replace the state with a copy of a `state_dict`."""
        self._states = {}
        for name, values in unflatten_arrays(cast(Arrays, state)).items():
            device = self._parameters[name].device
            tensors = {k: torch.asarray(v, device=device, copy=True) for k, v in values.items()}
            self._states[name] = AdamState(**tensors)

    def _create_state(self, parameter: Tensor) -> AdamState:
        step = torch.zeros((), device=parameter.device if self._is_fused else None)
        return AdamState(torch.zeros_like(parameter), torch.zeros_like(parameter), step)

    def _apply_adam(
        self,
        parameters: list[Tensor],
        gradients: list[Tensor],
        states: Sequence[AdamState],
        lr: float,
    ) -> None:
        adam(
            parameters,
            gradients,
            [state.exp_avg for state in states],
            [state.exp_avg_sq for state in states],
            [],
            [state.step for state in states],
            fused=self._is_fused,
            amsgrad=False,
            beta1=BETA1,
            beta2=BETA2,
            lr=lr,
            weight_decay=0,
            eps=self.eps,
            maximize=False,
        )


def create_optimizer(policy: Policy, settings: PPOSettings) -> AdamMuonOptimizer:
    """Return an optimiser for `policy`, with the groups `actor`, `critic` and perhaps `method`.

    It follows the settings `optimizer`, `lr`, `critic_lr` and `adam_eps`.
    """
    names = {parameter: name for name, parameter in policy.named_parameters()}
    groups = {
        role: ParameterGroup({names[p]: p for p in parameters}, settings.get_lr(role))
        for role, parameters in policy.get_parameters_by_role().items()
    }
    return AdamMuonOptimizer(groups, settings.adam_eps, use_muon=settings.optimizer == "muon")


def _apply_muon(matrix: Tensor, gradient: Tensor, state: AdamState, lr: float) -> None:
    state.exp_avg.lerp_(gradient, 1 - BETA1)
    state.exp_avg_sq.lerp_(gradient.square(), 1 - BETA2)
    state.step.add_(1)
    direction = orthogonalize_matrix(gradient.lerp(state.exp_avg, BETA1))  # Nesterov momentum
    matrix.sub_(direction, alpha=lr * ADAM_UPDATE_RMS * sqrt(max(matrix.shape)))


def orthogonalize_matrix(matrix: Tensor) -> Tensor:
    """Move all but the smallest singular values close to 1, by Newton-Schulz iteration."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalize_matrix(matrix.T).T
    linear, cubic, quintic = NEWTON_SCHULZ_COEFFICIENTS
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(NEWTON_SCHULZ_ITERATIONS):
        gram = matrix @ matrix.T
        polynomial = gram.addmm(gram, gram, beta=cubic, alpha=quintic)
        matrix = matrix.addmm(polynomial, matrix, beta=linear)
    return matrix
