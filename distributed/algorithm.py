"""The training loop as an RLlib `Algorithm`, for any `Trainer` and `Sampler`."""

import os
import tempfile
from collections.abc import Sequence
from dataclasses import asdict
from math import nan
from time import perf_counter
from typing import Any, Self

from ray import tune
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.callbacks.utils import make_callback
from ray.rllib.core import COMPONENT_OPTIMIZER, COMPONENT_RL_MODULE, DEFAULT_MODULE_ID
from ray.rllib.utils import force_list

from warband.common.errors import ConfigError
from warband.common.seeding import SeedStream, derive_seed
from warband.distributed.checkpointing import (
    CheckpointLocation,
    check_resumable,
    load_checkpoint,
    resolve_checkpoint_directory,
)
from warband.distributed.cluster.connection import connect_ray
from warband.distributed.cluster.placement import (
    ClusterResources,
    Placement,
    compute_placement,
    resolve_run,
    wait_for_resources,
)
from warband.distributed.config import WarbandConfig
from warband.distributed.env_runners.group import ShardGroup
from warband.distributed.learners.group import WarbandLearnerGroup
from warband.distributed.loggers.base import MetricsLogger
from warband.distributed.loggers.wandb import check_wandb_installed
from warband.distributed.module import (
    build_module_spec,
    build_trainable_module,
    estimate_batch_bytes,
    get_policies,
)
from warband.distributed.rating import PeriodicRater
from warband.envs.base import get_only_group
from warband.policies.algorithms.registry import import_trainer_class
from warband.policies.checkpoints.compatibility import can_restore_worlds, select_compatible_weights
from warband.policies.checkpoints.format import Checkpoint, Weights
from warband.policies.evaluation import record_population_episode
from warband.policies.metrics import Counters, add_rllib_metric_names, merge_summaries
from warband.policies.population.assignment import NO_FROZEN_POLICIES, FrozenPolicies, Population
from warband.policies.population.self_play import OpponentPoolManager
from warband.policies.results import summarize_results
from warband.tune_configs import Settings
from warband.tune_configs.validation import validate_settings

MAX_CLIP_STEPS = 2000


