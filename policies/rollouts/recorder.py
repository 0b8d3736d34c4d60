"""The controller of a trainable policy, which records its steps in a rollout."""

import numpy as np

from warband.common.errors import ConfigError
from warband.envs.base import Arrays, GroupStep, get_obs_parts
from warband.policies.policy import Policy, PolicyInput
from warband.policies.rollouts.buffer import Rollout
from warband.policies.rollouts.controllers import AgentAssignment, PolicyController
from warband.policies.rollouts.frame_stack import write_observation


class RolloutRecorder(PolicyController):
    """Samples actions from a policy, and writes each step into a rollout.

    Args:
        assignment: The agents that `policy` controls.
        policy: A trainable policy.
        rollout_length: The number of steps in a rollout.
        bptt_steps: The interval at which a recurrent network's memory is stored.
    """

    def __init__(
        self, assignment: AgentAssignment, policy: Policy, rollout_length: int, bptt_steps: int
    ):
        super().__init__(assignment, policy)
        self.rollout_length = rollout_length
        self.bptt_steps = bptt_steps
        self.reads_state = policy.network.uses_state
        self.ongoing = np.zeros(assignment.agents.shape, bool)

    def start_rollout(self) -> None:
        """Allocate the next rollout."""
        self.rollout = Rollout.allocate(
            self.policy, self.assignment.agents, self.rollout_length, self.bptt_steps
        )
        self.step_index = 0

    def act(self, noise: np.ndarray | None) -> np.ndarray:
        rollout, step, t = self.rollout, self.step, self.step_index
        policy_input, action_noise = self.split_noise(noise)
        obs = self.policy.get_extended_obs(policy_input, self.memory)
        policy_input = policy_input._replace(obs=obs)
        for name, spec in self.policy.spec.obs_parts.items():
            write_observation(spec, rollout.obs[name], t, obs[name])
        if rollout.noise is not None:
            rollout.noise[t] = policy_input.noise
        if rollout.state is not None:
            rollout.state[t] = step.state
        sequence_index, offset = divmod(t, rollout.sequence_length)
        if offset == 0:
            rollout.memory[sequence_index] = self.policy.get_network_memory(self.memory)
        self.ongoing |= step.alive
        rollout.alive[t] = step.alive
        rollout.first[t] = step.first
        rollout.ongoing[t] = self.ongoing
        rollout.action_mask[t] = step.action_mask

        output = self.policy.act(policy_input, step.action_mask, self.memory, action_noise)
        rollout.actions[t] = output.actions
        rollout.log_prob[t] = output.log_prob
        rollout.value[t] = output.value
        self.memory = output.memory
        return self.policy.to_env_actions(output.actions)

    def observe(self, step: GroupStep) -> None:
        super().observe(step)
        rollout, step, t = self.rollout, self.step, self.step_index
        rollout.reward[t] = step.reward
        rollout.terminated[t] = step.terminated
        rollout.truncated[t] = step.truncated
        self.ongoing &= ~(step.terminated | step.truncated)
        if step.truncated.any():
            worlds = np.flatnonzero(step.truncated.any(axis=1))
            final_input = self._build_final_input(worlds, rollout.alive[t])
            # `self.memory` still belongs to the truncated episode: the next `act` resets it.
            values = self.policy.estimate_values(final_input, self.memory[worlds])
            rollout.final_value[t, worlds] = values
        if (fields := self.policy.method.record(step)) or rollout.fields:
            self._write_fields(fields)
        self.step_index += 1

    def finish_rollout(self) -> Rollout:
        """Add the bootstrap value, and return the rollout."""
        rollout = self.rollout
        rollout.value[-1] = self.policy.estimate_values(self.policy_input, self.memory)
        del self.rollout  # it may take gigabytes
        return rollout

    def _write_fields(self, fields: Arrays) -> None:
        actual = {name: np.shape(values) for name, values in fields.items()}
        expected = {name: buffer.shape[1:] for name, buffer in self.rollout.fields.items()}
        if actual != expected:
            raise ConfigError(
                f"the method's record hook returned arrays of shapes {actual};"
                f" its `fields` attribute requires {expected}."
            )
        for name, values in fields.items():
            self.rollout.fields[name][self.step_index] = values

    def _build_final_input(self, worlds: np.ndarray, was_alive: np.ndarray) -> PolicyInput:
        """Return the final observations of the truncated `worlds`."""
        step = self.step
        if step.final_obs is None or (self.rollout.state is not None and step.final_state is None):
            raise ValueError(
                "the environment truncated an episode without final_obs or final_state"
            )
        alive = (was_alive if step.final_alive is None else step.final_alive)[worlds]
        return PolicyInput(
            obs={name: part[worlds] for name, part in get_obs_parts(step.final_obs).items()},
            state=None if step.final_state is None else step.final_state[worlds],
            alive=alive,
            first=np.zeros_like(alive),
            agent_indices=self.assignment.agents[worlds],
        )
