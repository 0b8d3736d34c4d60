"""Runs a trained policy in the user's own loop, without Ray."""

from typing import Any

import numpy as np
from torch import Tensor

from warband.common.filesystem import Location
from warband.envs.adapters import wrapper_statistics
from warband.envs.adapters.env import BatchEnvAdapter
from warband.envs.adapters.wrappers import GYM_AGENT_ID, GymToParallelEnv
from warband.envs.base import Arrays, BatchEnv, GroupStep, Step, get_only_group
from warband.envs.registry import make
from warband.policies.checkpoints.format import Checkpoint
from warband.policies.policy import Policy, PolicyInput

NOISE_MARGIN = 1e-7  # keeps float32 noise strictly between 0 and 1


def load_policy(
    location: Location, name: str | None = None, greedy: bool = True, seed: int | None = None
) -> "TrainedPolicy":
    """Load a trained policy, as a callable from observations to actions.

    Args:
        location: The path or URI of a run directory or a checkpoint directory.
        name: The learning policy to load. By default, one policy is loaded for each group.
        greedy: Whether to select the most probable actions instead of sampling.
        seed: Seeds action sampling and the network's own noise.

    Raises:
        CheckpointError: The checkpoint cannot be read, has no policy `name`, or has several
            policies for one group while `name` is None.
    """
    return TrainedPolicy(Checkpoint.load(location), name, greedy, seed)


class TrainedPolicy:
    """The result of `load_policy`. It keeps the agents' recurrent memory between calls.

    `policies` has the torch module of each group.
    """

    def __init__(self, checkpoint: Checkpoint, name: str | None, greedy: bool, seed: int | None):
        groups = dict.fromkeys(checkpoint.policies.values())
        names = [name] if name else map(checkpoint.get_policy_name_for_group, groups)
        self.policies = {
            saved.group: Policy.from_saved(saved, saved.spec)
            for saved in map(checkpoint.get_policy, names)
        }
        self.greedy = greedy
        self._rng = np.random.default_rng(seed)
        self._env_settings = checkpoint.settings["env"]
        self._memories: dict[str, Tensor] = {}
        self._adapter: BatchEnvAdapter | None = None

    def __call__(self, observation: Any, info: Any = None) -> Any:
        """Return the actions for `observation`, in the form that its environment's `step` takes.

        Args:
            observation: A `Step`, a Gymnasium observation, or PettingZoo's dict of observations.
            info: The `info` that Gymnasium or PettingZoo returned with it, for action masks.
        """
        if isinstance(observation, Step):
            actions = self._select_actions(observation)
            return actions if len(observation.groups) > 1 else get_only_group(actions)
        info = info or {}
        if isinstance(self._get_adapter().envs[0], GymToParallelEnv):
            by_agent = self._select_actions_by_agent(
                {GYM_AGENT_ID: observation}, {GYM_AGENT_ID: info}
            )
            return by_agent[GYM_AGENT_ID]
        return self._select_actions_by_agent(observation, info)

    def reset(self) -> None:
        """Clear the recurrent memory. With a `Step` this is unnecessary, because it has `first`."""
        self._memories.clear()
        if self._adapter is not None:
            self._adapter.encode_observations({}, {})  # ends every agent's episode

    def restore_statistics(self, env: Any) -> None:
        """Load the statistics from training into the wrappers of `env`, and freeze them."""
        statistics = next(iter(self.policies.values())).env_statistics
        if isinstance(env, BatchEnv):
            env.set_statistics(statistics, frozen=True)
        else:
            wrapper_statistics.set_statistics(env, statistics, frozen=True)

    def _select_actions_by_agent(self, observations: Any, infos: Any) -> dict[Any, Any]:
        adapter = self._get_adapter()
        step = adapter.encode_observations(observations, infos)
        if missing_groups := step.groups.keys() - self.policies.keys():
            raise ValueError(
                f"no policy is loaded for group {min(missing_groups)}; the loaded groups are"
                f" {', '.join(self.policies)}"
            )
        return adapter.decode_actions(self._select_actions(step))

    def _select_actions(self, step: Step) -> Arrays:
        if len(step.groups) == len(self.policies) == 1:  # the group names need not match
            step = Step(dict.fromkeys(self.policies, get_only_group(step.groups)))
        return {name: self._select_group_actions(name, step.groups[name]) for name in self.policies}

    def _select_group_actions(self, group: str, step: GroupStep) -> np.ndarray:
        policy = self.policies[group]
        world_count, agent_count = step.alive.shape
        memory = self._memories.get(group)
        if memory is None or memory.shape[:2] != step.alive.shape:
            memory = policy.create_initial_memory(world_count, agent_count)
        state = step.state
        if state is None and (state_spec := policy.spec.state):  # a custom critic may require one
            state = np.zeros((world_count, *state_spec.shape), state_spec.dtype)
        noise_size = policy.spec.action_size + policy.network.noise_size
        noise = self._rng.uniform(NOISE_MARGIN, 1 - NOISE_MARGIN, (*step.alive.shape, noise_size))
        action_noise, network_noise = policy.split_noise(noise.astype(np.float32))
        policy_input = PolicyInput.from_step(step)._replace(
            state=state, agent_indices=np.arange(agent_count), noise=network_noise
        )
        output = policy.act(
            policy_input,
            step.action_mask,
            memory,
            noise=None if self.greedy else action_noise,
            compute_values=False,
        )
        self._memories[group] = output.memory
        return policy.to_env_actions(output.actions)

    def _get_adapter(self) -> BatchEnvAdapter:
        """Return a one-world environment that converts between spaces. It is never stepped."""
        if self._adapter is None:
            options = dict(self._env_settings)
            env_id = options.pop("id")
            options.pop("worlds", None)
            env = make(env_id, **options)
            if not isinstance(env, BatchEnvAdapter):
                env.close()
                raise TypeError(f"a policy for {env_id} takes the steps of warband.envs.make")
            self._adapter = env
        return self._adapter