class WarbandAlgorithm(Algorithm):
    """Schedules sampling on the shards and updates on the learners.

    One `train()` is one update. Its result has `done` set once a `stop` limit is reached.

    Args:
        config: A `WarbandConfig`, or a dict for its `update_from_dict`.
        frozen: Frozen players by name. Any other frozen player is read from its checkpoint.

    Attributes:
        settings: With the seed drawn, and the shard count, thread count and device chosen.
        last_metrics: The last result, without the additions of RLlib and Tune.
        last_clip: The GIF of the last update's evaluation, if W&B is to get one.
    """

    config: WarbandConfig
    settings: Settings
    placement: Placement
    env_runner_group: ShardGroup
    learner_group: WarbandLearnerGroup
    last_metrics: dict[str, Any]
    last_clip: bytes | None
    _sampling_weights: Weights  # the weights that collect the next update's rollout
    _module: Any
    _logdir: Any
    _loggers: Sequence[MetricsLogger] = ()

    # Setup and teardown

    def __init__(
        self, config: Any = None, frozen: FrozenPolicies = NO_FROZEN_POLICIES, **kwargs: Any
    ):
        config = self._prepare_run(config, frozen)
        connect_ray(config.settings)
        super().__init__(config=config, **kwargs)

    @classmethod
    def get_default_config(cls) -> WarbandConfig:
        return WarbandConfig(cls)

    @classmethod
    def default_resource_request(cls, config: Any) -> tune.PlacementGroupFactory:
        """Return the resources that Tune reserves for a trial with `config`."""
        settings = cls.get_default_config().update_from_dict(config).settings
        placement = compute_placement(settings, ClusterResources.query(), trial=True)
        return tune.PlacementGroupFactory(placement.get_bundles())

    def reset_config(self, new_config: Any, frozen: FrozenPolicies = NO_FROZEN_POLICIES) -> bool:
        """Start a new run. The actors are reused if its placement is the same."""
        self._close_loggers()
        self.config = self._prepare_run(new_config, frozen)
        self._iteration = 0
        self.setup(self.config)
        return True

    def setup(self, config: Any) -> None:
        """Start the actors. RLlib's version builds connectors, and starts actors one at a time."""
        previous_placement = getattr(self, "placement", None)
        settings = self.config.settings
        batch_bytes = estimate_batch_bytes(settings, self.population, get_policies(self._module))
        self._requested_settings, self.settings, self.placement = resolve_run(settings, batch_bytes)
        actor_config = config.copy(copy_frozen=False).set_all(self.settings)
        actor_config.frozen = self.population.frozen
        self.evaluation_config = self.config
        self._config_dict = self._original_config_dict | self.config.to_dict()
        self.callbacks = [callback() for callback in force_list(config.callbacks_class)]
        self._set_up_metrics()
        self.counters = Counters()
        self._pool_manager = OpponentPoolManager(
            self.settings.self_play, self.settings.seed, self.population.pool_owners
        )
        try:
            self._start_actors(actor_config, reuse=self.placement == previous_placement)
        except BaseException:
            self.cleanup()
            raise
        self.device = self.learner_group.device
        device_type = "gpu" if self.device.startswith("GPU") else "cpu"
        self.settings = actor_config.set({"learners.device": device_type}).settings
        # A Tune trial that is paused or restored keeps its id, and so its W&B run.
        run_id = self.trial_id if self._trial_info else None
        self._loggers = [cls(self.settings, run_id) for cls in config.logger_classes]
        self.set_weights(self._initial_weights)
        self._pool_manager.initialize_pools(self._weights, 0, {})
        self._run_callbacks("on_algorithm_init", metrics_logger=self.metrics)

    def cleanup(self) -> None:
        """Stop the actors, and close the loggers."""
        if shards := getattr(self, "env_runner_group", None):
            shards.stop()
        if self.learner_group is not None:
            self.learner_group.shutdown()
        self._close_loggers()

    def _prepare_run(self, config: Any, frozen: FrozenPolicies) -> Any:
        """Do all the setup and validation that needs no Ray, and return `config` as an object."""
        # Results repeat it, so that they keep the dotted keys of a search space.
        self._original_config_dict = dict(config) if isinstance(config, dict) else {}
        if isinstance(config, dict):
            config = self.get_default_config().update_from_dict(config)
        config.validate()
        self.settings = settings = config.settings
        settings.check_trainable()
        check_wandb_installed(settings)
        env_info = settings.env.get_info()
        self.groups = dict(env_info.groups)
        self.rules_version = env_info.rules_version
        self._statistic_bounds = env_info.statistic_bounds
        self.population = Population(settings.build_population_spec(), self.groups, frozen)
        trainable_groups = self.population.trainable_groups
        if not trainable_groups:
            raise ConfigError("population has no learning policy: add one, as in {name: learner}.")

        self._module_spec = build_module_spec(settings, self.population)
        self._module = build_trainable_module(settings, self.population)
        policies = get_policies(self._module)
        trainer_class = import_trainer_class(settings.algorithm.id, settings.algorithm.options)
        for policy in policies.values():
            trainer_class.check_supported(policy, settings)
            if policy.network.memory_size:
                settings.check_bptt_steps()
        self._initial_weights: Weights = {}
        if settings.init_from:
            self._initial_weights = self.extract_weights(Checkpoint.load(settings.init_from))
        if settings.wandb.clips:  # raises if the environment cannot be rendered
            population = self.population.for_evaluation()
            record_population_episode(population, policies, episode=0, seed=0, max_steps=0)
        self._rater = PeriodicRater(settings, self.population)
        if settings.rating.every_steps:  # raises if the rating settings do not fit
            self._rater.create_tournament({name: {} for name in trainable_groups})
        return config

    def _start_actors(self, config: WarbandConfig, reuse: bool) -> None:
        if reuse:
            self.env_runner_group.rebuild(config)
            self.learner_group.rebuild(config, self._module_spec)
        else:
            self.cleanup()
            wait_for_resources(self.placement)
            self.env_runner_group = ShardGroup(config, self.placement)
            self.env_runner_group.build()
            self.learner_group = WarbandLearnerGroup(config, self._module_spec, self.placement)
        self.env_runner_group.wait_until_built()

    def _close_loggers(self) -> None:
        loggers, self._loggers = self._loggers, ()
        for logger in loggers:
            logger.close()

    # Training

    @property
    def progress(self) -> float:
        """From 0 to 1, by the nearest `stop` limit."""
        counters = self.counters
        return self.settings.stop.compute_progress(
            counters.env_steps, counters.agent_steps, counters.updates, counters.train_seconds
        )

    def step(self) -> dict[str, Any]:
        """Run one update and the evaluation and rating that are due, and return the metrics."""
        start_time = perf_counter()
        previous_env_steps = self.counters.env_steps
        self.training_step()
        metrics = self.last_metrics
        try:
            for name, interval, measure in (
                ("evaluation", self.settings.eval.every_steps, self.evaluate),
                ("rating", self.settings.rating.every_steps, self._get_ratings_by_name),
            ):
                if (
                    interval
                    and self.counters.env_steps // interval > previous_env_steps // interval
                ):
                    measurement_start_time = perf_counter()
                    metrics[name] = measure()
                    metrics["seconds"][name] = perf_counter() - measurement_start_time
            self.last_clip = self._record_clip() if "evaluation" in metrics else None
        finally:  # the update is complete even if its evaluation fails, so its metrics must be too
            metrics["seconds"]["total"] = perf_counter() - start_time
            self.counters.train_seconds += metrics["seconds"]["total"]
            metrics |= asdict(self.counters)
        for logger in self._loggers:
            logger.log(metrics, self.last_clip)
        return add_rllib_metric_names(metrics) | {
            "num_env_steps_sampled_lifetime": self.counters.env_steps,
            "done": self.progress >= 1,
        }

    def training_step(self) -> None:
        """Collect one batch and update on it. At lag 1, the next batch is collected meanwhile."""
        shards, pool_manager = self.env_runner_group, self._pool_manager
        update_index = self.counters.updates
        lag = self.settings.lag
        previous_weights = self._weights
        samples = shards.collect_samples(
            self._sampling_weights | pool_manager.pools,
            update_index,
            version=max(update_index - lag, 0),
        )
        if lag:
            pool_manager.refresh_pools(previous_weights, update_index)
            shards.start_sampling(
                previous_weights | pool_manager.pools, update_index + 1, version=update_index
            )
        timesteps = {"updates": update_index, "progress": self.progress}
        reports = self.learner_group.update(batch_refs=samples, timesteps=timesteps)

        # These come first, so that a checkpoint after an interrupt matches the new weights.
        self._sampling_weights = previous_weights if lag else self._weights
        self.counters.updates += 1
        self.counters.env_steps += sum(report["env_steps"] for report in reports)
        self.counters.agent_steps += sum(report["agent_steps"] for report in reports)
        pool_manager.record_outcomes(games for report in reports for games in report["games"])
        if not lag:
            pool_manager.refresh_pools(self._weights, update_index + 1)
        self.last_metrics = self._merge_reports(reports, shard_count=len(samples))

    def _merge_reports(self, reports: list[dict[str, Any]], shard_count: int) -> dict[str, Any]:
        """Return an update's metrics, given each learner's report."""
        shards = self.env_runner_group
        reward_sum = sum(report["rewards"]["sum"] for report in reports)
        reward_count = sum(report["rewards"]["count"] for report in reports)
        return merge_summaries([report["summary"] for report in reports]) | {
            "reward_per_step": reward_sum / reward_count if reward_count else nan,
            **self._pool_manager.get_metrics(),
            "learners": reports[0]["losses"],
            "seconds": {
                phase: max(report["seconds"][phase] for report in reports)
                for phase in reports[0]["seconds"]
            },
            "cluster": {
                "shards": shard_count,
                "lag": shards.lag,
                "dropped_rollouts": shards.dropped_rollout_count,
                "shard_restarts": shards.restart_count,
                "learner_restarts": self.learner_group.restart_count,
                "gpu_bytes": max(report["gpu_bytes"] for report in reports),
            },
        }

    # Evaluation

    def evaluate(self, parallel_train_future: Any = None) -> dict[str, Any]:
        """Play `eval.episodes` new episodes on the shards, and return their summary.

        Training is not affected.
        """
        self._run_callbacks("on_evaluate_start", metrics_logger=self.metrics)
        results = self.env_runner_group.play_episodes(
            "evaluate",
            self.settings.eval.episodes,
            weights=self._weights,
            seed=self._derive_evaluation_seed(),
        )
        summary = add_rllib_metric_names(summarize_results(results, True, self._statistic_bounds))
        self._run_callbacks(
            "on_evaluate_end", metrics_logger=self.metrics, evaluation_metrics=summary
        )
        return summary

    def rate(self) -> dict[str, Any]:
        """Rate the trainable policies on the shards, as `warband rate` would."""
        return self._rater.rate(self._weights, self.env_runner_group)

    def _get_ratings_by_name(self) -> dict[str, Any]:
        """Return the ratings as nested dicts, because Tune and W&B do not look into lists."""
        return {player.pop("name"): player for player in self.rate()["players"]}

    def _derive_evaluation_seed(self) -> int:
        stream = SeedStream.EVALUATION_IN_TRAINING
        return derive_seed(self.settings.seed or 0, stream, self.counters.updates)

    def _record_clip(self) -> bytes | None:
        """Return the first episode of this update's evaluation as a GIF, if W&B is to get it."""
        if not (self.settings.wandb.project and self.settings.wandb.clips):
            return None
        from warband.envs.rendering.video import encode_gif

        policies = {name: self.get_module(name).policy for name in self._weights}
        population = self.population.for_evaluation()
        seed = self._derive_evaluation_seed()
        return encode_gif(record_population_episode(population, policies, 0, seed, MAX_CLIP_STEPS))

    # Weights and checkpoints

    @property
    def _weights(self) -> Weights:
        return self.learner_group.state[COMPONENT_RL_MODULE]

    def get_weights(self, policies: Any = None) -> Weights:
        """Return the latest weights of the named `policies`, or of all trainable ones."""
        return {name: dict(self._weights[name]) for name in policies or self._weights}

    def set_weights(self, weights: Weights) -> None:
        """Replace the weights of the policies that `weights` names."""
        self.learner_group.load_learner_state({COMPONENT_RL_MODULE: weights})
        if not self.env_runner_group.has_pending_samples:
            self._sampling_weights = self._weights

    def extract_weights(self, checkpoint: Checkpoint) -> Weights:
        """Return `checkpoint`'s weights for this run's policies, or raise CheckpointError."""
        return select_compatible_weights(
            checkpoint, self.settings, self.population.trainable_groups, self.groups
        )

    def get_module(self, module_id: str = DEFAULT_MODULE_ID) -> Any:
        """Return a policy's module on the CPU, with the latest weights.

        `module_id` may be omitted if there is only one trainable policy.
        """
        if module_id == DEFAULT_MODULE_ID:
            module_id = get_only_group({name: name for name in self._weights})
        self._module[module_id].set_state(self._weights[module_id])
        return self._module[module_id]

    def create_checkpoint(self, include_worlds: bool = True) -> Checkpoint:
        """Return the run's state.

        Without `include_worlds` it calls no actor, so it works after any failure.
        """
        worlds = {}
        if include_worlds:
            worlds = self.env_runner_group.get_env_state(self.counters.updates)
        return Checkpoint(
            settings=self._requested_settings.model_dump(mode="json"),
            groups=self.groups,
            policies=self.population.trainable_groups,
            rules_version=self.rules_version,
            counters=asdict(self.counters),
            weights=self._weights,
            optimizer=self.learner_group.state[COMPONENT_OPTIMIZER],
            sampling_weights=self._sampling_weights | self._pool_manager.pools,
            worlds=worlds,
            frozen=dict(self.population.frozen),
        )

    def restore_checkpoint(self, checkpoint: Checkpoint) -> None:
        """Resume from `checkpoint`. Its worlds are restored only if their settings and rules match.

        Raises:
            CheckpointError: It has another algorithm, network, method or set of policies, or is a
                snapshot.
        """
        settings = self.settings
        weights = self.extract_weights(checkpoint)
        check_resumable(checkpoint, settings, self.population.trainable_groups, self._weights)
        self.env_runner_group.discard_pending_samples()
        self.learner_group.load_learner_state(
            {COMPONENT_RL_MODULE: weights, COMPONENT_OPTIMIZER: checkpoint.optimizer}
        )
        saved_sampling_weights = {name: checkpoint.sampling_weights[name] for name in weights}
        self._sampling_weights = saved_sampling_weights if settings.lag else self._weights
        self._pool_manager.initialize_pools(
            self._weights, checkpoint.counters["updates"], checkpoint.sampling_weights
        )
        saved_pool_names = checkpoint.sampling_weights.keys() - weights.keys()
        if (
            checkpoint.worlds
            and checkpoint.rules_version == self.rules_version
            and saved_pool_names == self._pool_manager.pools.keys()
            and can_restore_worlds(checkpoint.settings, settings)
        ):
            self.env_runner_group.set_env_state(checkpoint.worlds)
        self.counters = Counters(**checkpoint.counters)
        self._iteration = self.counters.updates

    def get_state(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        """Return `create_checkpoint`'s result as a dict."""
        return self.create_checkpoint().to_state()

    def set_state(self, state: dict[str, Any]) -> None:
        """Resume from a result of `get_state`."""
        self.restore_checkpoint(Checkpoint.from_state(state))

    def save_to_path(self, path: str | os.PathLike[str] | None = None, **kwargs: Any) -> str:
        """Save a checkpoint in the local directory `path`, or a temporary one, and return that."""
        directory = resolve_checkpoint_directory(path)
        self.create_checkpoint().save(directory)
        return str(directory)

    def restore_from_path(self, path: CheckpointLocation, **kwargs: Any) -> None:
        """Resume from the checkpoint at `path`, with this run's settings."""
        self.restore_checkpoint(load_checkpoint(path))

    @classmethod
    def from_checkpoint(  # type: ignore[override]
        cls, path: CheckpointLocation, **kwargs: Any
    ) -> Self:
        """Resume from the checkpoint at `path`, with the settings that it stores."""
        checkpoint = load_checkpoint(path)
        # The initial weights and the original cluster do not affect the rest of the run.
        settings = validate_settings(checkpoint.settings | {"init_from": None, "address": None})
        algorithm = cls(WarbandConfig.from_settings(settings), checkpoint.frozen)
        algorithm.restore_checkpoint(checkpoint)
        return algorithm

    # RLlib's and Tune's hooks

    def get_auto_filled_metrics(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        """Like RLlib's version, but without copying the config, which takes milliseconds."""
        metrics = tune.Trainable.get_auto_filled_metrics(self, *args, **kwargs)
        return metrics | {"config": self._config_dict}

    def _setup_logdir(self) -> None:
        """Outside Tune, create no directory in `~/ray_results`: it would stay empty."""
        if self._storage:
            super()._setup_logdir()
        else:
            self._logdir = tempfile.gettempdir()

    def _run_callbacks(self, name: str, **kwargs: Any) -> None:
        functions = getattr(self.config, f"callbacks_{name}")
        make_callback(name, self.callbacks, functions, kwargs={"algorithm": self, **kwargs})
