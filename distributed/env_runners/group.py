"""Schedules rollouts and evaluation episodes on a run's shards."""

from collections.abc import Callable
from math import ceil
from typing import Any

import ray
from ray.rllib.env.env_runner_group import EnvRunnerGroup

from warband.distributed.actors import terminate_actors
from warband.distributed.cluster.placement import Placement
from warband.distributed.config import WarbandConfig
from warband.distributed.env_runners.supervisor import RunnerStatus, ShardSupervisor
from warband.envs.base import Arrays, concatenate_tables
from warband.policies.checkpoints.format import Weights
from warband.policies.evaluation import EvaluationProgress
from warband.policies.results import Results


class ShardGroup(EnvRunnerGroup):
    """A run's shards. A `ShardSupervisor` replaces the actors that fail.

    With `shards.count=0`, one shard runs in this process and its exceptions reach the caller.

    Attributes:
        lag: The age in updates of the oldest weights in the last collected samples.
        dropped_rollout_count: The number of rollouts dropped for exceeding `shards.max_lag`.
    """

    def __init__(self, config: WarbandConfig, placement: Placement):
        config = config.copy(copy_frozen=False)
        config.num_cpus_per_env_runner = placement.cpu_share
        # Tune drops the first bundle of a trial's placement group if that bundle is empty.
        bundle_offset = 0 if placement.driver_is_worker else -1
        super().__init__(config=config, local_env_runner=False, pg_offset=bundle_offset)
        self._local_shard: Any = self.local_env_runner
        self._reset_run_state(config)

    def _reset_run_state(self, config: WarbandConfig) -> None:
        shard_settings = config.settings.shards
        self._max_lag = shard_settings.max_lag
        self._supervisor = ShardSupervisor(
            self._worker_manager.actors().values(),
            self._create_replacement_actor,
            shard_settings.deadline_seconds,
        )
        self.lag = 0
        self.dropped_rollout_count = 0

    @property
    def restart_count(self) -> int:
        """The number of replaced actors and restarted environments."""
        return self._supervisor.restart_count

    @property
    def has_pending_samples(self) -> bool:
        """Whether any sample has been requested and not yet collected."""
        return bool(self._supervisor.get_handles(RunnerStatus.SAMPLING, RunnerStatus.DONE))

    def build(self) -> None:
        """Create the shards' training environments, without waiting for actors."""
        if self._local_shard:
            self._local_shard.build()
        self._supervisor.start_building()

    def rebuild(self, config: WarbandConfig) -> None:
        """Like `build`, but for a new run with `config` on the same actors."""
        config = config.copy(copy_frozen=False)
        config.num_cpus_per_env_runner = self._remote_config.num_cpus_per_env_runner
        self._reset_run_state(config)
        self._remote_config_obj_ref = ray.put(config)
        if self._local_shard:
            self._local_shard.build(config=config)
        self._supervisor.start_building(config=self._remote_config_obj_ref)

    def wait_until_built(self) -> None:
        """Wait until every actor has finished `build` or `rebuild`."""
        supervisor = self._supervisor
        supervisor.wait_until(lambda: not supervisor.get_handles(RunnerStatus.STARTING))

    def start_sampling(self, weights: Weights, rollout_index: int, version: int) -> None:
        """Request a rollout from each idle actor, without waiting.

        Args:
            weights: The policies' weights, and any opponent pools.
            rollout_index: The index of the update that the rollout is meant for.
            version: The number of updates that `weights` have had.
        """
        supervisor = self._supervisor
        if supervisor.get_handles(RunnerStatus.STARTING):
            supervisor.poll()
        supervisor.rollout_index = rollout_index
        idle_handles = supervisor.get_handles(RunnerStatus.IDLE)
        arguments = {
            "weights": _put_if_shared(weights, len(idle_handles)),
            "rollout_index": rollout_index,
        }
        for handle in idle_handles:
            supervisor.start_sampling(handle, arguments, version)

    def collect_samples(self, weights: Weights, rollout_index: int, version: int) -> list[Any]:
        """Return the samples for one update, as object references if the shards are actors.

        If no sample is pending, first call `start_sampling` with the same arguments. Shards that
        are being replaced are not waited for, unless all of them are.
        """
        self.lag = rollout_index - version
        if self._local_shard:
            return [self._local_shard.sample(weights=weights, rollout_index=rollout_index)]
        supervisor = self._supervisor
        while True:
            if not self.has_pending_samples:
                supervisor.wait_until(lambda: bool(supervisor.get_handles(RunnerStatus.IDLE)))
                self.start_sampling(weights, rollout_index, version)
            supervisor.wait_until(self._has_enough_samples)
            finished = supervisor.get_handles(RunnerStatus.DONE)
            accepted = [
                handle
                for handle in finished
                if self._max_lag is None or rollout_index - handle.weights_version <= self._max_lag
            ]
            sample_refs = [handle.sample_ref for handle in accepted]
            self.dropped_rollout_count += len(finished) - len(accepted)
            for handle in finished:
                handle.discard_sample()
            if accepted:
                self.lag = rollout_index - min(handle.weights_version for handle in accepted)
                return sample_refs
            self.start_sampling(weights, rollout_index, version)

    def discard_pending_samples(self) -> None:
        """Discard the samples that have been requested and not yet collected."""
        for handle in self._supervisor.get_handles(RunnerStatus.SAMPLING, RunnerStatus.DONE):
            handle.discard_sample()

    def play_episodes(self, method: str, episode_count: int, **arguments: Any) -> Results:
        """Partition `episode_count` episodes among the available shards, and join the results.

        Args:
            method: The shard method to call. It receives its range of indices as `episodes`.
            episode_count: The total number of episodes.
            arguments: Further keyword arguments of `method`.
        """

        def get_arguments(index: int, shard_count: int) -> dict[str, Any]:
            start = episode_count * index // shard_count
            stop = episode_count * (index + 1) // shard_count
            return arguments | {"episodes": range(start, stop)}

        return Results.join(self._call_shards(method, get_arguments))

    def get_env_state(self, rollout_index: int) -> Arrays:
        """Return all worlds' state at the start of a rollout, or `{}` if a shard is restarting."""
        supervisor = self._supervisor
        supervisor.wait_until(lambda: not supervisor.get_handles(RunnerStatus.SAMPLING))
        if supervisor.get_handles(RunnerStatus.STARTING):
            return {}
        states = self._call_shards("get_env_state", lambda *_: {"rollout_index": rollout_index})
        return concatenate_tables(states) if len(states) >= len(supervisor.handles) else {}

    def set_env_state(self, env_state: Arrays) -> None:
        """Restore all worlds from a result of `get_env_state`."""
        state = _put_if_shared(env_state, len(self._supervisor.handles))
        self._call_shards("set_env_state", lambda *_: {"state": state})

    def stop(self) -> None:
        """Kill the actors."""
        terminate_actors(self._worker_manager)

    def _has_enough_samples(self) -> bool:
        """Return whether all pending samples are ready or, with `shards.max_lag`, half of them."""
        ready_count = len(self._supervisor.get_handles(RunnerStatus.DONE))
        pending_count = ready_count + len(self._supervisor.get_handles(RunnerStatus.SAMPLING))
        return ready_count >= (pending_count if self._max_lag is None else ceil(pending_count / 2))

    def _call_shards(
        self, method: str, get_arguments: Callable[[int, int], dict[str, Any]]
    ) -> list[Any]:
        if not self._local_shard:
            return self._supervisor.call_available(method, get_arguments)
        result = getattr(self._local_shard, method)(**get_arguments(0, 1))
        while isinstance(result, EvaluationProgress):
            result = self._local_shard.continue_evaluation()
        return [result]

    def _create_replacement_actor(self, shard_index: int) -> Any:
        worker_index = shard_index + 1  # RLlib numbers remote env runners from 1
        actor = self._make_worker(
            env_creator=self._env_creator,  # type: ignore[arg-type]
            validate_env=None,
            worker_index=worker_index,
            num_workers=len(self._supervisor.handles),
            recreated_worker=True,
            config=self._remote_config_obj_ref,  # type: ignore[arg-type]
        )
        self._worker_manager.actors()[worker_index] = actor
        return actor


def _put_if_shared(value: Any, reader_count: int) -> Any:
    """Put `value` in the object store if several actors read it, so that it is copied once."""
    return ray.put(value) if reader_count > 1 else value
