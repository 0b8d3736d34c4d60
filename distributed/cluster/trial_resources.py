"""Partitions a cluster's resources among a sweep's concurrent trials."""

from dataclasses import dataclass, replace
from math import floor

from warband.distributed.cluster.placement import (
    ClusterResources,
    check_memory,
    compute_placement,
    compute_resource_share,
    estimate_memory_bytes,
)
from warband.tune_configs import Settings
from warband.tune_configs.loader import apply_changes
from warband.tune_configs.validation import validate_settings

MIN_CPUS_FOR_ACTORS = 3  # with fewer, transferring rollouts costs more time than overlap saves
ROUNDING_TOLERANCE = 1e-3


@dataclass(frozen=True)
class TrialResourcePlan:
    """An equal partition of `cluster` among `concurrency` trials."""

    cluster: ClusterResources
    concurrency: int

    def resolve_settings(self, settings: Settings) -> Settings:
        """Return `settings` with unset shard, thread and GPU options chosen for one trial."""
        cluster = self.cluster
        learners = settings.learners
        uses_gpu = learners.device != "cpu" and cluster.gpus > 0
        changes: dict[str, object] = {}
        if uses_gpu and learners.gpu_share is None and learners.count < 2:
            changes["learners.gpu_share"] = compute_resource_share(self.concurrency, cluster.gpus)
        if settings.shards.count is None:
            cpu_count = max(cluster.cpus // self.concurrency, 1)
            # Single-process GPU trials would leave the nodes without a GPU idle.
            needs_actors = learners.count > 1 or (uses_gpu and cluster.nodes > 1)
            if cpu_count < MIN_CPUS_FOR_ACTORS and not needs_actors:
                changes |= {"shards.count": 0, "learners.count": 0}
                changes["learners.threads"] = learners.threads or (1 if uses_gpu else cpu_count)
            else:
                placement = compute_placement(settings, replace(cluster, cpus=cpu_count))
                changes |= {"shards.count": placement.shards, "learners.threads": placement.threads}
        return validate_settings(apply_changes(settings.model_dump(mode="json"), changes))

    def get_bundles(self, resolved_settings: Settings) -> list[dict[str, float]]:
        """Return a trial's resource bundles, given the result of `resolve_settings`."""
        return compute_placement(resolved_settings, self.cluster, trial=True).get_bundles()


def plan_trial_resources(
    examples: list[tuple[Settings, int]], cluster: ClusterResources, max_concurrency: int
) -> TrialResourcePlan:
    """Return the plan with the highest concurrency at which every example fits.

    Args:
        examples: The settings of representative trials, each with its batch size in bytes.
        cluster: The resources to partition.
        max_concurrency: The upper limit on concurrent trials.

    Raises:
        ConfigError: An example does not fit the cluster even alone.
    """
    plan = TrialResourcePlan(cluster, max(min(max_concurrency, cluster.cpus), 1))
    while True:
        limits = [_compute_concurrency_limit(plan, *example) for example in examples]
        concurrency = max(min([plan.concurrency, *limits]), 1)
        if concurrency == plan.concurrency:
            return plan
        plan = TrialResourcePlan(cluster, concurrency)


def _compute_concurrency_limit(
    plan: TrialResourcePlan, settings: Settings, batch_bytes: int
) -> int:
    """Return how many trials with `settings` fit the cluster when `plan` resolves them."""
    cluster = plan.cluster
    resolved = plan.resolve_settings(settings)
    placement = compute_placement(resolved, cluster, trial=True)
    check_memory(resolved, placement, cluster, batch_bytes)
    limits = [floor(cluster.memory / sum(estimate_memory_bytes(resolved, placement, batch_bytes)))]
    # An automatic shard count already fits the trial's CPUs, and Tune queues any excess.
    if settings.shards.count is not None:
        trial_cpus = sum(bundle["CPU"] for bundle in placement.get_bundles())
        limits.append(floor(cluster.cpus / trial_cpus + ROUNDING_TOLERANCE))
    if trial_gpus := placement.gpu * max(placement.learners, 1):
        limits.append(floor(cluster.gpus / trial_gpus + ROUNDING_TOLERANCE))
    return min(limits)
