"""Evaluates one world's nmmo `Task` objects, and computes their rewards."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from nmmo.task.task_api import Task

from warband.common.errors import ConfigError
from warband.envs.base import Arrays
from warband.envs.nmmo.curriculum import Curriculum, create_task_rng
from warband.envs.nmmo.options import NmmoOptions
from warband.envs.nmmo.tasks import encode_text
from warband.envs.nmmo.upstream.predicates import build_task
from warband.envs.nmmo.upstream.states import EpisodeIndex, TaskStart, TickSnapshot
from warband.envs.nmmo.upstream.world import TickResult, UpstreamWorld


@dataclass(eq=False)
class ActiveTask:
    task: Any  # an nmmo `Task`
    label: str
    encoding: np.ndarray
    start: TaskStart = TaskStart(0, 0)  # noqa: RUF009 (it is immutable)


class UpstreamTaskEvaluator:
    """The task state of `world`. If given, `custom_tasks` replace the tasks of `curriculum`.

    Attributes:
        encodings: `[players, task_size]`, the mean over each player's tasks.
        progress: `[players]`, the mean over each player's tasks.
    """

    def __init__(
        self,
        world: UpstreamWorld,
        options: NmmoOptions,
        curriculum: Curriculum,
        custom_tasks: Sequence[Any] | None,
    ):
        self.world = world
        self.options = options
        self.curriculum = curriculum
        self.encodings = np.zeros((options.player_count, options.task_size), np.float16)
        self.progress = np.zeros(options.player_count)
        self._custom_tasks: list[ActiveTask] | None = None
        if custom_tasks is not None:
            self._custom_tasks = [self._wrap_custom_task(task) for task in custom_tasks]
        self._active_tasks: dict[ActiveTask, None] = {}  # an ordered set
        self._tasks_by_player: dict[int, list[ActiveTask]] = {}

    def start_episode(self, seed: int) -> None:
        """Assign every player's tasks. A curriculum samples them from `seed`."""
        self._episode_index = EpisodeIndex(self.world)
        self._rng = create_task_rng(seed)
        self._deactivate_tasks(list(self._active_tasks))
        player_ids = range(1, self.options.player_count + 1)
        self._tasks_by_player = {player_id: [] for player_id in player_ids}
        if self._custom_tasks is None:
            self._activate_tasks(self._create_declared_tasks(range(self.options.teams.count)))
        else:
            self._activate_tasks(self._custom_tasks)
        for player_id in player_ids:
            self._update_task_observation(player_id)

    def start_life(self, player_id: int) -> None:
        """Restart the individual tasks of a respawned player. Shared tasks continue."""
        options = self.options
        individual_tasks = [
            active for active in self._tasks_by_player[player_id] if len(active.task.assignee) == 1
        ]
        self._deactivate_tasks(individual_tasks)
        if self._custom_tasks is None and options.curriculum and options.team_size == 1:
            individual_tasks = self._create_declared_tasks([player_id - 1])
        self._activate_tasks(individual_tasks)
        self._update_task_observation(player_id)

    def compute_rewards(self, result: TickResult) -> np.ndarray:
        """Update progress, and return `[players]` rewards for those that acted on this tick."""
        rewards = [0.0] * len(self.progress)
        if not self._active_tasks:
            return np.array(rewards)
        progress = [0.0] * len(self.progress)
        self._episode_index.index_events(result)
        living_ids = self.world.realm.players.entities
        dead_ids = set(result.dead_players["id"].tolist())
        without_dead = TickSnapshot(self._episode_index, result.dead_players[:0])
        # nmmo removes dead players before it evaluates tasks, which would drop their last rewards.
        with_dead = without_dead
        if dead_ids:
            with_dead = TickSnapshot(self._episode_index, result.dead_players)
        for active in self._active_tasks:
            task = active.task
            acting_ids = [id_ for id_ in task.assignee if id_ in living_ids or id_ in dead_ids]
            if not acting_ids:
                continue
            snapshot = with_dead if dead_ids.issuperset(acting_ids) else without_dead
            task_rewards, _ = task.compute_rewards(snapshot.get_game_state(active.start))
            for player_id in acting_ids:
                reward = task_rewards.get(player_id, 0.0)
                # Death loses gold and position, which must not cancel earlier rewards.
                if not (player_id in dead_ids and reward * task.reward_multiplier < 0):
                    rewards[player_id - 1] += reward
                progress[player_id - 1] += task.progress / len(self._tasks_by_player[player_id])
        without_dead.release()
        with_dead.release()
        self.progress[:] = progress
        return np.array(rewards)

    def get_attempts(self, player_ids: np.ndarray) -> Arrays:
        """Return a `GroupStep.attempts` table for `player_ids`, without its `world` column."""
        rows = [
            (
                player_id - 1,
                active.label,
                active.task.completed,
                active.task.progress_info["max_progress"],
            )
            for player_id in player_ids.tolist()
            for active in self._tasks_by_player[player_id]
        ]
        columns = zip(*rows, strict=True)
        names = ("agent", "task", "completed", "progress")
        return {name: np.array(values) for name, values in zip(names, columns, strict=False)}

    def _create_declared_tasks(self, team_indices: Sequence[int]) -> list[ActiveTask]:
        return [
            ActiveTask(
                build_task(assignment, self.options),
                assignment.task.label,
                assignment.task.compute_encoding(self.options.task_size),
            )
            for assignment in self.curriculum.assign_tasks(team_indices, self._rng)
        ]

    def _activate_tasks(self, tasks: Iterable[ActiveTask]) -> None:
        for active in tasks:
            active.task.reset()
            active.start = self._episode_index.current_position
            self._active_tasks[active] = None
            for player_id in active.task.assignee:
                self._tasks_by_player[player_id].append(active)

    def _deactivate_tasks(self, tasks: Iterable[ActiveTask]) -> None:
        for active in tasks:
            active.task.close()
            del self._active_tasks[active]
            for player_id in active.task.assignee:
                self._tasks_by_player[player_id].remove(active)

    def _update_task_observation(self, player_id: int) -> None:
        tasks = self._tasks_by_player[player_id]
        encodings = [active.encoding for active in tasks]
        self.encodings[player_id - 1] = np.mean(encodings, axis=0, dtype=float) if tasks else 0
        total_progress = sum(active.task.progress for active in tasks)
        self.progress[player_id - 1] = total_progress / max(len(tasks), 1)

    def _wrap_custom_task(self, task: Any) -> ActiveTask:
        """Validate one result of `make_task_fn`, and derive its label and encoding."""
        if not isinstance(task, Task):
            raise ConfigError(f"make_task_fn returned a {type(task).__name__}, not an nmmo Task.")
        player_count = self.options.player_count
        task_size = self.options.task_size
        for player_id in task.assignee:
            if not 1 <= player_id <= player_count:
                raise ConfigError(
                    f"{task} is assigned to player {player_id}; valid ids are 1 to {player_count}."
                )
        if task.embedding is not None and task.embedding.shape != (task_size,):
            raise ConfigError(
                f"{task} has an embedding of shape {task.embedding.shape},"
                f" but env.task_size is {task_size}."
            )
        # Player ids are removed, so that all copies of a task share a label and an encoding.
        label = task.spec_name or re.sub(r"_(assignee:)?\([\d,]+\)", "", task.name)[1:-1]
        if task.embedding is not None:
            return ActiveTask(task, label, task.embedding)
        return ActiveTask(task, label, encode_text(label.replace("_", " "), task_size))
