"""Every use of Ray's private interfaces, and every patch of Ray.

Review this module when the pinned minor version of Ray changes. Elsewhere, subclasses of RLlib's
classes use only the protected members that they inherit.
"""

import importlib
import logging
import os
import pickle
import signal
import site
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import grpc
import psutil
from ray._private import ray_constants, services, worker
from ray._private.authentication.authentication_token_setup import (
    maybe_enable_token_auth_if_token_available,
)
from ray._private.grpc_utils import init_grpc_channel
from ray._private.node import Node
from ray._private.utils import get_num_cpus
from ray.core.generated import gcs_service_pb2
from ray.core.generated.gcs_service_pb2_grpc import NodeInfoGcsServiceStub
from ray.exceptions import AuthenticationError
from ray.experimental import internal_kv
from ray.tune.utils import warn_if_slow

TERMINATION_SIGNALS = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]
LOCAL_ENVIRONMENT = {
    # Otherwise Ray takes its address from the route to a public DNS server, and listens on it.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled:",
    # Otherwise, under `uv run`, Ray builds a second virtual environment for its workers.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
}
TUNE_ENVIRONMENT = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",  # each trial's directory has its own metrics
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # Tune's handler would stop trials without a checkpoint
    "RAY_AIR_NEW_OUTPUT": "0",  # that output cannot be silenced
    "TUNE_PRINT_ALL_TRIAL_ERRORS": "0",
}
TUNE_SLOW_CALLBACK_SECONDS = 60  # callbacks write checkpoints, which exceeds Tune's default
# Warnings that every run would log and no user can act on, by logger name.
IRRELEVANT_WARNINGS = {
    "ray._common.deprecation": "RLModule(config=[RLModuleConfig object])",  # RLlib's own call
    "ray.tune.analysis.experiment_analysis": "result.json and progress.csv",  # sweeps write neither
    "ray.tune.trainable.trainable": "consider setting reuse_actors",  # while Numba compiles
    "ray.tune.utils.util": "Install gputil",  # for a monitor that is disabled
    "ray._private.authentication.authentication_token_setup": "Token authentication is enabled",
}


# Starting a local Ray


@contextmanager
def override_environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Set the environment `variables` inside the block.

    Unlike `patch.dict`, this keeps other variables that Ray sets inside the block.
    """
    previous = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            del os.environ[name]
        os.environ.update(previous)


@contextmanager
def restrict_ray_to_loopback() -> Iterator[None]:
    """Make a Ray that starts inside the block listen on loopback and contact no other host."""
    with (
        override_environment(LOCAL_ENVIRONMENT),
        # Ray read these two variables when it was imported.
        patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
        patch.object(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False),
        patch.object(Node, "start_api_server", _disable_cloud_lookups(Node.start_api_server)),
    ):
        yield


def _disable_cloud_lookups(start_api_server: Callable[..., None]) -> Callable[..., None]:
    """Wrap `start_api_server` so that the process it starts queries no cloud metadata address.

    That process queries them even with usage statistics disabled, unless its home directory has a
    cluster file. It therefore gets a home directory of its own, with an empty cluster file.
    """

    def start_without_lookups(node: Node, **options: Any) -> None:
        home = Path(node.get_session_dir_path(), "home")
        home.mkdir(exist_ok=True)
        (home / "ray_bootstrap_config.yaml").write_text("{}")
        variables = {"HOME": str(home), "USERPROFILE": str(home)}
        variables["PYTHONUSERBASE"] = site.getuserbase()
        token_path = Path.home() / ".ray" / "auth_token"
        if token_path.exists() and "RAY_AUTH_TOKEN_PATH" not in os.environ:
            variables["RAY_AUTH_TOKEN_PATH"] = str(token_path)
        with override_environment(variables):
            start_api_server(node, **options)

    return start_without_lookups


@contextmanager
def block_sigterm_in_ray_processes() -> Iterator[None]:
    """Start Ray's processes with SIGTERM and SIGHUP blocked, inside the block.

    `scancel` and a closing terminal signal every process of a job. Ray terminates a driver within
    0.1 s of losing its raylet, which is too soon to save a checkpoint. A Ray that starts inside the
    block must also be shut down inside it, where shutdown uses SIGKILL.
    """
    if not hasattr(signal, "pthread_sigmask"):  # Windows
        yield
        return
    start_process = services.start_ray_process
    kill_processes = Node.kill_all_processes

    def start_with_sigterm_blocked(*arguments: Any, **options: Any) -> Any:
        # A child process inherits the signal mask.
        previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, TERMINATION_SIGNALS)
        try:
            return start_process(*arguments, **options)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)

    def kill_process_trees(node: Node, **options: Any) -> None:
        # A killed raylet would leave its agent processes running.
        descendants = []
        for _, process in node.live_processes():
            with suppress(psutil.NoSuchProcess):
                descendants += psutil.Process(process.pid).children(recursive=True)
        kill_processes(node, **options | {"allow_graceful": False})
        for descendant in descendants:
            with suppress(psutil.NoSuchProcess):
                descendant.kill()

    with (
        patch.object(services, "start_ray_process", start_with_sigterm_blocked),
        patch.object(Node, "kill_all_processes", kill_process_trees),
    ):
        yield


@contextmanager
def preserve_sigterm_handler(replace_default: bool) -> Iterator[None]:
    """Undo on exit what `ray.init` and `ray.shutdown` do to SIGTERM inside the block.

    `ray.init` installs a handler that raises SystemExit. `ray.shutdown` resets the operating
    system's disposition without informing Python. A handler that other code installs is kept.

    Args:
        replace_default: Whether Ray's handler stays if the application had no handler on entry.
    """
    entry_handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        handler = signal.getsignal(signal.SIGTERM)
        is_from_ray = getattr(handler, "__module__", "").startswith("ray.")
        if is_from_ray and (callable(entry_handler) or not replace_default):
            handler = entry_handler
        # None stands for a handler that was installed outside Python.
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)


def detect_cpu_count() -> int:
    """Return the number of CPUs that Ray would use by default, container limits included."""
    return int(get_num_cpus())


def create_memory_options(worker_bytes: int, object_store_bytes: int) -> dict[str, int]:
    """Return the `ray.init` options that limit the memory of workers and of the object store."""
    return {"_memory": worker_bytes, "object_store_memory": object_store_bytes}


# Joining a cluster


def enable_token_authentication() -> None:
    """Use this node's token, if it has one. Ray does so only for a cluster that it discovers."""
    maybe_enable_token_auth_if_token_available(warn_if_disabled=False)


