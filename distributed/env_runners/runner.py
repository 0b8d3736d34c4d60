"""A shard: an RLlib `EnvRunner` that hosts the algorithm's sampler for a range of worlds."""

import gc
from typing import Any

from ray.rllib.env.env_runner import EnvRunner

from warband.distributed.module import build_module_spec, get_agent_spaces, get_policies
from warband.distributed.worker import WorkerMixin
from warband.envs.base import Arrays
from warband.policies.algorithms.factory import build_sampler, create_training_env
from warband.policies.checkpoints.format import Weights
from warband.policies.evaluation import EvaluationProgress, advance_evaluation, start_evaluation
from warband.policies.population.assignment import Population
from warband.policies.process_setup import set_deterministic
from warband.policies.results import Results
from warband.policies.rollouts.buffer import Sample
from warband.policies.threads import use_torch_threads
from warband.tune_configs import Settings

PROGRESS_INTERVAL_SECONDS = 1  # between the progress reports of an evaluation


class ShardEnvRunner(WorkerMixin, EnvRunner):
    """Adapts a `Sampler` to RLlib, and plays evaluation episodes.

    Args:
        config: A `WarbandConfig`.
    """

    env: Any

    def __init__(self, *, config: Any, **kwargs: Any):
        super().__init__(config=config, **kwargs)
        self.settings: Settings = config.settings
        set_deterministic(self.settings.deterministic)
        # RLlib numbers remote runners from 1, and gives the one in the driver index 0.
        self.index = max(self.worker_index - 1, 0)
        shard_count = max(self.num_workers, 1)
        world_count = self.settings.env.worlds
        self.world_indices = range(
            world_count * self.index // shard_count, world_count * (self.index + 1) // shard_count
        )
        self._frozen = config.frozen
        # The sampler's state before the latest rollout, by that rollout's index.
        self._state_before_rollout: dict[int, Arrays] = {}

    def __repr__(self) -> str:
        return f"shard {self.index} of {self.settings.env.id}"

    def build(self, restart_key: tuple[int, ...] = (), config: Any = None) -> None:
        """Create the training worlds. A shard that only plays ratings needs none.

        Args:
            restart_key: After a failure, counters that reseed the worlds.
            config: The config of a new run, if this actor is being reused.
        """
        if self.env:
            self.env.close()
        if config:
            self.reinitialize(
                config=config, worker_index=self.worker_index, num_workers=self.num_workers
            )
        is_actor = self.worker_index > 0
        if is_actor:
            gc.unfreeze()
        settings = self.settings
        self._state_before_rollout = {}
        self.env = create_training_env(settings, self.world_indices, restart_key)
        self.population = Population(
            settings.build_population_spec(), self.env.groups, self._frozen
        )
        self.module = build_module_spec(settings, self.population).build()
        self.policies = get_policies(self.module)
        self.sampler = build_sampler(
            self.env, self.world_indices, self.population, self.policies, settings
        )
        if is_actor:  # these objects live as long as the actor, so garbage collection can skip them
            gc.freeze()

    def sample(self, *, weights: Weights, rollout_index: int) -> Sample:  # type: ignore[override]
        """Collect a rollout. The `weights` come with every call, so they are never stale."""
        self._state_before_rollout = {rollout_index: self.sampler.state_dict()}
        return self.sampler.collect(weights, rollout_index)

    def sample_with_duration(self, *, weights: Weights, rollout_index: int) -> tuple[Sample, float]:
        """Return `sample`'s result and its duration in seconds. The driver reads only that."""
        sample = self.sample(weights=weights, rollout_index=rollout_index)
        return sample, sum(sample.seconds.values())

    def evaluate(
        self, *, weights: Weights, seed: int, episodes: range
    ) -> Results | EvaluationProgress:
        """Start evaluating `weights` in new worlds. The result is `continue_evaluation`'s."""
        for name, policy in self.policies.items():
            policy.set_weights(weights[name])
        population = self.population.for_evaluation()
        self._evaluation = start_evaluation(population, self.policies, episodes, seed)
        return self.continue_evaluation()

    def start_rating(
        self, *, population: Population, episodes: range, seed: int
    ) -> Results | EvaluationProgress:
        """Start the `episodes` of a rating. The result is `continue_evaluation`'s."""
        self._evaluation = start_evaluation(population, {}, episodes, seed, rotate=True)
        return self.continue_evaluation()

    @use_torch_threads(1)
    def continue_evaluation(self) -> Results | EvaluationProgress:
        """Return the results, or the progress after `PROGRESS_INTERVAL_SECONDS` without them."""
        return advance_evaluation(self._evaluation, PROGRESS_INTERVAL_SECONDS)

    def get_env_state(self, *, rollout_index: int) -> Arrays:
        """Return the sampler's state at the start of the latest rollout or of the next one."""
        if rollout_index in self._state_before_rollout:
            return self._state_before_rollout[rollout_index]
        return self.sampler.state_dict()

    def set_env_state(self, *, state: Arrays) -> None:
        """Restore this shard's rows of `state`, which covers all the run's worlds."""
        rows = slice(self.world_indices.start, self.world_indices.stop)
        self.sampler.load_state_dict({name: array[rows] for name, array in state.items()})
        self._state_before_rollout = {}

    def get_spaces(self) -> dict[str, Any]:
        """Return one agent's observation and action spaces, by group."""
        return {name: get_agent_spaces(spec) for name, spec in self.env.groups.items()}

    def assert_healthy(self) -> None:
        """Answer RLlib's health check."""
        assert self.env is None or self.env.worlds == len(self.world_indices)
