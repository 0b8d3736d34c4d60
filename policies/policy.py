"""A group's policy: a network, its action distribution, and its input and value normalizers."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from warband.common.errors import CheckpointError
from warband.envs.base import Arrays, GroupStep, get_obs_parts
from warband.envs.specs import GroupSpec
from warband.policies.agent_rows import AgentRows, LivingRows
from warband.policies.algorithms.all_reduce import SINGLE_PROCESS, AllReduceGroup
from warband.policies.building import build_method, build_network
from warband.policies.checkpoints.format import (
    ENV_STATISTICS_PREFIX,
    METHOD_PREFIX,
    SavedPolicy,
    get_method_shapes,
)
from warband.policies.distributions import DiagonalGaussian, MaskedMultiCategorical
from warband.policies.last_step import LAST_STEP, LastStep
from warband.policies.networks.base import NetworkInput, NetworkOutput
from warband.policies.networks.registry import find_network
from warband.policies.normalization import RunningMeanStd
from warband.policies.rollouts.frame_stack import normalize_images


class PolicyInput(NamedTuple):
    """The inputs of a policy at one step, as `[worlds, ...]` arrays."""

    obs: Arrays
    state: np.ndarray | None
    alive: np.ndarray
    first: np.ndarray
    agent_indices: np.ndarray | None = None  # within the group; None means all of its agents
    noise: np.ndarray | None = None  # for a network with a `noise_size`; None samples it unseeded

    @classmethod
    def from_step(cls, step: GroupStep) -> Self:
        """Return the inputs in an environment's `step`."""
        return cls(get_obs_parts(step.obs), step.state, step.alive, step.first)


class PolicyOutput(NamedTuple):
    """The `[worlds, agents, ...]` results of one step. Dead agents' actions are zeros."""

    actions: np.ndarray
    log_prob: np.ndarray
    value: np.ndarray  # in the units of the reward
    memory: Tensor  # the network's memory, followed by that of `LastStep`


class TensorInput(NamedTuple):
    """A `PolicyInput` as tensors on the policy's device, with its selection of rows."""

    obs: dict[str, Tensor]
    state: Tensor | None
    alive: Tensor
    first: Tensor
    agent_indices: Tensor  # [agents] or [worlds, agents]
    noise: Tensor | None
    rows: AgentRows


class TensorOutput(NamedTuple):
    """A `PolicyOutput` as tensors, with the network's logits."""

    actions: Tensor
    log_prob: Tensor
    value: Tensor
    memory: Tensor
    logits: Tensor  # [rows, output_size], not masked


