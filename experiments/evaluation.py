"""`evaluate`: plays new episodes with a trained policy, without Ray."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from warband.common.filesystem import Location
from warband.envs.base import STEP_LIMIT_COLUMN
from warband.experiments.arguments import normalize_overrides
from warband.experiments.loading import load_checkpoint_setup
from warband.experiments.output_files import validate_output_path, write_output_file
from warband.experiments.tables import Table
from warband.policies.results import INDEX_COLUMNS, Results, compute_world_means, summarize_results

MAX_SINGLE_THREAD_ROWS = 64  # up to this batch size, waking more torch threads costs time


@dataclass(frozen=True)
class EvaluationStepCompleted:
    """The episodes in progress have advanced by one step.

    Attributes:
        finished_episodes: The number of episodes that have ended.
        total_episodes: The number of episodes to play.
        steps: The step count of the episodes in progress.
    """

    finished_episodes: int
    total_episodes: int
    steps: int


@dataclass(frozen=True)
class EvaluationResult:
    """The result of `evaluate`.

    Attributes:
        statistics: `episodes`, `return`, `length` and the environment's other statistics, each
            mean with its 95% interval as `NAME_ci95`.
        env_id: The environment that was played.
        checkpoint: The path or URI of the checkpoint that was loaded.
        greedy: Whether the policy took its most likely actions instead of sampling.
        max_episode_steps: `eval.max_episode_steps`, if it applies to the environment.
    """

    statistics: dict[str, Any]
    env_id: str
    checkpoint: str
    greedy: bool
    max_episode_steps: int | None

    def to_dict(self) -> dict[str, Any]:
        """Return the object that `warband eval --json` prints."""
        metadata = {"env": self.env_id, "checkpoint": self.checkpoint, "greedy": self.greedy}
        if self.max_episode_steps is not None:
            metadata["max_episode_steps"] = self.max_episode_steps
        return self.statistics | metadata


def evaluate(
    source: Location,
    overrides: str | Iterable[str] = (),
    *,
    episodes: int | None = None,
    csv_path: Location | None = None,
    on_progress: Callable[[EvaluationStepCompleted], None] | None = None,
) -> EvaluationResult:
    """Play new episodes with a trained policy, and return their statistics.

    Args:
        source: The directory of a run or a checkpoint.
        overrides: Changes to `seed`, `population`, `env.*` or `eval.*`, each as `key=value`.
        episodes: The number of episodes. The default is the run's `eval.episodes`.
        csv_path: A `.csv` file to write, with one row per episode.
        on_progress: Called after each step.

    Raises:
        ConfigError: If an override is invalid or has no effect on an evaluation.
        CheckpointError: If the checkpoint is missing, damaged or does not fit the environment.
        RunDirectoryError: If `csv_path` is not writable.
    """
    overrides = normalize_overrides(overrides)
    if episodes is not None:
        overrides.append(f"eval.episodes={episodes}")
    output_path = validate_output_path(csv_path, [".csv"]) if csv_path else None
    population, policies, seed, location, settings = load_checkpoint_setup(source, overrides)
    episode_count = settings.eval.episodes

    import torch

    from warband.policies.evaluation import EvaluationProgress, run_evaluation, start_evaluation
    from warband.policies.threads import use_torch_threads

    def report_progress(progress: EvaluationProgress) -> None:
        if on_progress:
            on_progress(
                EvaluationStepCompleted(progress.finished_episodes, episode_count, progress.steps)
            )

    evaluation = start_evaluation(population, policies, range(episode_count), seed)
    is_small_batch = all(
        not spec.has_images and spec.agents * settings.eval_world_count <= MAX_SINGLE_THREAD_ROWS
        for spec in population.groups.values()
    )
    with use_torch_threads(1 if is_small_batch else torch.get_num_threads()):
        results = run_evaluation(evaluation, report_progress)
    if output_path:
        write_output_file(output_path, build_episode_table(results, episode_count).to_csv())
    bounds = settings.env.get_info().statistic_bounds
    statistics = summarize_results(results, intervals=True, bounds=bounds)
    has_step_limit = f"{STEP_LIMIT_COLUMN}_rate" in statistics
    return EvaluationResult(
        statistics,
        settings.env.id,
        location,
        settings.eval.greedy,
        max_episode_steps=settings.eval.max_episode_steps if has_step_limit else None,
    )


def build_episode_table(results: Results, episode_count: int) -> Table:
    """Return one row per episode. A column's mean is the statistic of the same name."""
    player_means = {
        name: compute_world_means(table) for name, table in results.lives.items() if table
    }
    columns: dict[str, list[Any]] = {"episode": list(range(episode_count))}
    for section, tables in {"groups": results.episodes, "players": player_means}.items():
        tables_by_prefix = {"": next(iter(tables.values()), {})}
        if len(tables) > 1:
            tables_by_prefix |= {f"{section}.{name}.": table for name, table in tables.items()}
        for prefix, table in tables_by_prefix.items():
            for key in (key for key in table if key not in INDEX_COLUMNS):
                cells = np.full(episode_count, None)
                cells[table["world"]] = (table[key] + 0).tolist()  # converts True to 1
                columns[prefix + key] = cells.tolist()
    return Table(list(columns), [list(row) for row in zip(*columns.values(), strict=True)])
