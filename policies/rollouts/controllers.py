"""Controllers, which select the actions of some of a group's agents with a policy or a script."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from warband.envs.base import Arrays, GroupStep, get_obs_parts
from warband.envs.scripts import ScriptInput
from warband.envs.specs import GroupSpec
from warband.policies.policy import Policy, PolicyInput
from warband.policies.results import select_rows

PER_AGENT_FIELDS = (
    *("obs", "action_mask", "alive", "first", "reward", "terminated", "truncated"),
    *("final_obs", "final_alive", "info"),
)


class AgentAssignment(NamedTuple):
    """The agents of a group that one controller acts for."""

    group: str
    spec: GroupSpec
    agents: np.ndarray  # [worlds, assigned agents]: their indices in the group
    world_mask: np.ndarray | None = (
        None  # bool [worlds], if another controller has the other worlds
    )

    @classmethod
    def for_all_agents(cls, group: str, spec: GroupSpec, world_count: int) -> Self:
        """Return the assignment of a whole group in every world."""
        return cls(group, spec, np.tile(np.arange(spec.agents), (world_count, 1)))

    @property
    def has_all_agents(self) -> bool:
        return bool(self.agents.shape[1] == self.spec.agents)

    @property
    def index_arrays(self) -> tuple[np.ndarray, np.ndarray]:
        """The index that selects the assigned agents from a `[worlds, agents, ...]` array."""
        return np.arange(len(self.agents))[:, None], self.agents

    def select_episodes(self, episodes: Arrays) -> Arrays:
        """Return the rows of the table `episodes` whose worlds are in `world_mask`."""
        if self.world_mask is None or not episodes:
            return episodes
        return select_rows(episodes, self.world_mask[episodes["world"]])

    def select_step(self, step: GroupStep) -> GroupStep:
        """Return the assigned agents' part of `step`. Outside `world_mask`, none is alive."""
        if self.world_mask is not None:
            step = replace(step, alive=step.alive & self.world_mask[:, None])
        if self.has_all_agents:
            return step
        index = self.index_arrays

        def select_agents(array: Any) -> Any:
            if isinstance(array, dict):
                return {name: part[index] for name, part in array.items()}
            return None if array is None else array[index]

        return replace(step, **{f: select_agents(getattr(step, f)) for f in PER_AGENT_FIELDS})


class AgentController(ABC):
    """Acts for the agents of `assignment`. Its arrays are `[worlds, assigned agents, ...]`.

    Attributes:
        step: The assigned agents' part of the latest step.
        needs_noise: Whether `act` needs random numbers.
        reads_state: Whether the environment must compute the global state.
        extra_noise_size: The random numbers needed for each agent, beyond those for its action.
        briefing: The environment's static metadata for scripts.
    """

    step: GroupStep
    needs_noise = True
    reads_state = False
    extra_noise_size = 0
    briefing: Any = None

    def __init__(self, assignment: AgentAssignment):
        self.assignment = assignment

    def start(self, step: GroupStep) -> None:
        """Receive the group's `step` after a reset or a restore."""
        self.step = self.assignment.select_step(step)

    def observe(self, step: GroupStep) -> None:
        """Receive the group's `step` that followed the last actions."""
        self.start(step)

    @abstractmethod
    def act(self, noise: np.ndarray | None) -> np.ndarray:
        """Return the actions for `self.step`. `noise` is uniform in (0, 1), if `needs_noise`."""


class PolicyController(AgentController):
    """Acts with `policy`, and keeps its recurrent memory. If not `greedy`, it samples actions."""

    def __init__(self, assignment: AgentAssignment, policy: Policy, greedy: bool = False):
        super().__init__(assignment)
        self.policy = policy
        self.greedy = greedy
        self.extra_noise_size = policy.network.noise_size
        self.needs_noise = bool(self.extra_noise_size or not greedy)
        self.reads_state = policy.network.actor_uses_state
        self.memory = policy.create_initial_memory(*assignment.agents.shape)

    @property
    def policy_input(self) -> PolicyInput:
        return PolicyInput.from_step(self.step)._replace(agent_indices=self.assignment.agents)

    def split_noise(self, noise: np.ndarray | None) -> tuple[PolicyInput, np.ndarray | None]:
        """Return the policy's input with the network's part of `noise`, and the actions' part."""
        if noise is None:
            return self.policy_input, None
        action_noise, network_noise = self.policy.split_noise(noise)
        policy_input = self.policy_input._replace(noise=network_noise)
        return policy_input, None if self.greedy else action_noise

    def act(self, noise: np.ndarray | None) -> np.ndarray:
        policy_input, action_noise = self.split_noise(noise)
        output = self.policy.act(
            policy_input, self.step.action_mask, self.memory, action_noise, compute_values=False
        )
        self.memory = output.memory
        return self.policy.to_env_actions(output.actions)


class ScriptedController(AgentController):
    """Acts with `script`, which maps a `ScriptInput` to `[rows, action_size]` actions."""

    def __init__(self, assignment: AgentAssignment, script: Callable[[ScriptInput], np.ndarray]):
        super().__init__(assignment)
        self.script = script

    def act(self, noise: np.ndarray | None) -> np.ndarray:
        assert noise is not None
        step, spec, alive = self.step, self.assignment.spec, self.step.alive
        actions = np.zeros(noise.shape, spec.action_dtype)
        if row_count := np.count_nonzero(alive):
            obs = {name: part[alive] for name, part in get_obs_parts(step.obs).items()}
            script_input = ScriptInput(
                spec, obs, step.action_mask[alive], noise[alive], self.briefing
            )
            selected = np.asarray(self.script(script_input))
            if selected.shape != (row_count, spec.action_size):
                raise ValueError(
                    f"a scripted player returned actions of shape {selected.shape};"
                    f" expected {(row_count, spec.action_size)}."
                )
            actions[alive] = selected
        return actions
