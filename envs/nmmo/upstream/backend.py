"""The `Backend` that runs the nmmo package, one world at a time."""

import numpy as np

from warband.common.errors import ConfigError
from warband.envs.base import Arrays, concatenate_tables
from warband.envs.nmmo.backend import Backend
from warband.envs.nmmo.curriculum import Curriculum
from warband.envs.nmmo.layout import ENTITY, Tables, Tick
from warband.envs.nmmo.options import NmmoOptions
from warband.envs.nmmo.tasks import TaskFactory
from warband.envs.nmmo.upstream.task_evaluator import UpstreamTaskEvaluator
from warband.envs.nmmo.upstream.world import UpstreamWorld


class UpstreamBackend(Backend):
    """Owns `world_count` nmmo realms. Call `set_tasks` before any other method."""

    def __init__(self, options: NmmoOptions, world_count: int):
        self.worlds = [UpstreamWorld(options) for _ in range(world_count)]

    def set_tasks(self, options: NmmoOptions, make_task_fn: TaskFactory | None) -> None:
        """Replace the tasks with those of `make_task_fn` or, if it is None, of `options`."""
        custom_tasks = [list(make_task_fn()) if make_task_fn else None for _ in self.worlds]
        object_ids = [id(task) for tasks in custom_tasks for task in tasks or ()]
        if len(set(object_ids)) < len(object_ids):
            raise ConfigError(
                "make_task_fn returned the same Task object twice. It is called once per world,"
                " and must build new tasks on each call."
            )
        self.task_evaluators = [
            UpstreamTaskEvaluator(world, options, Curriculum(options), tasks)
            for world, tasks in zip(self.worlds, custom_tasks, strict=True)
        ]
        self._seize_targets = options.seize_targets

    @property
    def curricula(self) -> list[Curriculum]:
        return [evaluator.curriculum for evaluator in self.task_evaluators]

    def start_episode(self, world_index: int, seed: int) -> None:
        self.worlds[world_index].start_episode(seed, self._seize_targets)
        self.task_evaluators[world_index].start_episode(seed)

    def step(self, actions: np.ndarray) -> Tick:
        players = np.zeros(actions.shape[:2], ENTITY)
        events, rewards = [], []
        for world_index, world in enumerate(self.worlds):
            result = world.step(actions[world_index])
            for entities in (world.entities[world.entities["id"] > 0], result.dead_players):
                players[world_index, entities["id"] - 1] = entities
            events.append(result.events)
            rewards.append(self.task_evaluators[world_index].compute_rewards(result))
        event_counts = np.array([len(world_events) for world_events in events])
        return Tick(players, _stack_with_padding(events), event_counts, np.array(rewards))

    def get_attempts(self, player_mask: np.ndarray) -> Arrays:
        tables = []
        for world_index in np.flatnonzero(player_mask.any(axis=1)):
            player_ids = np.flatnonzero(player_mask[world_index]) + 1
            if attempts := self.task_evaluators[world_index].get_attempts(player_ids):
                tables.append(attempts | {"world": np.full(len(attempts["agent"]), world_index)})
        return concatenate_tables(tables)

    def respawn(self, player_mask: np.ndarray) -> None:
        for world_index, agent_index in np.argwhere(player_mask).tolist():
            self.worlds[world_index].respawn_player(agent_index + 1)
            self.task_evaluators[world_index].start_life(agent_index + 1)

    def get_tables(self) -> Tables:
        return Tables(
            np.array([world.tick for world in self.worlds]),
            np.array([world.tiles for world in self.worlds], np.uint8),
            _stack_with_padding([world.entities for world in self.worlds]),
            _stack_with_padding([world.items for world in self.worlds]),
        )

    def get_task_observations(self) -> tuple[np.ndarray, np.ndarray]:
        encodings = np.array([evaluator.encodings for evaluator in self.task_evaluators])
        progress = np.array([evaluator.progress for evaluator in self.task_evaluators])
        return encodings, progress


def _stack_with_padding(tables: list[np.ndarray]) -> np.ndarray:
    batch = np.zeros((len(tables), max(map(len, tables))), tables[0].dtype)
    for padded_table, table in zip(batch, tables, strict=True):
        padded_table[: len(table)] = table
    return batch
