import gc
import os
import sys
from pathlib import Path

import pytest
import starcraft_policies

os.environ.setdefault("OMP_NUM_THREADS", "1")  # the workers would spin on each other's cores
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # the same, where a test sets more threads
os.environ.setdefault("RAY_worker_niceness", "0")  # or a test that polls starves its actors
gc.set_threshold(100_000)  # imports, compiling and exporting make many objects that stay


def stop_ray():
    if ray := sys.modules.get("ray"):
        ray.shutdown()


def pytest_sessionfinish():
    stop_ray()


@pytest.fixture(scope="module")
def cluster(request):
    """A local Ray without actors, which is reused by the next module if it is left that way.

    A module that sets `RAY_OPTIONS` gets a Ray of its own, with those options.
    """
    import ray

    from warband.distributed import start_ray

    options = getattr(request.module, "RAY_OPTIONS", None)
    if options is not None:
        stop_ray()
    # Actors import the helpers, and the test modules that define classes.
    directories = {str(path.parent) for path in Path(__file__).parent.rglob("*.py")}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", os.pathsep.join(sorted(directories)), prepend=os.pathsep)
        start_ray("local", **{"num_cpus": 2, "num_gpus": 0} | (options or {}))
        yield
    if options is not None or ray._private.state.actors(actor_state_name="ALIVE"):
        stop_ray()


@pytest.fixture
def no_ray():
    """Stop the Ray that an earlier module has left. Use it before any test with `cluster`."""
    stop_ray()


@pytest.fixture
def command(cluster, monkeypatch):
    """A function that runs a command in this process, on the module's Ray."""
    from cli_runner import invoke_cli

    with monkeypatch.context() as patch:
        patch.setattr("warband.experiments.remote_lease.LEASE_CONFIRMATION_SECONDS", 0)
        yield invoke_cli


@pytest.fixture(scope="session")
def real_data():
    if not starcraft_policies.DATA_DIRECTORY.is_dir():
        pytest.skip(
            "needs the StarCraft II recordings in ../shared/smac; see docs/smac-fidelity.md"
        )
    return starcraft_policies.DATA_DIRECTORY


@pytest.fixture(scope="module")
def browser():
    from browser import Browser

    opened = Browser()
    yield opened
    opened.driver.quit()