def probe_head_node(address: str, timeout_seconds: float) -> None:
    """Send one request to the head node at `address`, which is `HOST:PORT`.

    Raises:
        AuthenticationError: The head node rejects this process's token.
        ConnectionError: The server at `address` is not a Ray head node.
    """
    with init_grpc_channel(address) as channel:
        try:
            request = gcs_service_pb2.GetClusterIdRequest()  # type: ignore[attr-defined]
            NodeInfoGcsServiceStub(channel).GetClusterId(request, timeout_seconds)
        except grpc.RpcError as error:
            if error.code() == grpc.StatusCode.UNAUTHENTICATED:
                raise AuthenticationError(error.details()) from None
            raise ConnectionError("the server at that address is not a Ray head node.") from None


def get_dashboard_url() -> str | None:
    """Return the `HOST:PORT` of the connected Ray's dashboard, or None if it has no dashboard."""
    return worker.get_dashboard_url() or None


# The cluster's key-value store


def put_value(key: str, value: Any) -> None:
    """Pickle `value` and store it under `key`, where every process of the cluster can read it."""
    internal_kv._internal_kv_put(key, pickle.dumps(value))


def pop_value(key: str) -> Any | None:
    """Remove and return the value stored under `key`, or return None if there is none."""
    content = internal_kv._internal_kv_get(key)
    internal_kv._internal_kv_del(key)
    return pickle.loads(content) if content else None


def has_value(key: str) -> bool:
    """Return whether a value is stored under `key`."""
    return bool(internal_kv._internal_kv_exists(key))


# Tune


def patch_tune_auto_init(start_ray: Callable[[], None]) -> None:
    """Make `Tuner.fit()` call `start_ray` where it would start a Ray with default options."""
    tune_module = importlib.import_module("ray.tune.tune")
    original_auto_init = tune_module._ray_auto_init

    def auto_init(entrypoint: str) -> None:
        is_enabled = os.environ.get("TUNE_DISABLE_AUTO_INIT") != "1"
        # If a head node is running, Tune joins it.
        if is_enabled and not services.find_bootstrap_address(None):
            start_ray()
        original_auto_init(entrypoint)

    vars(tune_module)["_ray_auto_init"] = auto_init


@contextmanager
def embed_tune() -> Iterator[None]:
    """Disable the console output, log files and signal handlers of `tune.run` inside the block."""
    tune_module = importlib.import_module("ray.tune.tune")
    with (
        patch.dict(os.environ, TUNE_ENVIRONMENT),
        patch.object(warn_if_slow, "DEFAULT_THRESHOLD", TUNE_SLOW_CALLBACK_SECONDS),
        # Tune would install a SIGUSR1 handler and never remove it.
        patch.object(tune_module, "_setup_signal_catching", threading.Event),
        # Tune would report a trial as incomplete even after it has been restarted and finished.
        patch.object(tune_module.logger, "disabled", True),
    ):
        yield


def reserve_idle_actors(tune_controller: Any, trial: Any, count: int) -> None:
    """Let Tune cache `count` more idle actors with the resources of `trial`.

    By default it terminates all idle actors but one. `tune_controller` is the object that Tune
    passes to a trial scheduler.
    """
    actor_cache = tune_controller._tune_controller._actor_cache
    actor_cache.increase_max(trial.placement_group_factory, count)


class KeepWorkingDirectoryMixin:
    """Keeps a `tune.Trainable` from changing the working directory, and so relative paths."""

    _logdir: Any

    def _setup_logdir(self) -> None:
        self._logdir = None


# Logging


def silence_irrelevant_warnings() -> None:
    """Filter `IRRELEVANT_WARNINGS` out of Ray's loggers."""
    for logger_name, text in IRRELEVANT_WARNINGS.items():
        logging.getLogger(logger_name).addFilter(partial(_lacks_text, text))


def _lacks_text(text: str, record: logging.LogRecord) -> bool:
    return text not in record.getMessage()
