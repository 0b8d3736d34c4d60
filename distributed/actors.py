"""Actor calls, their timeouts, and the classification of their failures."""

import logging
import threading
from dataclasses import dataclass
from math import ceil
from typing import Any

import ray
import torch
from ray.exceptions import (
    NodeDiedError,
    ObjectLostError,
    ObjectStoreFullError,
    OutOfDiskError,
    OutOfMemoryError,
    RayActorError,
    RayTaskError,
)
from ray.rllib.utils.actor_manager import FaultTolerantActorManager

from warband.common.errors import TrainingError

MAX_CONSECUTIVE_FAILURES = 5  # of one actor, with no completed work between them
FIRST_TIMEOUT_SECONDS = 3600
MIN_TIMEOUT_SECONDS = 60
TIMEOUT_FACTOR = 10

logger = logging.getLogger("warband")
shutdown_requested = threading.Event()  # set by the application when it receives a signal


@dataclass
class AdaptiveTimeout:
    """The time after which one type of call counts as hung."""

    configured_seconds: float | None
    slowest_seconds: float = 0.0

    @property
    def seconds(self) -> float:
        """The configured timeout, or else a multiple of the slowest call so far."""
        if self.configured_seconds:
            return self.configured_seconds
        if not self.slowest_seconds:
            return FIRST_TIMEOUT_SECONDS
        return max(MIN_TIMEOUT_SECONDS, TIMEOUT_FACTOR * self.slowest_seconds)

    def record_duration(self, seconds: float) -> None:
        """Record that a call completed in `seconds`."""
        self.slowest_seconds = max(self.slowest_seconds, seconds)


def wait_for_calls(refs: list[Any], timeout_seconds: float) -> list[Any]:
    """Return the ready object references in `refs` as soon as there is one, or `[]` on timeout.

    The timeout counts one-second waits, so it excludes time in which this process was suspended.
    """
    for waited_seconds in range(ceil(timeout_seconds)):
        ready_refs, _ = ray.wait(refs, timeout=min(timeout_seconds - waited_seconds, 1))
        if ready_refs:
            return list(ready_refs)
    return []


def call_actor(actor: Any, method: str, arguments: dict[str, Any], return_count: int = 1) -> Any:
    """Call `actor.method(**arguments)`, and return a reference to each of its return values."""
    # The head node would keep 3 kB of task events for every call, so its memory would keep growing.
    options = {"enable_task_events": False, "num_returns": return_count}
    return getattr(actor, method).options(**options).remote(**arguments)


def terminate_actors(manager: FaultTolerantActorManager | None) -> None:
    """Kill the actors of `manager`, if Ray is still running."""
    # This also runs at interpreter exit, where a call after Ray's shutdown would start a new Ray.
    if manager and ray.is_initialized():
        manager.clear()


def raise_if_shutting_down() -> None:
    """Raise KeyboardInterrupt if `shutdown_requested` is set. Call it before replacing an actor.

    The same signal may be stopping the cluster, and the new actor would then never start.
    """
    if shutdown_requested.is_set():
        raise KeyboardInterrupt


def is_actor_failure(error: BaseException) -> bool:
    """Return whether `error` means that an actor or its node died, rather than that it raised."""
    failure_types = RayActorError | ObjectLostError | NodeDiedError
    return isinstance(error, failure_types) and not isinstance(error, RayTaskError)


def raise_if_out_of_memory(error: BaseException, actor_name: str) -> None:
    """Raise a TrainingError that names the settings to change, if `error` is a lack of memory.

    A replacement actor would run out of memory again, so these errors are not retried.
    """
    cause = getattr(error, "cause", error)
    batch_keys = "env.worlds or rollout_length"
    for error_type, resource, advice in (
        (torch.OutOfMemoryError, "GPU memory", f"Increase minibatches, or reduce {batch_keys}"),
        (ObjectStoreFullError | OutOfDiskError, "object store memory", f"Reduce {batch_keys}"),
        (OutOfMemoryError | MemoryError, "memory", f"Reduce shards.count, {batch_keys}"),
    ):
        if isinstance(cause, error_type):
            raise TrainingError(f"{actor_name} ran out of {resource}. {advice}.") from error
