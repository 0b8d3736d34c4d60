"""Checks that need a sweep's environments and networks. They run before any trial starts."""

from itertools import product
from typing import Any

from warband.common.errors import ConfigError
from warband.common.options import suggest_name
from warband.distributed.loggers.wandb import check_wandb_installed
from warband.distributed.module import build_trainable_module, estimate_batch_bytes, get_policies
from warband.experiments.sweeps.trial import flatten_numeric_results
from warband.policies.checkpoints.compatibility import select_compatible_weights
from warband.policies.checkpoints.format import Checkpoint
from warband.policies.evaluation import evaluate_population
from warband.policies.population.assignment import Population
from warband.policies.results import summarize_results
from warband.tune_configs import Settings
from warband.tune_configs.sweep import Sweep

# The settings that determine a trial's tensor shapes and resource needs.
SHAPE_KEYS = {
    *("env", "network", "algorithm", "method", "population"),
    *("rollout_length", "bptt_steps", "shards", "learners"),
}
UNIVERSAL_METRICS = ("return", "length")  # every environment reports these


def validate_trial_shapes(sweep: Sweep, is_new: bool) -> list[tuple[Settings, int]]:
    """Build the policies of each distinct trial shape, and reject what would fail every trial.

    Args:
        is_new: Whether to check `init_from` and `sweep.metric` too. A resumed sweep has passed
            those checks.

    Returns:
        For each shape, the settings of one such trial and the size of its batch in bytes.

    Raises:
        ConfigError: If a network cannot be built, or an environment does not report the metric.
        CheckpointError: If `init_from` cannot be loaded, or does not fit a network.
    """
    examples = {}
    checked_families = set()
    for point, env_id in product(sweep.list_boundary_points(), sweep.plan.env_ids):
        settings = sweep.build_settings(point, env_id)
        shape = settings.model_dump_json(include=SHAPE_KEYS)
        if shape in examples:
            continue
        check_wandb_installed(settings)
        population = Population(settings.build_population_spec(), settings.env.get_info().groups)
        policies = get_policies(build_trainable_module(settings, population))
        examples[shape] = (settings, estimate_batch_bytes(settings, population, policies))
        if not is_new:
            continue
        if settings.init_from:
            checkpoint = Checkpoint.load(settings.init_from)
            select_compatible_weights(
                checkpoint, settings, population.trainable_groups, population.groups
            )
        family = (settings.env.id.partition("/")[0], point.method)
        if sweep.plan.metric not in UNIVERSAL_METRICS and family not in checked_families:
            checked_families.add(family)
            _check_metric(sweep.plan.metric, settings, population, policies)
    return list(examples.values())


def _check_metric(metric: str, settings: Settings, population: Population, policies: Any) -> None:
    # An environment does not declare its statistics, so this plays one episode to list them.
    results = evaluate_population(population.for_evaluation(), policies, range(1), seed=0)
    reported_metrics = flatten_numeric_results(summarize_results(results))
    if metric not in reported_metrics:
        raise ConfigError(
            f"sweep.metric={metric} is not among the results of {settings.env.id}."
            f" {suggest_name(metric, reported_metrics)}"
        )