class Policy(nn.Module):
    """Selects actions and estimates values for one group of agents."""

    def __init__(
        self, spec: GroupSpec, network: Mapping[str, Any], method: Mapping[str, Any] | None = None
    ):
        """`network` and `method` are the settings sections of those names: an `id` and options."""
        super().__init__()
        entry = find_network(network["id"])
        options = entry.options(**{key: value for key, value in network.items() if key != "id"})
        self.env_spec = spec
        self.last_step = LastStep(spec) if options.last_step else None
        self.spec = self.last_step.extended_spec if self.last_step else spec  # the network's spec
        self.network = build_network(entry, self.spec, options)
        self.actions: Any = (
            DiagonalGaussian(spec.bounds, options.normalize_actions)
            if spec.bounds
            else MaskedMultiCategorical(spec.heads)
        )
        self.method = build_method(method or {}, spec)

        self._image_names = [name for name, part in spec.obs_parts.items() if part.image]
        self.env_statistics: Arrays = {}  # the result of `BatchEnv.get_statistics` in training
        self.value_normalizer = RunningMeanStd.for_values()
        self.obs_normalizers: Any = nn.ModuleList()
        self.state_normalizer = None
        if options.normalize_inputs:
            for part in self.spec.obs_parts.values():
                # Images are normalized in the channels-last layout.
                shape = (*part.shape[1:], part.shape[0]) if part.image else part.shape
                self.obs_normalizers.append(RunningMeanStd.for_inputs(shape))
            if spec.state and self.network.uses_state:
                self.state_normalizer = RunningMeanStd.for_inputs(spec.state.shape)

    @classmethod
    def from_saved(cls, saved: SavedPolicy, spec: GroupSpec) -> Self:
        """Build the network of `saved` for a group with `spec`, and load its weights."""
        policy = cls(spec, saved.network)
        policy.set_weights(saved.weights)
        return policy

    @property
    def device(self) -> torch.device:
        """The device of the weights."""
        return self.value_normalizer.mean.device

    def forward(self, inputs: NetworkInput) -> NetworkOutput:
        """Normalize `inputs` and run the network. The values that it returns are normalized."""
        obs = self._convert_images(inputs.obs)
        for name, normalizer in zip(self.spec.obs_parts, self.obs_normalizers, strict=False):
            obs[name] = normalizer.normalize(obs[name])
        obs |= {name: obs[name].permute(0, 3, 1, 2) for name in self._image_names}
        state = inputs.state
        if self.state_normalizer and state is not None:
            state = self.state_normalizer.normalize(state)
        output: NetworkOutput = self.network(replace(inputs, obs=obs, state=state))
        return output

    def update_input_normalizers(
        self, inputs: NetworkInput, all_reduce_group: AllReduceGroup = SINGLE_PROCESS
    ) -> None:
        """Add `inputs` to the running statistics of the observations and the state.

        Call it after an update, so that the update normalizes its inputs as sampling did.
        """
        obs = self._convert_images(inputs.obs)
        for name, normalizer in zip(self.spec.obs_parts, self.obs_normalizers, strict=False):
            normalizer.update(obs[name].float(), all_reduce_group)
        if self.state_normalizer and inputs.state is not None:
            self.state_normalizer.update(inputs.state.flatten(0, 1).float(), all_reduce_group)

    def get_parameters_by_role(self) -> dict[str, list[nn.Parameter]]:
        """Return the parameters of the `actor`, the `critic` and, if it has any, the `method`."""
        critic = list(self.network.critic_parameters())
        method = list(self.method.parameters())
        non_actor = {*critic, *method}
        actor = [parameter for parameter in self.parameters() if parameter not in non_actor]
        roles = {"actor": actor, "critic": critic}
        if method:
            roles["method"] = method
        return roles

    def get_weights(self) -> Arrays:
        """Return copies of the parameters and buffers, and the environment's statistics."""
        weights = {key: tensor.cpu().numpy().copy() for key, tensor in self.state_dict().items()}
        for name, array in self.env_statistics.items():
            weights[ENV_STATISTICS_PREFIX + name] = array
        return weights

    def set_weights(self, weights: Arrays) -> None:
        """Load the result of `get_weights`, or raise CheckpointError if it does not fit.

        The weights of a different `Method` are ignored, because acting does not need them.
        """
        tensors = {key: torch.tensor(array) for key, array in weights.items()}
        self.env_statistics = {
            key.removeprefix(ENV_STATISTICS_PREFIX): tensors.pop(key).numpy()
            for key in weights
            if key.startswith(ENV_STATISTICS_PREFIX)
        }
        method_state = self.method.state_dict(prefix=METHOD_PREFIX)
        if get_method_shapes(weights) != get_method_shapes(method_state):
            tensors = {key: tensors[key] for key in tensors if not key.startswith(METHOD_PREFIX)}
            tensors |= method_state
        try:
            self.load_state_dict(tensors)
        except RuntimeError as error:
            reason = str(error).splitlines()[-1].strip()
            raise CheckpointError(f"the stored weights do not fit the network: {reason}") from None

    def create_initial_memory(self, world_count: int, agent_count: int | None = None) -> Tensor:
        """Return zero `[worlds, agents, size]` memory. `agent_count` defaults to the group's."""
        size = self.network.memory_size + (self.last_step.size if self.last_step else 0)
        return torch.zeros(world_count, agent_count or self.spec.agents, size, device=self.device)

    def get_network_memory(self, memory: Tensor) -> Tensor:
        """Return the network's part of `memory`, without that of `LastStep`."""
        return memory[..., : self.network.memory_size]

    def get_extended_obs(self, policy_input: PolicyInput, memory: Tensor) -> Arrays:
        """Return the observation with every part in `self.spec`, as the network receives it."""
        if not self.last_step:
            return policy_input.obs
        device = memory.device
        obs = {name: _to_tensor(part, device) for name, part in policy_input.obs.items()}
        obs = self._extend_obs(obs, _to_tensor(policy_input.first, device), memory)
        return policy_input.obs | {LAST_STEP: obs[LAST_STEP].cpu().numpy()}

    def split_noise(self, noise: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Split the last axis of `noise` into the action noise and the network's noise."""
        action_size = self.spec.action_size
        network_noise = noise[..., action_size : action_size + self.network.noise_size]
        return noise[..., :action_size], network_noise

    @torch.no_grad()
    def step(
        self,
        inputs: TensorInput,
        mask: Tensor | None,
        memory: Tensor,
        noise: Tensor | None = None,
        compute_values: bool = True,
    ) -> TensorOutput:
        """Run one step on tensors. `act` and the ONNX export both call this.

        The arguments are those of `act`. `mask` may be None for continuous actions.
        """
        rows = inputs.rows
        output = self._forward_step(inputs, memory, compute_values)
        action_rows, log_prob_rows = self.actions.select_actions(
            output.logits,
            None if mask is None else rows.gather(mask),
            None if noise is None else rows.gather(noise),
        )
        actions = rows.scatter(action_rows)
        next_memory = output.memory
        if not self.network.computes_dead_agents:
            next_memory = rows.restore_dead_memory(next_memory, self.get_network_memory(memory))
        if self.last_step:
            last_step_memory = self.last_step.compute_memory(inputs.obs, inputs.alive, actions)
            next_memory = torch.cat([next_memory, last_step_memory], dim=2)
        value = self.value_normalizer.denormalize(output.values[0])
        return TensorOutput(actions, rows.scatter(log_prob_rows), value, next_memory, output.logits)

    def act(
        self,
        policy_input: PolicyInput,
        mask: np.ndarray,
        memory: Tensor,
        noise: np.ndarray | None = None,
        compute_values: bool = True,
    ) -> PolicyOutput:
        """Select the living agents' actions for one step.

        Args:
            policy_input: The observations.
            mask: Boolean `[worlds, agents, sum(heads)]`, true for the legal actions.
            memory: From `create_initial_memory`, or from the previous step's output.
            noise: `[worlds, agents, action_size]`, uniform in (0, 1). None selects greedily.
            compute_values: If false, the critic may be skipped, and the values are meaningless.
        """
        device = memory.device
        output = self.step(
            self._convert_input(policy_input, compute_values),
            _to_tensor(mask, device),
            memory,
            None if noise is None else _to_tensor(noise, device),
            compute_values,
        )
        return PolicyOutput(
            actions=output.actions.cpu().numpy(),
            log_prob=output.log_prob.cpu().numpy(),
            value=output.value.cpu().numpy(),
            memory=output.memory,
        )

    @torch.no_grad()
    def estimate_values(self, policy_input: PolicyInput, memory: Tensor) -> np.ndarray:
        """Return `[worlds, agents]` values in the units of the reward."""
        values = self._run_network(policy_input, memory).values[0]
        return self.value_normalizer.denormalize(values).cpu().numpy()

    def to_env_actions(self, actions: np.ndarray) -> np.ndarray:
        """Map continuous `actions` into their bounds. The update evaluates them unclipped."""
        if not self.spec.bounds:
            return actions
        return np.asarray(self.actions.to_env_actions(torch.from_numpy(actions)))

    def _convert_images(self, obs: dict[str, Tensor]) -> dict[str, Tensor]:
        return obs | {name: normalize_images(obs[name]) for name in self._image_names}

    def _extend_obs(
        self, obs: dict[str, Tensor], first: Tensor, memory: Tensor
    ) -> dict[str, Tensor]:
        if not self.last_step or LAST_STEP in obs:
            return obs
        last_step_memory = memory[..., self.network.memory_size :]
        return obs | {LAST_STEP: self.last_step.compute_features(obs, first, last_step_memory)}

    def _run_network(self, policy_input: PolicyInput, memory: Tensor) -> NetworkOutput:
        inputs = self._convert_input(policy_input, compute_values=True)
        return self._forward_step(inputs, memory, compute_values=True)

    def _forward_step(
        self, inputs: TensorInput, memory: Tensor, compute_values: bool
    ) -> NetworkOutput:
        """Run the network on `inputs` as a block of one step."""
        rows = inputs.rows
        obs = self._extend_obs(inputs.obs, inputs.first, memory)
        network_input = NetworkInput(
            obs={name: rows.gather_obs(obs[name]) for name in self.spec.obs_parts},
            living=rows.living,
            all_agents=rows.all_agents,
            agent_ids=inputs.agent_indices.expand(1, *inputs.alive.shape),
            state=None if inputs.state is None else inputs.state[None],
            memory=self.get_network_memory(memory),
            noise=None if inputs.noise is None else inputs.noise[None],
            compute_values=compute_values,
            alive_mask=rows.alive_mask,
        )
        return self.forward(network_input)

    def _convert_input(self, policy_input: PolicyInput, compute_values: bool) -> TensorInput:
        network = self.network
        device = self.device
        obs, state, alive, first, agent_indices, noise = policy_input
        needs_state = network.uses_state if compute_values else network.actor_uses_state
        if agent_indices is None:
            agent_indices = np.arange(self.spec.agents)
        if network.noise_size and noise is None:
            noise = np.random.default_rng().random((*alive.shape, network.noise_size), np.float32)
        return TensorInput(
            obs={
                name: _to_tensor(obs[name], device) for name in self.spec.obs_parts if name in obs
            },
            state=_to_tensor(state, device) if needs_state and state is not None else None,
            alive=_to_tensor(alive, device),
            first=_to_tensor(first, device),
            agent_indices=_to_tensor(agent_indices, device),
            noise=_to_tensor(noise, device) if network.noise_size and noise is not None else None,
            rows=LivingRows(alive, first, network.computes_dead_agents, device),
        )


def _to_tensor(array: np.ndarray, device: torch.device) -> Tensor:
    # torch cannot share the memory of a read-only array, or of one with negative strides.
    if not array.flags.writeable or min(array.strides) < 0:
        array = array.copy()
    return torch.from_numpy(array).to(device)
