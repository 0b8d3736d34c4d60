"""The scope of a Ray connection, and its effect on the application's signal handlers."""

import signal
import subprocess
import sys

SCRIPT = """
import signal
import ray
from warband.distributed.cluster.connection import ray_session, start_ray

received = []
signal.signal(signal.SIGTERM, lambda number, frame: received.append(number))
with ray_session():
    assert not ray.is_initialized()
    start_ray("local", num_cpus=0)
    with ray_session():
        pass
    assert ray.is_initialized()
    signal.raise_signal(signal.SIGTERM)
assert not ray.is_initialized()
signal.raise_signal(signal.SIGTERM)
print(received)
"""


def test_session_stops_only_its_own_ray_and_keeps_sigterm_handler():
    """Runs in a subprocess, which an unhandled SIGTERM would terminate."""
    process = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert process.stdout.strip() == str([int(signal.SIGTERM)] * 2)
