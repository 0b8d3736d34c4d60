"""Allocates a cluster's CPUs, GPUs and memory to the processes of one run."""

import secrets
import time
from dataclasses import dataclass, replace
from math import ceil, floor, inf
from typing import NamedTuple, Self

import ray
import torch

from warband.common.errors import ConfigError
from warband.tune_configs import Settings
from warband.tune_configs.schema import MAX_SEED
from warband.tune_configs.validation import validate_settings

GB = 1e9
PROCESS_BYTES = 0.45 * GB  # an idle process that has imported torch and RLlib
ROLLOUT_COPIES = 4  # at lag 1: one in the shards, two in the object store, one in the learner
MAX_AUTO_THREADS = 8
RESOURCE_TIMEOUT_SECONDS = 30  # for resources that other jobs hold
RESOURCE_PRECISION = 1e4  # Ray counts resources in units of 1/10,000


@dataclass(frozen=True)
class ClusterResources:
    """A cluster's total resources. `memory` and `object_store` are in bytes."""

    cpus: int
    gpus: int
    memory: float
    nodes: int = 1
    max_node_cpus: int | None = None
    object_store: float = inf
    cuda: bool = True  # False if torch is known to be unable to use the GPUs

    @classmethod
    def query(cls) -> Self:
        """Return the resources of the connected Ray's live nodes."""
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        object_store_bytes = sum(node.get("object_store_memory", 0) for node in nodes)
        return cls(
            cpus=int(sum(node.get("CPU", 0) for node in nodes)),
            gpus=int(sum(node.get("GPU", 0) for node in nodes)),
            memory=sum(node.get("memory", 0) for node in nodes) + object_store_bytes,
            nodes=len(nodes),
            object_store=object_store_bytes,
            max_node_cpus=int(max(node.get("CPU", 0) for node in nodes)),
            cuda=len(nodes) > 1 or torch.cuda.is_available(),
        )


@dataclass(frozen=True)
class Placement:
    """A run's actor counts, and the resources that each process reserves."""

    shards: int
    learners: int
    gpu: float  # the fraction of a GPU that each learner reserves
    threads: int  # torch threads of each learner
    cpu_share: float  # CPUs reserved for each worker; below 1 if workers outnumber the CPUs
    learner_weight: int = 1  # a learner reserves this multiple of `cpu_share`

    @property
    def driver_is_worker(self) -> bool:
        """Whether the driver process samples or learns."""
        return self.shards == 0 or self.learners == 0

    def drop_unneeded_reservations(self, cluster: ClusterResources) -> Self:
        """Reserve no CPUs on a single node outside Tune, where a reservation could only block."""
        is_standalone = cluster.nodes == 1 and ray.util.get_current_placement_group() is None
        return replace(self, cpu_share=0) if is_standalone else self

    def get_bundles(self) -> list[dict[str, float]]:
        """Return the resource bundles of the driver, each shard and each learner, in that order."""
        shard = {"CPU": self.cpu_share}
        learner = {"CPU": self.cpu_share * self.learner_weight, "GPU": float(self.gpu)}
        if self.learners == 0:
            driver = learner
        elif self.shards == 0:
            driver = shard
        else:
            driver = {"CPU": 0.0}
        return [driver, *[shard] * self.shards, *[learner] * self.learners]


class ResolvedRun(NamedTuple):
    """The result of `resolve_run`."""

    requested: Settings  # with a seed; checkpoints store these, so they load on any cluster
    settings: Settings  # also with the shard count, thread count and device for this cluster
    placement: Placement


