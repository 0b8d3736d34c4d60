"""Allocation of CPUs, GPUs and memory, computed without Ray."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from warband.distributed.cluster.placement import ClusterResources, check_memory, compute_placement
from warband.tune_configs import ConfigError, load_settings

LAPTOP = ClusterResources(cpus=2, gpus=0, memory=8e9)
SERVER = ClusterResources(cpus=16, gpus=1, memory=128e9)


def place_preset(cluster, *overrides):
    return compute_placement(load_settings("smac-5m6m", overrides), cluster)


def test_learner_reserves_gpu_if_cluster_has_one():
    assert place_preset(SERVER).get_bundles()[-1]["GPU"] == 1
    assert place_preset(SERVER, "learners.count=0").get_bundles()[0]["GPU"] == 1
    assert not place_preset(SERVER, "learners.device=cpu").gpu
    assert not place_preset(LAPTOP).gpu


@given(st.integers(1, 64), st.one_of(st.just("null"), st.integers(0, 100)), st.integers(0, 1))
@settings(derandomize=True, deadline=None, max_examples=60)
def test_any_shard_count_fits_any_cpu_count(cpu_count, shard_count, learner_count):
    cluster = ClusterResources(cpus=cpu_count, gpus=0, memory=1e12)
    overrides = [f"shards.count={shard_count}", f"learners.count={learner_count}"]
    bundles = place_preset(cluster, *overrides).get_bundles()
    cpu_shares = [bundle["CPU"] for bundle in bundles if bundle["CPU"]]
    actors_per_cpu = int(1 / cpu_shares[0])  # an integer, so that no actor spans two nodes
    assert actors_per_cpu * cpu_count >= len(cpu_shares)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("learners.device=gpu", "needs 1 GPU, and there are 0"),
        ("learners.threads=3", "the largest node has 2"),
        ("shards.count=200", r"shards.count=200 needs 90.9 GB .* the cluster has 8.0 GB"),
    ],
)
def test_infeasible_request_is_rejected_with_amounts(override, message):
    with pytest.raises(ConfigError, match=message):
        place_preset(LAPTOP, override)


def test_memory_check_includes_rollouts():
    placement = place_preset(LAPTOP)
    with pytest.raises(ConfigError, match=r"env.worlds=\d+ with rollout_length=\d+ needs 41.4 GB"):
        check_memory(load_settings("smac-5m6m"), placement, LAPTOP, rollout_bytes=10.01e9)
