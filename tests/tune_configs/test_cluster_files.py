"""Checks of the cluster files that need no cluster. `tests/cluster/run` starts real clusters."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest
from ray.autoscaler._private.util import validate_config
from ruamel.yaml import YAML

from warband.distributed.cluster import connection
from warband.distributed.loggers.prometheus import GAUGE_DESCRIPTIONS

CLUSTERS_DIRECTORY = Path(__file__).parents[2] / "tune_configs" / "clusters"


@pytest.fixture(params=["ssh.yaml", "aws.yaml"])
def cluster_config(request):
    return YAML(typ="safe").load(CLUSTERS_DIRECTORY / request.param)


def test_cluster_file_matches_ray_schema_and_requires_authentication(cluster_config):
    validate_config(cluster_config | {"cluster_synced_files": []})  # `ray up` adds this default
    (head_command,) = cluster_config["head_start_ray_commands"]
    (worker_command,) = cluster_config["worker_start_ray_commands"]
    assert "RAY_AUTH_MODE=token ray start" in head_command
    assert "RAY_AUTH_MODE=token ray start" in worker_command
    assert "--dashboard-host=127.0.0.1" in head_command


def test_cluster_file_reinstalls_newest_wheel(cluster_config, tmp_path):
    fake_pip = tmp_path / "warband-env/bin/pip"
    fake_pip.parent.mkdir(parents=True)
    fake_pip.write_text('#!/bin/sh\necho "$@"\n')
    fake_pip.chmod(0o755)
    wheel_directory = tmp_path / "warband-wheel"
    wheel_directory.mkdir()
    for modified_time, name in enumerate(["warband-0.9.0.whl", "warband-0.10.0.whl"]):
        (wheel_directory / name).touch()
        os.utime(wheel_directory / name, (modified_time, modified_time))
    (command,) = (command for command in cluster_config["setup_commands"] if "pip" in command)
    variables = os.environ | {"HOME": str(tmp_path)}
    output = subprocess.check_output(command, shell=True, env=variables, text=True)
    assert output.endswith(f"--force-reinstall --no-deps {wheel_directory}/warband-0.10.0.whl\n")


def test_grafana_dashboard_charts_exactly_the_published_gauges():
    text = json.dumps(json.loads((CLUSTERS_DIRECTORY / "grafana.json").read_text()))
    assert set(re.findall(r"ray_warband_(\w+)", text)) == GAUGE_DESCRIPTIONS.keys()


def test_local_ray_is_limited_to_slurm_allocation(monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "1")
    monkeypatch.setenv("SLURM_MEM_PER_CPU", "1000")
    limits = connection._get_resource_limits()
    assert limits["num_cpus"] == 1
    assert limits["_memory"] + limits["object_store_memory"] == pytest.approx(1000 * 2**20)
