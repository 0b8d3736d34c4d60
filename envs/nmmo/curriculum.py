"""Assigns declared tasks to the teams of one world."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from warband.envs.nmmo.options import NmmoOptions
from warband.envs.nmmo.tasks import TaskSettings

AVERAGING_RATES = np.array([1 / 20, 1 / 100])  # of the fast and the slow moving average
EXPLORATION_FRACTION = 0.2  # the probability mass that depends only on the tasks' weights


def create_task_rng(seed: int) -> np.random.Generator:
    """Return an episode's generator for sampling tasks, independent of the game's generator."""
    return np.random.default_rng([seed, 1])


class TaskAssignment(NamedTuple):
    task: TaskSettings
    assignee: tuple[int, ...]  # the ids of the players that share this copy of the task


class Curriculum:
    """Selects tasks by weight or by learning progress, as `options.curriculum` specifies.

    Learning progress is the difference between a fast and a slow moving average of a task's
    results, as in Kanitscheider et al. (2021), "Multi-task curriculum learning in a complex,
    visual, hard-exploration domain: Minecraft".
    """

    def __init__(self, options: NmmoOptions):
        self.mode = options.curriculum
        self.teams = options.teams
        self.tasks = [
            task for task in options.declared_tasks if options.held_out or not task.held_out
        ]
        self.task_ids = {task.label: task_id for task_id, task in enumerate(self.tasks)}
        self.weights = np.array([task.weight for task in self.tasks])
        self.averages = np.zeros((len(AVERAGING_RATES), len(self.tasks)))
        self.attempt_counts = np.zeros(len(self.tasks), np.int64)
        self._eligible_task_ids = [
            np.flatnonzero([bool(self.teams.get_assignees(task, index)) for task in self.tasks])
            for index in range(self.teams.count)
        ]

    def assign_tasks(
        self, team_indices: Sequence[int], rng: np.random.Generator
    ) -> list[TaskAssignment]:
        """Sample one eligible task for each team or, without a curriculum, assign all of them."""
        assignments = []
        weights = self.compute_probabilities() if self.mode else self.weights
        for team_index in team_indices:
            task_ids = self._eligible_task_ids[team_index]
            if self.mode and len(task_ids):
                probabilities = weights[task_ids] / weights[task_ids].sum()
                task_ids = rng.choice(task_ids, size=1, p=probabilities)
            for task_id in task_ids:
                task = self.tasks[task_id]
                assignees = self.teams.get_assignees(task, team_index)
                assignments += [TaskAssignment(task, assignee) for assignee in assignees]
        return assignments

    def compute_probabilities(self) -> np.ndarray:
        """Return the sampling probability of each of `tasks`."""
        base_probabilities = self.weights / self.weights.sum()
        priorities = self.weights * np.abs(self.averages[0] - self.averages[1])
        if self.mode != "progress" or priorities.sum() < 1e-12:
            return np.asarray(base_probabilities)
        return np.asarray(
            EXPLORATION_FRACTION * base_probabilities
            + (1 - EXPLORATION_FRACTION) * priorities / priorities.sum()
        )

    def record_attempt(self, label: str, progress: float) -> None:
        """Update the moving averages of the task `label` with an attempt's `progress`."""
        if self.mode == "progress" and (task_id := self.task_ids.get(label)) is not None:
            self.attempt_counts[task_id] += 1
            # Both start as the arithmetic mean, or an easy task would show false progress.
            rates = np.maximum(AVERAGING_RATES, 1 / self.attempt_counts[task_id])
            self.averages[:, task_id] += rates * (progress - self.averages[:, task_id])
