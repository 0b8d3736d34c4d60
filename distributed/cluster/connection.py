"""Starts or joins Ray. A Ray started here listens on loopback and contacts no other host."""

import logging
import os
import socket
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from urllib.parse import urlsplit

import ray
from ray.exceptions import AuthenticationError

from warband.common.errors import ConfigError
from warband.distributed import ray_compat
from warband.distributed.cluster.node_checks import check_nodes, find_user_modules
from warband.tune_configs import Settings

CONNECT_TIMEOUT_SECONDS = 10
# Otherwise an upload omits the files that git ignores, such as checkpoints and data files.
UPLOAD_ENVIRONMENT = {"RAY_RUNTIME_ENV_IGNORE_GITIGNORE": "1"}


@contextmanager
def ray_session(settings: Settings | None = None) -> Iterator[None]:
    """Scope a Ray connection to the block, unless this process is already connected.

    A connection that exists on entry is left open. Otherwise Ray is shut down on exit, and a local
    Ray that starts inside the block ignores SIGTERM and SIGHUP, so that a driver which handles them
    can still save a checkpoint. This process's signal handlers are the same after the block.

    Args:
        settings: Passed to `connect_ray` on entry. With None, code inside the block connects, and
            can validate its input first.
    """
    with ExitStack() as stack:
        if not ray.is_initialized():
            stack.enter_context(ray_compat.preserve_sigterm_handler(replace_default=False))
            stack.enter_context(ray_compat.block_sigterm_in_ray_processes())
            stack.callback(ray.shutdown)
        if settings is not None:
            connect_ray(settings)
        yield


def connect_ray(settings: Settings) -> None:
    """Start or join the Ray that `settings.address` selects, and check its nodes' packages.

    Raises:
        ConfigError: The cluster cannot be joined, or a node has other package versions.
    """
    env_options = settings.env.options
    variables = env_options.environment_variables
    address = _resolve_address(settings.address)
    if address == "local":
        with ray_compat.override_environment(variables):
            start_ray(address, include_dashboard=settings.dashboard)
    else:
        fields = {"py_modules": find_user_modules(), "env_vars": variables}
        # Ray fails on an empty list of modules.
        runtime_env = {name: value for name, value in fields.items() if value}
        with ray_compat.override_environment(UPLOAD_ENVIRONMENT):
            start_ray(address, runtime_env=runtime_env)
    check_nodes(env_options.required_packages)


def start_ray(address: str | None = None, **options: Any) -> None:
    """Join a Ray cluster or start a local Ray. Do nothing if this process is already connected.

    Args:
        address: `HOST:PORT`, `auto` or `local`. The default is `RAY_ADDRESS`, or else `local`.
        options: Passed to `ray.init`.

    Raises:
        ConfigError: The cluster is unreachable, rejects the token, or runs another Ray version.
    """
    if ray.is_initialized():
        return
    options.setdefault("logging_level", logging.WARNING)
    address = _resolve_address(address)
    # Ray's handler is better than none: its SystemExit lets a run save and clean up.
    with ray_compat.preserve_sigterm_handler(replace_default=True):
        if address == "local":
            options.setdefault("include_dashboard", False)
            with ray_compat.restrict_ray_to_loopback():
                ray.init("local", **_get_resource_limits() | options)
        else:
            _join_cluster(address, options)


def _resolve_address(address: str | None) -> str:
    return address or os.environ.get("RAY_ADDRESS") or "local"


def _get_resource_limits() -> dict[str, Any]:
    """Return `ray.init` options for the part of this node that Slurm or `taskset` allocated."""
    cpu_limits = [
        ray_compat.detect_cpu_count(),
        int(os.environ.get("SLURM_CPUS_ON_NODE", sys.maxsize)),
    ]
    if hasattr(os, "sched_getaffinity"):
        cpu_limits.append(len(os.sched_getaffinity(0)))
    cpu_count = min(cpu_limits)
    options = {"num_cpus": cpu_count}

    mebibytes_per_cpu = int(os.environ.get("SLURM_MEM_PER_CPU", 0))
    mebibytes = int(os.environ.get("SLURM_MEM_PER_NODE", 0)) or mebibytes_per_cpu * cpu_count
    if memory_bytes := mebibytes * 2**20:
        options |= ray_compat.create_memory_options(
            worker_bytes=int(0.7 * memory_bytes), object_store_bytes=int(0.3 * memory_bytes)
        )
    return options


def _join_cluster(address: str, options: dict[str, Any]) -> None:
    if address != "auto":
        _check_reachable(address)
    ray_compat.enable_token_authentication()
    try:
        if address != "auto" and "://" not in address:
            # Ray would retry a wrong token for 20 seconds, and then report a connection error.
            ray_compat.probe_head_node(address, CONNECT_TIMEOUT_SECONDS)
        ray.init(address, **options)
    except AuthenticationError:
        raise ConfigError(
            f"the Ray cluster at {address} requires its authentication token. Copy"
            " ~/.ray/auth_token from the head node to the same path here, or set RAY_AUTH_TOKEN."
        ) from None
    except (ConnectionError, RuntimeError) as error:
        message = f"cannot join a Ray cluster at {address}: {error}"
        if "Version mismatch" in str(error):
            message += " Install the same Ray and Python versions on both nodes."
        raise ConfigError(message) from None


def _check_reachable(address: str) -> None:
    """Raise ConfigError if `address` accepts no connection. Ray would retry it for minutes."""
    try:
        url = urlsplit(address if "://" in address else f"//{address}")
        if not (url.hostname and url.port):
            raise ValueError("it must be HOST:PORT")
        socket.create_connection((url.hostname, url.port), CONNECT_TIMEOUT_SECONDS).close()
    except (OSError, ValueError) as error:
        raise ConfigError(
            f"cannot reach a Ray cluster at {address}: {error}. Check that the head node is"
            " running, and that this is the address that `ray start --head` printed."
        ) from None
