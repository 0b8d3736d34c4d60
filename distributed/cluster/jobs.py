"""Runs a `warband` command as a Ray job, from a cluster's head node."""

import asyncio
import shlex
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
from ray.job_submission import JobStatus, JobSubmissionClient
from ruamel.yaml import YAML

from warband.distributed import ray_compat
from warband.distributed.cluster.connection import UPLOAD_ENVIRONMENT, ray_session, start_ray

CLUSTER_FILE_NAME = "ray_bootstrap_config.yaml"  # `ray up` writes it to the head node's home
WORKER_TIMEOUT_SECONDS = 600
STOP_TIMEOUT_SECONDS = 300  # the time that `ray job stop` allows for saving a checkpoint


@dataclass(frozen=True)
class RayJob:
    """A submitted job. It keeps running after the submitting process exits."""

    client: JobSubmissionClient
    job_id: str
    was_running: bool  # whether an earlier submission started it

    def follow_logs(self, on_text: Callable[[str], None]) -> bool:
        """Pass the output to `on_text` until the job ends, and return whether it succeeded."""

        async def forward_logs() -> None:
            async for text in self.client.tail_job_logs(self.job_id):
                on_text(text)

        asyncio.run(forward_logs())
        return bool(self.client.get_job_status(self.job_id) == JobStatus.SUCCEEDED)


def submit_job(
    arguments: Sequence[str],
    job_key: str,
    working_directory: Path | None,
    on_message: Callable[[str], None],
) -> RayJob:
    """Submit `warband ARGUMENTS` to this node's cluster, unless a job with `job_key` is running.

    Args:
        arguments: The command line, without the program name.
        job_key: Identifies submissions that must not run concurrently.
        working_directory: Uploaded as the job's working directory on every node.
        on_message: Receives status messages while worker nodes are starting.
    """
    with ray_session():
        start_ray("auto")
        client = JobSubmissionClient(f"http://{ray_compat.get_dashboard_url()}")
        prefix = f"warband-{job_key}-"
        previous_jobs = [
            job for job in client.list_jobs() if (job.submission_id or "").startswith(prefix)
        ]
        for job in previous_jobs:
            if not job.status.is_terminal():
                return RayJob(client, str(job.submission_id), was_running=True)

        _wait_for_workers(on_message)
        variables = {"RAY_JOB_STOP_WAIT_TIME_S": str(STOP_TIMEOUT_SECONDS), "PYTHONUNBUFFERED": "1"}
        runtime_env: dict[str, Any] = {"env_vars": variables}
        if working_directory:
            runtime_env["working_dir"] = str(working_directory)
        with ray_compat.override_environment(UPLOAD_ENVIRONMENT):
            job_id = client.submit_job(
                entrypoint="exec " + shlex.join([sys.executable, "-m", "warband.cli", *arguments]),
                submission_id=f"{prefix}{len(previous_jobs) + 1}",
                runtime_env=runtime_env,
            )
        return RayJob(client, job_id, was_running=False)


def _wait_for_workers(on_message: Callable[[str], None]) -> None:
    """Wait for the cluster file's `min_workers`, for up to `WORKER_TIMEOUT_SECONDS`.

    A run is placed on the nodes that exist when it starts, and workers join after the head node.
    """
    cluster_file = Path.home() / CLUSTER_FILE_NAME
    cluster_config = YAML(typ="safe").load(cluster_file) if cluster_file.exists() else {}
    node_types = cluster_config.get("available_node_types", {}).values()
    expected_count = 1 + sum(node_type.get("min_workers", 0) for node_type in node_types)
    deadline = time.monotonic() + WORKER_TIMEOUT_SECONDS
    reported_count = 0
    while (node_count := sum(node["Alive"] for node in ray.nodes())) < expected_count:
        if time.monotonic() > deadline:
            on_message(f"Starting with {node_count} of {expected_count} nodes.")
            return
        if node_count != reported_count:
            on_message(f"Waiting for workers: {node_count} of {expected_count} nodes have joined.")
        reported_count = node_count
        time.sleep(1)
