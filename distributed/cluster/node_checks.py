"""Ensures that a cluster's other nodes can import the same code as the driver."""

import sys
import sysconfig
from collections.abc import Callable
from pathlib import Path

import ray
from ray.exceptions import GetTimeoutError, RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from warband.common.errors import ConfigError

CORE_PACKAGES = ("warband", "torch", "numpy", "numba")
PROBE_TIMEOUT_SECONDS = 60


def find_user_modules() -> list[str]:
    """Return the paths of the modules and packages imported from the working directory."""
    working_directory = Path.cwd().resolve()
    if working_directory == Path(sysconfig.get_path("purelib")).resolve():
        return []
    paths = []
    for name, module in list(sys.modules.items()):
        if not name.isidentifier() or name in ("__main__", "__mp_main__", "warband"):
            continue
        attributes = getattr(module, "__dict__", {})
        for source in attributes.get("__path__") or [attributes.get("__file__")]:
            if not isinstance(source, str):
                continue
            path = Path(source).resolve()
            if path.parent == working_directory and (path.is_dir() or path.suffix == ".py"):
                paths.append(str(path))
    return paths


def check_nodes(extra_packages: tuple[str, ...]) -> None:
    """Check that every node has the driver's versions of `CORE_PACKAGES` and `extra_packages`.

    Raises:
        ConfigError: A node has another version, lacks a package, or does not respond.
    """
    driver_node_id = ray.get_runtime_context().get_node_id()
    nodes = [node for node in ray.nodes() if node["Alive"] and node["NodeID"] != driver_node_id]
    if not nodes:
        return
    get_versions = _create_version_probe(CORE_PACKAGES + extra_packages)
    expected_versions = get_versions()
    task = ray.remote(num_cpus=0)(get_versions)
    strategies = [NodeAffinitySchedulingStrategy(node["NodeID"], soft=False) for node in nodes]
    refs = [task.options(scheduling_strategy=strategy).remote() for strategy in strategies]
    for node, ref in zip(nodes, refs, strict=True):
        host = node["NodeManagerAddress"]
        try:
            versions = ray.get(ref, timeout=PROBE_TIMEOUT_SECONDS)
        except GetTimeoutError:
            raise ConfigError(
                f"node {host} did not respond within {PROBE_TIMEOUT_SECONDS} seconds."
                " Check that the cluster's nodes can reach each other's ports."
            ) from None
        except RayError:  # the node has just left the cluster, and the run does not need it
            continue
        for package, expected in expected_versions.items():
            if versions[package] != expected:
                found = f"{package} {versions[package]}" if versions[package] else f"no {package}"
                raise ConfigError(
                    f"node {host} has {found}, but the driver has {package} {expected}."
                    " Install the same version on every node, and restart Ray there."
                )


def _create_version_probe(packages: tuple[str, ...]) -> Callable[[], dict[str, str | None]]:
    """Return a closure, which is pickled by value and so runs on a node without warband."""

    def get_versions() -> dict[str, str | None]:
        from importlib.metadata import distributions

        versions = {}
        for name in packages:
            distribution = next(iter(distributions(name=name)), None)
            # The CPU and CUDA builds of one version are compatible.
            versions[name] = distribution.version.partition("+")[0] if distribution else None
        return versions

    return get_versions
