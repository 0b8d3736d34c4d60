"""Assigns declared tasks in a batch of worlds, and tracks their progress."""

from collections.abc import Sequence

import numpy as np

from warband.envs.base import Arrays
from warband.envs.nmmo.curriculum import Curriculum, create_task_rng
from warband.envs.nmmo.engine.programs import compile_tasks
from warband.envs.nmmo.engine.records import WorldBatch
from warband.envs.nmmo.engine.scoring import (
    ATTEMPT,
    NO_TASK,
    ScratchBuffers,
    TaskState,
    score_tasks,
)
from warband.envs.nmmo.options import NmmoOptions


class TaskEvaluator:
    """The task state of `batch`.

    With a curriculum each player has one task slot. Without one it has a slot for each task.
    """

    def __init__(self, batch: WorldBatch, options: NmmoOptions):
        self.batch = batch
        self.options = options
        world_count, player_count = batch.players.shape
        self.curricula = [Curriculum(options) for _ in range(world_count)]
        self.task_rngs = [create_task_rng(0) for _ in range(world_count)]

        tasks = self.curricula[0].tasks
        self.compiled_tasks = compile_tasks(tasks, options)
        task_records = self.compiled_tasks.tasks
        self._labels = np.array([task.label for task in tasks], str)
        # Both tables have one extra row, which the index NO_TASK (-1) selects.
        encodings = [task.compute_encoding(options.task_size) for task in tasks]
        self._task_encodings = np.array([*encodings, np.zeros(options.task_size)], float)
        self._assignee_counts = np.append(task_records["assignee_count"], 1)

        slot_shape = (world_count, player_count, 1 if options.curriculum else len(tasks))
        max_instruction_count = max(task_records["end"] - task_records["start"], default=0)
        self.state = TaskState(
            assigned_task_ids=np.full(slot_shape, NO_TASK, np.int32),
            attempts=np.zeros(slot_shape, ATTEMPT),
            event_counts=np.zeros((*slot_shape, max_instruction_count), np.int32),
            progress=np.zeros((world_count, player_count)),
        )
        self.encodings = np.zeros((world_count, player_count, options.task_size), np.float16)
        self._scratch = ScratchBuffers(
            stack=np.zeros(max_instruction_count),
            last_event=np.zeros(player_count, int),
            previous_event=np.zeros(batch.events.shape[1], int),
        )
        if not options.curriculum:  # the assignment is then the same in every world and episode
            self._assign_tasks(0, range(options.teams.count))
            self.state.assigned_task_ids[1:] = self.state.assigned_task_ids[0]
            self.encodings[1:] = self.encodings[0]
        self._score_tasks(np.zeros((0, 0)))  # scoring zero worlds triggers compilation

    def start_episode(self, world_index: int, seed: int) -> None:
        """Clear one world's progress. With a curriculum, sample its tasks from `seed`."""
        if self.options.curriculum:
            self.task_rngs[world_index] = create_task_rng(seed)
            self._assign_tasks(world_index, range(self.options.teams.count))
        for array in (self.state.attempts, self.state.event_counts, self.state.progress):
            array[world_index] = 0

    def start_lives(self, player_mask: np.ndarray) -> None:
        """Restart the individual tasks of the players in `player_mask`. Team tasks continue."""
        state = self.state
        world_indices, agent_indices = np.nonzero(player_mask)
        if self.options.curriculum and self.options.team_size == 1:
            for world_index, agent_index in np.argwhere(player_mask).tolist():
                self._assign_tasks(world_index, [agent_index])

        task_ids = state.assigned_task_ids[world_indices, agent_indices]
        player_indices, slots = np.nonzero(self._assignee_counts[task_ids] == 1)
        individual = (world_indices[player_indices], agent_indices[player_indices], slots)
        state.attempts[individual] = state.event_counts[individual] = 0
        current_ticks = self.batch.states["tick"][world_indices[player_indices]]
        state.attempts["start_tick"][individual] = current_ticks

        player_indices, _, attempts = self._gather_attempts(world_indices, agent_indices)
        total_progress = np.bincount(player_indices, attempts["progress"], len(agent_indices))
        task_counts = (task_ids != NO_TASK).sum(axis=1)
        state.progress[world_indices, agent_indices] = total_progress / task_counts.clip(min=1)

    def compute_rewards(self) -> np.ndarray:
        """Update progress from the last tick, and return its `[worlds, players]` rewards."""
        rewards = np.zeros(self.state.progress.shape)
        self._score_tasks(rewards)
        return rewards

    def get_attempts(self, player_mask: np.ndarray) -> Arrays:
        """Return the table that `Backend.get_attempts` describes."""
        world_indices, agent_indices = np.nonzero(player_mask)
        player_indices, task_ids, attempts = self._gather_attempts(world_indices, agent_indices)
        if not len(player_indices):
            return {}
        return {
            "agent": agent_indices[player_indices],
            "task": self._labels[task_ids],
            "completed": attempts["completed"],
            "progress": attempts["max_progress"],
            "world": world_indices[player_indices],
        }

    def _score_tasks(self, rewards: np.ndarray) -> None:
        if len(self._labels):
            score_tasks(self.batch, self.compiled_tasks, self.state, self._scratch, rewards)

    def _gather_attempts(
        self, world_indices: np.ndarray, agent_indices: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return `(player_indices, task_ids, attempts)`, with one element per assigned task.

        `player_indices` indexes the two arguments, which together identify players.
        """
        slot_task_ids = self.state.assigned_task_ids[world_indices, agent_indices]
        player_indices, slots = np.nonzero(slot_task_ids != NO_TASK)
        task_ids = slot_task_ids[player_indices, slots]
        assignees = agent_indices[player_indices]
        first_assignees = assignees - assignees % self._assignee_counts[task_ids]
        attempts = self.state.attempts[world_indices[player_indices], first_assignees, slots]
        return player_indices, task_ids, attempts

    def _assign_tasks(self, world_index: int, team_indices: Sequence[int]) -> None:
        """Replace the tasks and encodings of `team_indices`, which must be consecutive."""
        curriculum = self.curricula[world_index]
        team_size = self.options.team_size
        agents = slice(team_indices[0] * team_size, (team_indices[-1] + 1) * team_size)
        task_ids = self.state.assigned_task_ids[world_index]
        task_ids[agents] = NO_TASK
        for task, assignee in curriculum.assign_tasks(team_indices, self.task_rngs[world_index]):
            task_id = curriculum.task_ids[task.label]
            slot = 0 if curriculum.mode else task_id
            task_ids[assignee[0] - 1 : assignee[-1], slot] = task_id
        encoding_sums = np.array(
            [self._task_encodings[ids].sum(axis=0) for ids in task_ids[agents]]
        )
        task_counts = (task_ids[agents] != NO_TASK).sum(axis=1, keepdims=True)
        self.encodings[world_index, agents] = encoding_sums / task_counts.clip(min=1)
