"""Builds the `GameState` that nmmo's predicates read.

`nmmo.Env` copies and indexes the entire event log on every tick, and builds every observation.
Here the index is updated incrementally, and an observation is built only if a predicate reads it.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from nmmo.core.observation import Observation
from nmmo.task.game_state import GameState

from warband.envs.nmmo import game
from warband.envs.nmmo.layout import ENTITY, ITEM, as_records
from warband.envs.nmmo.upstream.world import TickResult, UpstreamWorld


class TaskStart(NamedTuple):
    """When a task started. It counts ticks from `tick`, and ignores events before `event_row`."""

    tick: int
    event_row: int


class LazyMapping(Mapping[int, Any]):
    """A mapping with the keys of `keys`, which calls `compute_value` on each lookup."""

    def __init__(self, keys: Mapping[int, Any], compute_value: Callable[[int], Any]):
        self._keys = keys
        self._compute_value = compute_value

    def __getitem__(self, key: int) -> Any:
        if key not in self._keys:
            raise KeyError(key)
        return self._compute_value(key)

    def __contains__(self, key: object) -> bool:
        return key in self._keys

    def __iter__(self) -> Iterator[int]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)


class NonClearingSet(set[int]):
    """Ignores `clear`, which nmmo calls during a tick when two predicates share a `Group`."""

    def clear(self) -> None:
        pass


class EpisodeIndex:
    """The event index and the reusable `Observation` objects of one episode of `world`."""

    def __init__(self, world: UpstreamWorld):
        self.world = world
        self.event_rows_by_id: dict[int, list[int]] = defaultdict(list)
        self._observations: dict[int, Any] = {}

    @property
    def current_position(self) -> TaskStart:
        return TaskStart(self.world.tick, self.world.event_count - 1)

    def index_events(self, result: TickResult) -> None:
        """Add the events of `result`, which must be the latest tick, to `event_rows_by_id`."""
        first_row = self.current_position.event_row - len(result.events)
        _index_rows_by_id(result.events["ent_id"], self.event_rows_by_id, first_row)

    def get_observation(self, player_id: int) -> Any:
        if player_id not in self._observations:
            observation = Observation(self.world.config, player_id)
            self._observations[player_id] = observation.reset(self.world.realm.map.habitable_tiles)
        return self._observations[player_id]


class TickSnapshot:
    """A world's tables after a tick, with `dead_players` appended to the entities."""

    def __init__(self, episode_index: EpisodeIndex, dead_players: np.ndarray):
        world = self._world = episode_index.world
        self._episode_index = episode_index
        entity_table = world.get_table("Entity")
        item_table = world.get_table("Item")
        dead_rows = dead_players[:, None].view(np.int16)
        self._entity_data = np.concatenate([entity_table[entity_table[:, 0] != 0], dead_rows])
        self._item_data = item_table[item_table[:, 0] != 0]
        self._event_data = world.get_table("Event")[1 : world.event_count]
        self._entities = as_records(self._entity_data, ENTITY)
        self._items = as_records(self._item_data, ITEM)
        self._entity_rows = {id_: [row] for row, id_ in enumerate(self._entities["id"].tolist())}
        self._item_rows = _index_rows_by_id(self._items["owner_id"], defaultdict(list), 0)
        self._living_ids = NonClearingSet(world.realm.players)
        player_ids = {id_: None for id_ in self._entity_rows if id_ > 0}
        self._observations = LazyMapping(player_ids, self._get_observation)
        self._observed_ids: set[int] = set()
        self._game_states: dict[TaskStart, Any] = {}

    def get_game_state(self, start: TaskStart) -> Any:
        """Return the `GameState` for the tasks that started at `start`."""
        if start not in self._game_states:
            world = self._world
            event_rows = self._episode_index.event_rows_by_id
            self._game_states[start] = GameState(
                current_tick=world.tick - start.tick,
                config=world.config,
                spawn_pos=world.spawn_positions,
                alive_agents=self._living_ids,
                env_obs=self._observations,
                entity_data=self._entity_data,
                entity_index=self._entity_rows,
                item_data=self._item_data,
                item_index=self._item_rows,
                event_data=self._event_data,
                event_index=LazyMapping(
                    event_rows, lambda id_: _slice_rows_from(event_rows[id_], start.event_row)
                ),
                seize_status={
                    position: (holder_id, max(seized_tick - start.tick, 0))
                    for position, (holder_id, seized_tick) in world.realm.seize_status.items()
                },
                cache_result={},
            )
        return self._game_states[start]

    def release(self) -> None:
        """Remove the game states from nmmo's global caches, which would otherwise leak them."""
        for game_state in self._game_states.values():
            game_state.clear_cache()
        self._game_states.clear()

    @cached_property
    def _market(self) -> np.ndarray:
        return np.asarray(self._item_data[self._items["listed_price"] != 0])

    def _get_observation(self, player_id: int) -> Any:
        observation = self._episode_index.get_observation(player_id)
        if player_id not in self._observed_ids:
            self._observed_ids.add(player_id)
            self._update_observation(observation, player_id)
        return observation

    def _update_observation(self, observation: Any, player_id: int) -> None:
        entities = self._entities
        radius = game.VISION_RADIUS
        player = entities[self._entity_rows[player_id][0]]
        row, col = int(player["row"]), int(player["col"])
        distances = np.maximum(abs(entities["row"] - row), abs(entities["col"] - col))
        visible_rows = np.flatnonzero(distances <= radius)
        if len(visible_rows) > game.MAX_ENTITIES:  # nmmo raises on more, so keep the nearest
            is_other = entities["id"][visible_rows] != player_id
            visible_rows = visible_rows[np.lexsort((is_other, distances[visible_rows]))]
        rows, cols = slice(row - radius, row + radius + 1), slice(col - radius, col + radius + 1)
        teams = self._world.options.teams
        member_ids = teams.get_members(teams.get_team_index(player_id))
        members = entities[
            [index for id_ in member_ids for index in self._entity_rows.get(id_, ())]
        ]
        observation.update(
            self._world.tick,
            self._world.tile_map[rows, cols].reshape(game.VISION_DIAMETER**2, -1),
            self._entity_data[visible_rows[: game.MAX_ENTITIES]],
            inventory=self._item_data[self._item_rows.get(player_id, [])],
            market=self._market,
            comm=np.stack([members[name] for name in ("id", "row", "col", "message")], axis=1),
        )
        observation.entities.ids = entities["id"][visible_rows]  # not truncated, as in nmmo


def _index_rows_by_id(
    ids: np.ndarray, rows_by_id: dict[int, list[int]], first_row: int
) -> dict[int, list[int]]:
    for row, id_ in enumerate(ids.tolist(), first_row):
        rows_by_id[id_].append(row)
    return rows_by_id


def _slice_rows_from(sorted_rows: list[int], first_row: int) -> list[int]:
    return sorted_rows[bisect_left(sorted_rows, first_row) :]