def resolve_run(settings: Settings, batch_bytes: int) -> ResolvedRun:
    """Draw a seed if `settings` has none, and place the run on the connected cluster.

    Args:
        settings: The run's settings.
        batch_bytes: The size of one update's rollouts.

    Raises:
        ConfigError: The cluster lacks the CPUs, GPUs or memory.
    """
    if settings.seed is None:
        settings = settings.model_copy(update={"seed": secrets.randbelow(MAX_SEED)})
    cluster = ClusterResources.query()
    is_trial = ray.util.get_current_placement_group() is not None
    placement = compute_placement(settings, cluster, is_trial)
    check_memory(settings, placement, cluster, batch_bytes)

    data = settings.model_dump()
    data["shards"]["count"] = placement.shards
    data["learners"]["threads"] = placement.threads
    if not placement.gpu:  # with a GPU, the learner resolves `auto` itself
        data["learners"]["device"] = "cpu"
    return ResolvedRun(
        settings, validate_settings(data), placement.drop_unneeded_reservations(cluster)
    )


def compute_placement(
    settings: Settings, cluster: ClusterResources, trial: bool = False
) -> Placement:
    """Return the placement of a training run. The world count and batch size are never changed.

    Args:
        settings: The run's settings. Shard and thread counts that are None are chosen here.
        cluster: The resources available to the run.
        trial: Whether the run is a Tune trial. A trial shares the cluster, so its learner has one
            thread by default, and reserves CPUs for the threads that it has.

    Raises:
        ConfigError: `cluster` lacks the CPUs, the GPUs, or the memory for the processes and worlds.
    """
    learners = settings.learners
    learner_count = max(learners.count, 1)
    uses_gpu = learners.device != "cpu" and cluster.gpus > 0
    if (uses_gpu or learners.device == "gpu") and cluster.gpus < learner_count:
        unit = "GPU" if learner_count == 1 else "GPUs"
        raise ConfigError(
            f"learners.device={learners.device} with learners.count={learners.count} needs"
            f" {learner_count} {unit}, and there are {cluster.gpus}."
            " Set learners.device=cpu, or reduce learners.count."
        )
    node_cpus = cluster.max_node_cpus or cluster.cpus
    if (learners.threads or 0) > node_cpus > 0:
        raise ConfigError(
            f"learners.threads={learners.threads} needs that many CPUs on one node,"
            f" but the largest node has {node_cpus}."
        )
    uses_cuda = uses_gpu and cluster.cuda  # Ray also counts GPUs that torch cannot use, as Apple's

    shard_count = settings.shards.count
    if shard_count is None:
        shard_count = max(_choose_shard_count(settings, cluster.cpus, uses_cuda), learners.count)
    # At lag 0 the shards are idle during an update, and the learners can use their CPUs.
    busy_shard_count = shard_count if settings.lag else 0
    idle_shard_count = shard_count - busy_shard_count
    free_cpus = min((cluster.cpus - busy_shard_count) // learner_count, node_cpus, MAX_AUTO_THREADS)
    thread_count = learners.threads or (1 if uses_cuda or trial else max(1, free_cpus))

    learner_weight = max(1, thread_count - idle_shard_count // learner_count) if trial else 1
    worker_count = shard_count + learner_count * learner_weight
    if shard_count == 0 and learners.count > 0:  # the driver samples
        worker_count += 1
    placement = Placement(
        shards=shard_count,
        learners=learners.count,
        gpu=(learners.gpu_share or 1) if uses_gpu else 0,
        threads=thread_count,
        cpu_share=_compute_cpu_share(worker_count, cluster),
        learner_weight=learner_weight,
    )
    check_memory(settings, placement, cluster, rollout_bytes=0)
    return placement


def compute_shard_placement(settings: Settings, cluster: ClusterResources) -> Placement:
    """Return a placement with shards and no learner, for a rating."""
    shard_count = settings.shards.count
    if shard_count is None:
        shard_count = max(1, min(cluster.cpus, settings.env.worlds, settings.rating.episodes))
    cpu_share = _compute_cpu_share(max(shard_count, 1), cluster)
    placement = Placement(shards=shard_count, learners=0, gpu=0, threads=1, cpu_share=cpu_share)
    check_memory(settings, placement, cluster, rollout_bytes=0)
    return placement


def _choose_shard_count(settings: Settings, cpu_count: int, uses_cuda: bool) -> int:
    world_count = settings.env.worlds
    if min_worlds := settings.env.options.min_worlds_per_shard:
        # An update costs several times as much as sampling, so a CPU learner gets most CPUs.
        shard_cpus = cpu_count - 1 if uses_cuda else cpu_count // 4
        return max(1, min(shard_cpus, world_count // min_worlds))
    shard_cpus = max(1, cpu_count if uses_cuda or not settings.lag else ceil(cpu_count * 3 / 4))
    # The largest shard determines the rollout time, so use the fewest shards of that size.
    return ceil(world_count / ceil(world_count / shard_cpus))


def _compute_cpu_share(worker_count: int, cluster: ClusterResources) -> float:
    if cluster.cpus < 1:
        raise ConfigError("the run needs at least 1 CPU, but this Ray cluster has 0.")
    return compute_resource_share(worker_count, cluster.cpus)


def compute_resource_share(process_count: int, device_count: int) -> float:
    """Return the fraction of a device for each process, so that none spans two devices."""
    return floor(RESOURCE_PRECISION / ceil(process_count / device_count)) / RESOURCE_PRECISION


def estimate_memory_bytes(
    settings: Settings, placement: Placement, rollout_bytes: int
) -> tuple[float, float]:
    """Return the bytes that the processes need, and the bytes that worlds and rollouts need."""
    env_bytes = settings.env.worlds * settings.env.options.bytes_per_world
    process_count = 1 + placement.shards + placement.learners
    return process_count * PROCESS_BYTES, env_bytes + rollout_bytes * ROLLOUT_COPIES


def check_memory(
    settings: Settings, placement: Placement, cluster: ClusterResources, rollout_bytes: int
) -> None:
    """Raise ConfigError if a run with batches of `rollout_bytes` exceeds the cluster's memory."""
    process_bytes, data_bytes = estimate_memory_bytes(settings, placement, rollout_bytes)
    total_bytes = process_bytes + data_bytes
    if total_bytes > cluster.memory:
        available = f"the cluster has {cluster.memory / GB:,.1f} GB of memory"
        if process_bytes > data_bytes:
            raise ConfigError(
                f"shards.count={placement.shards} needs {process_bytes / GB:,.1f} GB for its"
                f" processes, but {available}. Reduce shards.count."
            )
        raise ConfigError(
            f"env.worlds={settings.env.worlds} with rollout_length={settings.rollout_length} needs"
            f" {total_bytes / GB:,.1f} GB, but {available}. Reduce env.worlds or rollout_length."
        )
    if rollout_bytes > cluster.object_store:
        raise ConfigError(
            f"a batch needs {rollout_bytes / GB:,.1f} GB, but Ray's object store has"
            f" {cluster.object_store / GB:,.1f} GB. Reduce env.worlds or rollout_length."
        )


def wait_for_resources(placement: Placement) -> None:
    """Wait until the resources of `placement`'s actors are free.

    Ray would leave an actor pending indefinitely if other jobs hold its resources.

    Raises:
        ConfigError: They are not free after `RESOURCE_TIMEOUT_SECONDS`.
    """
    if ray.util.get_current_placement_group():  # Tune has reserved them for this trial
        return
    actor_bundles = placement.get_bundles()[1:]
    deadline = time.monotonic() + RESOURCE_TIMEOUT_SECONDS
    for resource in ("CPU", "GPU"):
        required = sum(bundle.get(resource, 0) for bundle in actor_bundles)
        while required and (free := ray.available_resources().get(resource, 0)) < required - 1e-6:
            if time.monotonic() > deadline:
                raise ConfigError(
                    f"the run needs {required:g} {resource}, but only {free:g} of"
                    f" {ray.cluster_resources()[resource]:g} is free after"
                    f" {RESOURCE_TIMEOUT_SECONDS} seconds. Other jobs hold the rest."
                )
            time.sleep(0.2)
