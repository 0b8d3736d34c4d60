"""Supervises shard actors: tracks their calls, and replaces those that die or time out."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from enum import Enum, auto
from time import monotonic
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError

from warband.common.errors import ConfigError, TrainingError
from warband.distributed.actors import (
    MAX_CONSECUTIVE_FAILURES,
    AdaptiveTimeout,
    call_actor,
    is_actor_failure,
    logger,
    raise_if_out_of_memory,
    raise_if_shutting_down,
    wait_for_calls,
)
from warband.distributed.env_runners.runner import PROGRESS_INTERVAL_SECONDS
from warband.policies.evaluation import EvaluationProgress

# A run fails when one shard raises `MAX_ERRORS` exceptions within `ERROR_WINDOW_UPDATES` updates.
MAX_ERRORS = 3
ERROR_WINDOW_UPDATES = 100


class RunnerStatus(Enum):
    """What a shard actor is doing."""

    STARTING = auto()  # building its environment, or waiting for a node
    IDLE = auto()
    SAMPLING = auto()
    DONE = auto()  # its sample is ready and has not been collected


@dataclass(eq=False)
class RunnerHandle:
    """One shard's current actor and pending call. The handle outlives a replaced actor."""

    index: int
    actor: Any
    status: RunnerStatus = RunnerStatus.IDLE
    status_ref: Any = None  # a small result of the pending call, which the driver reads
    sample_ref: Any = None  # the sample, which only a learner reads
    weights_version: int = 0  # the update count of the weights that produce the sample
    sampling_start_time: float = 0.0
    consecutive_failures: int = 0
    error_rollout_indices: deque[int] = field(default_factory=lambda: deque(maxlen=MAX_ERRORS))

    def __str__(self) -> str:
        return f"shard {self.index}"

    def discard_sample(self) -> None:
        """Release the sample and mark the actor idle."""
        self.status = RunnerStatus.IDLE
        self.sample_ref = None


