"""Learners that share a batch compute a single learner's update. Threads simulate the processes."""

from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import numpy as np
import pytest
from harness import NETWORKS, TrainingHarness

from warband.policies.algorithms.all_reduce import AllReduceGroup
from warband.policies.metrics import merge_summaries

SETUPS = {name: {"network": network} for name, network in NETWORKS.items()}
SETUPS["two policies, KL limit"] = {"population": [{"name": "a"}, {"name": "b"}], "target_kl": 0.01}
SHARD_WORLDS = [range(1), range(1, 4), range(4, 6), range(6, 7)]


class ThreadAllReduceGroup(AllReduceGroup):
    def __init__(self, rank, tensors_by_rank, barrier):
        super().__init__(is_distributed=True)
        self.rank = rank
        self.tensors_by_rank = tensors_by_rank
        self.barrier = barrier

    def sum(self, tensor):
        self.tensors_by_rank[self.rank] = tensor.clone()
        self.barrier.wait()
        total = sum(self.tensors_by_rank)
        self.barrier.wait()
        return tensor.copy_(total)


def update_once(harness, samples):
    return harness.trainers.update(samples, update_index=0, progress=0)


@pytest.mark.parametrize("setup", SETUPS.values(), ids=SETUPS)
def test_uneven_and_empty_partitions_give_the_single_learner_update(setup):
    changes = setup | {"env.worlds": 7, "env.garbage": "nan", "normalize_values": True}
    changes |= {"minibatches": 9, "epochs": 2, "lr": 3e-3}
    single = TrainingHarness(changes).perturb_weights()
    ranks = [TrainingHarness(changes, world_indices=w).perturb_weights() for w in SHARD_WORLDS]
    samples = [harness.sample() for harness in ranks]
    empty_rollout = next(iter(samples[3].rollouts.values()))  # no rows on the last learner
    empty_rollout.alive[:] = empty_rollout.ongoing[:] = False
    samples_by_rank = [samples[:1], samples[1:3], [], samples[3:]]

    tensors_by_rank = [None] * len(ranks)
    barrier = Barrier(len(ranks), timeout=30)
    for rank, harness in enumerate(ranks):
        harness.trainers.all_reduce_group = ThreadAllReduceGroup(rank, tensors_by_rank, barrier)
    with ThreadPoolExecutor(len(ranks)) as executor:
        reports = list(executor.map(update_once, ranks, samples_by_rank))

    expected = update_once(single, samples)
    for report in reports:
        for name, losses in expected["losses"].items():
            assert report["losses"][name] == pytest.approx(losses, abs=1e-4, rel=1e-3)
            for key, weights in expected["state"].weights[name].items():
                assert report["state"].weights[name][key] == pytest.approx(weights, abs=2e-4)
    assert sum(report["agent_steps"] for report in reports) == expected["agent_steps"]
    merged = merge_summaries([report["summary"] for report in reports])
    for key in expected["summary"].keys() - {"players"}:
        np.testing.assert_allclose(merged[key], expected["summary"][key])
