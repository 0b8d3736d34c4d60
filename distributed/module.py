"""Each trainable policy as an RLlib `RLModule`."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import gymnasium as gym
import numpy as np
from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module.multi_rl_module import MultiRLModuleSpec
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.core.rl_module.torch import TorchRLModule
from torch.nn.modules.module import register_module_parameter_registration_hook

from warband.common.errors import ConfigError
from warband.envs import GroupSpec, GroupStep
from warband.envs.adapters.spaces import create_action_space, create_observation_space
from warband.policies.algorithms.ppo.minibatches import Minibatch, evaluate_minibatch
from warband.policies.networks.custom import CustomModuleAdapter
from warband.policies.networks.size_limit import check_parameter_count
from warband.policies.policy import Policy, PolicyInput
from warband.policies.population.assignment import Population
from warband.policies.rollouts.buffer import Rollout
from warband.tune_configs import Settings


class PolicyModule(TorchRLModule):
    """Wraps a `Policy`. Its batches are `[worlds, agents, ...]` arrays, not rows of episodes."""

    policy: Policy

    def setup(self) -> None:
        config: Any = self.model_config
        self.policy = Policy(GroupSpec(**config["group"]), config["network"], config["method"])

    def _forward_inference(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        """Select greedy actions for `batch["step"]`, with the memory in `batch["state_in"]`."""
        return self._select_actions(batch, noise=None)

    def _forward_exploration(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        """Like `_forward_inference`, but sample the actions."""
        shape = (*batch["step"].alive.shape, self.policy.spec.action_size)
        noise = np.random.uniform(1e-7, 1 - 1e-7, shape).astype(np.float32)
        return self._select_actions(batch, noise)

    def _forward_train(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        """Evaluate the minibatch whose fields `batch` has."""
        log_prob, entropy, outputs = evaluate_minibatch(self.policy, Minibatch(**batch))
        return {
            Columns.ACTION_LOGP: log_prob,
            "entropy": entropy,
            Columns.VF_PREDS: outputs.values,
            "outputs": outputs,
        }

    def get_state(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return self.policy.get_weights()

    def set_state(self, state: dict[str, Any]) -> None:
        self.policy.set_weights(state)

    def _select_actions(self, batch: dict[str, Any], noise: np.ndarray | None) -> dict[str, Any]:
        step: GroupStep = batch["step"]
        memory = batch.get(Columns.STATE_IN)
        if memory is None:
            memory = self.policy.create_initial_memory(len(step.alive))
        output = self.policy.act(PolicyInput.from_step(step), step.action_mask, memory, noise)
        return {
            Columns.ACTIONS: self.policy.to_env_actions(output.actions),
            Columns.ACTION_LOGP: output.log_prob,
            Columns.VF_PREDS: output.value,
            Columns.STATE_OUT: output.memory,
        }


def get_agent_spaces(group: GroupSpec) -> tuple[gym.Space[Any], gym.Space[Any]]:
    """Return the observation space and the action space of one agent of `group`."""
    return create_observation_space(group), create_action_space(group)


def get_policies(multi_module: Any) -> dict[str, Policy]:
    """Return the policies of a `MultiRLModule`, by name."""
    return {name: module.policy for name, module in multi_module.items()}


def build_module_spec(settings: Settings, population: Population) -> MultiRLModuleSpec:
    """Return a spec with one `PolicyModule` for each trainable policy of `population`."""
    specs = {}
    for name, group_name in population.trainable_groups.items():
        group = population.groups[group_name]
        config = {"group": group.model_dump(), **settings.model_dump(include={"network", "method"})}
        specs[name] = RLModuleSpec(PolicyModule, *get_agent_spaces(group), model_config=config)
    return MultiRLModuleSpec(rl_module_specs=specs)


def build_trainable_module(settings: Settings, population: Population) -> Any:
    """Build the `MultiRLModule` of the trainable policies.

    Raises:
        ConfigError: A network is too large, or a user's network mixes its rows.
    """
    network = settings.network
    groups = [population.groups[name] for name in population.trainable_groups.values()]
    check_parameter_count(sum(network.count_min_parameters(group.agents) for group in groups))
    parameter_count = 0

    def count_parameter(module: Any, name: str, parameter: Any) -> None:
        # A layer registers a parameter before it initialises it, which is when memory is committed.
        nonlocal parameter_count
        with suppress(ValueError):  # a lazy parameter has no size yet
            parameter_count += parameter.numel()
        check_parameter_count(parameter_count)

    try:
        with register_module_parameter_registration_hook(count_parameter):
            multi_module = build_module_spec(settings, population).build()
    except RuntimeError as error:
        if "can't allocate memory" not in str(error):
            raise
        raise ConfigError(f"a layer of {network.id} does not fit in memory: {error}") from None
    for policy in get_policies(multi_module).values():
        adapters = (m for m in policy.modules() if isinstance(m, CustomModuleAdapter))
        if adapter := next(adapters, None):
            adapter.check_rows_are_independent()
    return multi_module


def estimate_batch_bytes(
    settings: Settings, population: Population, policies: Mapping[str, Policy]
) -> int:
    """Return the size of the rollouts of one update."""
    bytes_per_world = 0
    for name, policy in policies.items():
        agents = population.assign_agents(name, range(1)).agents
        rollout = Rollout.allocate(policy, agents, settings.rollout_length, settings.bptt_steps)
        bytes_per_world += rollout.nbytes
    return settings.env.worlds * bytes_per_world