class ShardSupervisor:
    """Keeps a fixed number of shard actors running.

    Args:
        actors: The initial actors, in shard order.
        create_actor: Returns a replacement actor for a shard index.
        timeout_seconds: The timeout of each call; None selects an adaptive one.
    """

    def __init__(
        self,
        actors: Iterable[Any],
        create_actor: Callable[[int], Any],
        timeout_seconds: float | None,
    ):
        self.handles = [RunnerHandle(index, actor) for index, actor in enumerate(actors)]
        self.restart_count = 0
        self.rollout_index = 0  # the latest one requested; it seeds restarted environments
        self._create_actor = create_actor
        self._timeouts_by_method: dict[str, AdaptiveTimeout] = defaultdict(
            lambda: AdaptiveTimeout(timeout_seconds)
        )
        self._has_training_envs = False
        self._last_error_summary = ""

    def get_handles(self, *statuses: RunnerStatus) -> list[RunnerHandle]:
        """Return the handles that have one of `statuses`, in shard order."""
        return [handle for handle in self.handles if handle.status in statuses]

    def start_building(self, **arguments: Any) -> None:
        """Call `build(**arguments)` on every actor, without waiting."""
        self._has_training_envs = True
        for handle in self.handles:
            self._start_actor(handle, "build", arguments)

    def start_sampling(
        self, handle: RunnerHandle, arguments: dict[str, Any], weights_version: int
    ) -> None:
        """Request a sample from the idle actor of `handle`, without waiting."""
        handle.sample_ref, handle.status_ref = call_actor(
            handle.actor, "sample_with_duration", arguments, return_count=2
        )
        handle.status = RunnerStatus.SAMPLING
        handle.weights_version = weights_version
        handle.sampling_start_time = monotonic()

    def wait_until(self, condition: Callable[[], bool]) -> None:
        """Poll until `condition` holds, and at least once."""
        self.poll()
        while not condition():
            self.poll(block=True)

    def poll(self, block: bool = False) -> None:
        """Update the handles from completed calls, and recover from failures and timeouts.

        Args:
            block: Whether to wait up to one second for a call to complete.
        """
        busy_handles = self.get_handles(RunnerStatus.STARTING, RunnerStatus.SAMPLING)
        if pending := {handle.status_ref: handle for handle in busy_handles}:
            if block:
                ray.wait(list(pending), timeout=1)
            ready_refs, _ = ray.wait(list(pending), num_returns=len(pending), timeout=0)
            for ref in ready_refs:
                self._complete_call(pending[ref])
        timeout_seconds = self._timeouts_by_method["sample"].seconds
        for handle in self.get_handles(RunnerStatus.SAMPLING):
            if monotonic() - handle.sampling_start_time > timeout_seconds:
                self._replace_actor(handle, _describe_timeout("sample", timeout_seconds))

    def call_available(
        self, method: str, get_arguments: Callable[[int, int], dict[str, Any]]
    ) -> list[Any]:
        """Call `method` on every actor that has started, and return the results in shard order.

        Pending samples finish first. If an actor dies or times out, all the calls are repeated.

        Args:
            method: The actor method's name.
            get_arguments: Returns the keyword arguments, given an actor's index among the available
                actors and their count.
        """
        available = (RunnerStatus.IDLE, RunnerStatus.DONE)

        def can_call() -> bool:
            is_sampling = bool(self.get_handles(RunnerStatus.SAMPLING))
            return not is_sampling and bool(self.get_handles(*available))

        while True:
            self.wait_until(can_call)
            handles = self.get_handles(*available)
            pending = {
                call_actor(handle.actor, method, get_arguments(index, len(handles))): handle
                for index, handle in enumerate(handles)
            }
            results = self._gather_results(method, pending)
            if len(results) == len(handles):
                return [results[handle] for handle in handles]

    def _gather_results(
        self, method: str, pending: dict[Any, RunnerHandle]
    ) -> dict[RunnerHandle, Any]:
        """Return the results of the `pending` calls. Actors that die or time out are replaced.

        An evaluation returns its progress about once a second, and is then continued. The timeout
        therefore does not depend on the number or the length of its episodes.
        """
        timeout = self._timeouts_by_method[method]
        start_times = dict.fromkeys(pending.values(), monotonic())
        results = {}
        while pending:
            ready_refs = wait_for_calls(list(pending), timeout.seconds + PROGRESS_INTERVAL_SECONDS)
            if not ready_refs:
                for handle in pending.values():
                    self._replace_actor(handle, _describe_timeout(method, timeout.seconds))
                break
            handle = pending.pop(ready_refs[0])
            try:
                result = ray.get(ready_refs[0])
            except RayError as error:
                raise_if_out_of_memory(error, str(handle))
                if not is_actor_failure(error):
                    raise
                self._replace_actor(handle, "died", error)
                continue
            timeout.record_duration(monotonic() - start_times[handle])
            if isinstance(result, EvaluationProgress):
                pending[call_actor(handle.actor, "continue_evaluation", {})] = handle
                start_times[handle] = monotonic()
            else:
                results[handle] = result
        return results

    def _complete_call(self, handle: RunnerHandle) -> None:
        try:
            sampling_seconds = ray.get(handle.status_ref)
        except RayError as error:
            raise_if_out_of_memory(error, str(handle))
            if is_actor_failure(error):
                self._replace_actor(handle, "died", error)
            else:
                self._recover_from_exception(handle, error)
            return
        if handle.status == RunnerStatus.STARTING:
            handle.status = RunnerStatus.IDLE
        else:
            handle.status = RunnerStatus.DONE
            handle.consecutive_failures = 0
            self._timeouts_by_method["sample"].record_duration(sampling_seconds)

    def _recover_from_exception(self, handle: RunnerHandle, error: RayError) -> None:
        """Rebuild the actor's environment, so that a rare bug in it does not end the run."""
        indices = handle.error_rollout_indices
        indices.append(self.rollout_index)
        is_recurring = (
            len(indices) == MAX_ERRORS and self.rollout_index - indices[0] <= ERROR_WINDOW_UPDATES
        )
        is_non_retryable = isinstance(error, ConfigError | TrainingError)
        if is_recurring or is_non_retryable or not isinstance(error, RayTaskError):
            raise error
        # Many shards may raise the same exception, so only the first logs its traceback.
        summary = repr(getattr(error, "cause", error))
        details = summary if summary == self._last_error_summary else f"\n{error}"
        logger.warning(f"{handle} raised an exception; restarting its episodes: {details}")
        self._last_error_summary = summary
        self.restart_count += 1
        self._restart_actor(handle)

    def _replace_actor(
        self, handle: RunnerHandle, reason: str, error: BaseException | None = None
    ) -> None:
        raise_if_shutting_down()
        ray.kill(handle.actor)
        handle.consecutive_failures += 1
        self.restart_count += 1
        if handle.consecutive_failures == MAX_CONSECUTIVE_FAILURES:
            details = f" Ray reported: {error}" if error else ""
            raise TrainingError(
                f"{handle} {reason}, {MAX_CONSECUTIVE_FAILURES} times in a row.{details}"
            ) from error
        logger.warning(f"{handle} {reason}, and is being replaced.")
        handle.actor = self._create_actor(handle.index)
        self._restart_actor(handle)

    def _restart_actor(self, handle: RunnerHandle) -> None:
        if self._has_training_envs:
            restart_key = (self.rollout_index, self.restart_count)
            self._start_actor(handle, "build", {"restart_key": restart_key})
        else:
            self._start_actor(handle, "assert_healthy", {})

    def _start_actor(self, handle: RunnerHandle, method: str, arguments: dict[str, Any]) -> None:
        handle.status = RunnerStatus.STARTING
        handle.sample_ref = None
        handle.status_ref = call_actor(handle.actor, method, arguments)


def _describe_timeout(method: str, timeout_seconds: float) -> str:
    return f"did not finish `{method}` in {timeout_seconds:g} s (shards.deadline_seconds)"
