"""A run's learners, and the driver's copy of their state, from which they are rebuilt."""

from collections import defaultdict
from time import monotonic
from typing import Any

import ray
from ray.exceptions import GetTimeoutError, RayError
from ray.rllib.core.learner.learner_group import LearnerGroup
from ray.rllib.core.learner.training_data import TrainingData
from ray.rllib.utils.actor_manager import FaultTolerantActorManager
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from warband.common.errors import TrainingError
from warband.distributed.actors import (
    MAX_CONSECUTIVE_FAILURES,
    AdaptiveTimeout,
    call_actor,
    is_actor_failure,
    logger,
    raise_if_out_of_memory,
    raise_if_shutting_down,
    terminate_actors,
    wait_for_calls,
)
from warband.distributed.cluster.placement import Placement
from warband.distributed.config import WarbandConfig
from warband.policies.checkpoints.format import Weights

HEALTH_CHECK_TIMEOUT_SECONDS = 60  # longer than Ray takes to declare a node dead


class WarbandLearnerGroup(LearnerGroup):
    """A `LearnerGroup` of plain actors, which are all rebuilt if one dies or times out.

    RLlib's own group starts a torch process group that listens on every address, and cannot
    recover from the loss of a member.

    Attributes:
        state: The weights and optimizer state after the last completed update.
        device: A description of the first learner's device.
        restart_count: The number of times that the learners were rebuilt.
    """

    _workers: list[Any]
    state: dict[str, Weights]
    device: str
    restart_count: int

    def __init__(self, config: WarbandConfig, module_spec: Any, placement: Placement):
        self._worker_manager: Any = None
        self._placement = placement
        self._reset_run_state(config, module_spec)
        if placement.learners:
            self._learner = None
            self._is_shut_down = False
            self._workers = []
        else:
            super().__init__(config=config, module_spec=module_spec)
        self._fetch_initial_state()

    def rebuild(self, config: WarbandConfig, module_spec: Any) -> None:
        """Start a new run. A single learner is reused, and several get new actors."""
        self._reset_run_state(config, module_spec)
        if self._learner is None and len(self._workers) > 1:
            self._terminate_workers()
        else:
            self._call_with_recovery("reinitialize", config=config, module_spec=module_spec)
            self._call_with_recovery("build")
        self._fetch_initial_state()

    def load_learner_state(self, state: dict[str, Weights]) -> None:
        """Send `state`, which may be partial, to every learner, and refresh `self.state`."""
        self._call_with_recovery("set_state", state=state)
        self.state = self._call_with_recovery("get_state")[0]

    def update(  # type: ignore[override]
        self, *, batch_refs: list[Any], timesteps: dict[str, Any]
    ) -> list[dict[str, Any]]:
        """Run one update, and return each learner's report.

        Args:
            batch_refs: One sample or object reference per shard. Each learner gets a contiguous
                slice.
            timesteps: Passed to each learner's `update`.
        """
        learner_count = max(self._placement.learners, 1)
        arguments_by_rank = []
        for rank in range(learner_count):
            start = len(batch_refs) * rank // learner_count
            stop = len(batch_refs) * (rank + 1) // learner_count
            training_data = TrainingData(batch_refs=batch_refs[start:stop])
            arguments_by_rank.append({"training_data": training_data})
        reports = self._call_with_recovery("update", arguments_by_rank, timesteps=timesteps)
        self.state = reports[0].pop("state")
        return reports

    def shutdown(self) -> None:
        """Kill the actors."""
        terminate_actors(self._worker_manager)
        self._is_shut_down = True

    def _reset_run_state(self, config: WarbandConfig, module_spec: Any) -> None:
        self.config = config
        self._module_spec = module_spec
        self.restart_count = 0
        self.state = {}
        # Each method has its own timeout, because starting a process takes longer than an update.
        self._timeouts: dict[str, AdaptiveTimeout] = defaultdict(lambda: AdaptiveTimeout(None))
        self._timeouts["update"] = AdaptiveTimeout(config.settings.learners.deadline_seconds)

    def _fetch_initial_state(self) -> None:
        self.device = self._call_with_recovery("describe_device")[0]
        self.load_learner_state({})

    def _call_with_recovery(
        self, method: str, arguments_by_rank: list[Any] | None = None, **arguments: Any
    ) -> list[Any]:
        """Call `method` on every learner, and return the results in rank order.

        If a learner dies or times out, all are rebuilt and called again, so no update is lost.
        """
        failure_count = 0
        while True:
            try:
                if self._learner is not None:
                    rank_arguments = arguments_by_rank[0] if arguments_by_rank else {}
                    return [getattr(self._learner, method)(**rank_arguments, **arguments)]
                if not self._workers:
                    self._start_workers()
                return self._call_workers(method, arguments_by_rank, **arguments)
            except Exception as error:
                raise_if_out_of_memory(error, "the learner")
                if not (isinstance(error, RayError) and self._is_learner_failure(error)):
                    raise
                failure_count += 1
                self._prepare_restart(error, failure_count)

    def _prepare_restart(self, error: RayError, failure_count: int) -> None:
        """Kill the remaining actors, or raise TrainingError after too many failures."""
        raise_if_shutting_down()
        self._terminate_workers()
        self.restart_count += 1
        timed_out = isinstance(error, GetTimeoutError)
        failure = f"a learner {error}" if timed_out else "a learner died"
        if failure_count == MAX_CONSECUTIVE_FAILURES:
            details = "" if timed_out else f" Ray reported: {error}"
            raise TrainingError(f"{failure}, {failure_count} times in a row.{details}") from error
        logger.warning(f"{failure}, and is being rebuilt from the last update.")
        self._timeouts.pop("build", None)  # a new actor may have to wait for a node

    def _call_workers(
        self, method: str, arguments_by_rank: list[Any] | None = None, **arguments: Any
    ) -> list[Any]:
        arguments_by_rank = arguments_by_rank or [{}] * len(self._workers)
        refs = [
            call_actor(actor, method, rank_arguments | arguments)
            for actor, rank_arguments in zip(self._workers, arguments_by_rank, strict=True)
        ]
        return self._await_results(method, refs)

    def _await_results(self, method: str, refs: list[Any]) -> list[Any]:
        """Return the values of `refs`. Raise the first error, or GetTimeoutError on timeout."""
        timeout = self._timeouts[method]
        start_time = monotonic()
        results: dict[Any, Any] = {}
        while pending_refs := [ref for ref in refs if ref not in results]:
            if not (ready_refs := wait_for_calls(pending_refs, timeout.seconds)):
                raise GetTimeoutError(
                    f"did not finish `{method}` in {timeout.seconds:g} s"
                    " (learners.deadline_seconds)"
                )
            results[ready_refs[0]] = ray.get(ready_refs[0])
        timeout.record_duration(monotonic() - start_time)
        return [results[ref] for ref in refs]

    def _is_learner_failure(self, error: RayError) -> bool:
        """Return whether `error` results from a learner that died or timed out."""
        if is_actor_failure(error) or isinstance(error, GetTimeoutError):
            return True
        if not isinstance(error, ConnectionError):
            return False
        # A surviving learner may report its broken connection before Ray reports the death.
        try:
            ping_refs = [call_actor(actor, "ping", {}) for actor in self._workers]
            ray.get(ping_refs, timeout=HEALTH_CHECK_TIMEOUT_SECONDS)
        except RayError:
            return True
        return False

    def _start_workers(self) -> None:
        config: Any = self.config
        learner_count = self._placement.learners
        actor_class = ray.remote(config.learner_class)
        self._workers = [
            actor_class.options(**self._get_actor_options(rank)).remote(
                config=config, module_spec=self._module_spec, rank=rank
            )
            for rank in range(learner_count)
        ]
        self._worker_manager = FaultTolerantActorManager(self._workers)
        self._call_workers("build")
        if learner_count > 1:
            address_ref = call_actor(self._workers[0], "create_store", {})
            ((host, port),) = self._await_results("create_store", [address_ref])
            self._call_workers(
                "init_process_group", host=host, port=port, learner_count=learner_count
            )
        self._call_workers("set_state", state=self.state)

    def _terminate_workers(self) -> None:
        terminate_actors(self._worker_manager)
        self._workers = []

    def _get_actor_options(self, rank: int) -> dict[str, Any]:
        placement = self._placement
        options: dict[str, Any] = {"num_gpus": placement.gpu}
        if placement_group := ray.util.get_current_placement_group():
            bundle_index = placement_group.bundle_count - placement.learners + rank
            return options | {
                "num_cpus": placement.get_bundles()[-1]["CPU"],
                "placement_group_bundle_index": bundle_index,
            }
        # A learner reserves no CPU, so shards can never block it from its GPU or from restarting.
        # Rank 0 runs on the driver's node, which is the least likely to be preempted.
        # Ray ignores a soft affinity for an actor that reserves nothing.
        driver_node_id = ray.get_runtime_context().get_node_id()
        affinity = NodeAffinitySchedulingStrategy(driver_node_id, soft=bool(placement.gpu))
        return options | {"num_cpus": 0, "scheduling_strategy": "SPREAD" if rank else affinity}
