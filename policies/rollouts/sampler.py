"""The default `Sampler`, which collects fixed-length on-policy rollouts."""

from collections.abc import Mapping
from time import perf_counter

import torch

from warband.common.nested_arrays import flatten_arrays, unflatten_arrays
from warband.envs.base import Arrays, BatchEnv
from warband.policies.algorithms.base import RunSettings, Sampler
from warband.policies.checkpoints.format import Weights
from warband.policies.policy import Policy
from warband.policies.population.assignment import Population
from warband.policies.population.opponent_pool import OpponentPoolController
from warband.policies.results import Results
from warband.policies.rollouts.buffer import Sample
from warband.policies.rollouts.controllers import AgentAssignment, PolicyController
from warband.policies.rollouts.recorder import RolloutRecorder
from warband.policies.rollouts.stepper import EnvStepper
from warband.policies.threads import use_torch_threads


class RolloutSampler(Sampler):
    """Steps the worlds `rollout_length` times, and records the trainable policies' steps."""

    def __init__(
        self,
        env: BatchEnv,
        world_indices: range,
        population: Population,
        policies: Mapping[str, Policy],
        settings: RunSettings,
    ):
        super().__init__(env, world_indices, population, policies, settings)
        controllers = population.create_training_controllers(world_indices, self.create_recorder)
        self.stepper = EnvStepper(env, controllers, world_indices, settings.seed)
        items = controllers.items()
        self._policy_controllers = {n: c for n, c in items if isinstance(c, PolicyController)}
        self._recorders = {n: c for n, c in items if isinstance(c, RolloutRecorder)}
        self._pool_controllers = {n: c for n, c in items if isinstance(c, OpponentPoolController)}

    def create_recorder(self, name: str, assignment: AgentAssignment) -> RolloutRecorder:
        """Return the controller of the policy `name`. Override it to change action selection."""
        settings = self.settings
        return RolloutRecorder(
            assignment, self.policies[name], settings.rollout_length, settings.bptt_steps
        )

    @use_torch_threads(1)
    def collect(self, weights: Weights, rollout_index: int) -> Sample:
        for name, policy in self.policies.items():
            policy.set_weights(weights[name])
        for name, controller in self._pool_controllers.items():
            controller.load_pool(weights[name])

        stepper, step_count = self.stepper, self.settings.rollout_length
        start_time = perf_counter()
        stepper.env_seconds = 0.0
        noise = stepper.draw_noise(rollout_index, step_count)
        for recorder in self._recorders.values():
            self.env.set_statistics(recorder.policy.env_statistics, frozen=False)
            recorder.start_rollout()
        results = Results.join([stepper.advance(noise, t) for t in range(step_count)])
        rollouts = {name: recorder.finish_rollout() for name, recorder in self._recorders.items()}
        inference_seconds = perf_counter() - start_time - stepper.env_seconds

        for recorder in self._recorders.values():
            group = recorder.assignment.group
            results.episodes[group] = recorder.assignment.select_episodes(results.episodes[group])
        return Sample(
            rollouts=rollouts,
            world_indices=self.world_indices,
            results=stepper.split_by_player(results),
            seconds={"environment": stepper.env_seconds, "inference": inference_seconds},
            outcomes={name: c.pop_outcomes() for name, c in self._pool_controllers.items()},
            env_statistics=self.env.get_statistics(),
        )

    def state_dict(self) -> Arrays:
        if not (env_state := self.env.get_state()):
            return {}
        totals = {name: tracker.totals for name, tracker in self.stepper.episode_trackers.items()}
        state = {
            "env": env_state,
            "memory": {n: c.memory.numpy().copy() for n, c in self._policy_controllers.items()},
            "ongoing": {n: c.ongoing.copy() for n, c in self._recorders.items()},
            "versions": {n: c.versions.copy() for n, c in self._pool_controllers.items()},
            "lives": {key: values.copy() for key, values in flatten_arrays(totals).items()},
        }
        return flatten_arrays(state)

    def load_state_dict(self, state: Arrays) -> None:
        sections = unflatten_arrays(state)
        self.stepper.start(self.env.set_state(sections["env"]))
        for name, controller in self._policy_controllers.items():
            controller.memory = torch.tensor(sections["memory"][name])
        for name, recorder in self._recorders.items():
            recorder.ongoing = sections["ongoing"][name].copy()
        for name, pool_controller in self._pool_controllers.items():
            pool_controller.versions = sections["versions"][name].copy()
        for name, totals in unflatten_arrays(sections.get("lives", {})).items():
            self.stepper.episode_trackers[name].totals = {k: v.copy() for k, v in totals.items()}
