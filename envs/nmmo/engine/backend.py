"""The `Backend` that runs the compiled engine."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from warband.envs.base import Arrays
from warband.envs.nmmo import game, layout
from warband.envs.nmmo.backend import Backend, iterate_field_arrays
from warband.envs.nmmo.curriculum import Curriculum
from warband.envs.nmmo.engine import records, ticks
from warband.envs.nmmo.engine.fog import build_fog_damage_table
from warband.envs.nmmo.engine.rng import pack_generator, unpack_generator
from warband.envs.nmmo.engine.task_evaluator import TaskEvaluator
from warband.envs.nmmo.engine.terrain import GRASS, convert_heights_to_materials
from warband.envs.nmmo.maps import MapSet, load_heights
from warband.envs.nmmo.options import NmmoOptions


class EngineBackend(Backend):
    """Owns the arrays of `world_count` worlds. Call `set_tasks` before any other method."""

    def __init__(self, options: NmmoOptions, world_count: int):
        map_spec = options.map_spec
        player_count = options.player_count
        npc_count = map_spec.npc_count if "npc" in options.systems else 0
        entity_table_size = records.compute_table_size(player_count + npc_count)
        item_table_size = records.compute_table_size(player_count * game.INVENTORY_CAPACITY + 2)
        max_event_count = (
            records.MAX_EVENTS_PER_PLAYER * player_count + records.MAX_EVENTS_PER_NPC * npc_count
        )
        path_cache_bytes = ((map_spec.playable_side + 1) * game.VISION_DIAMETER) ** 2 // 2 + 1

        # These have the public dtypes of `layout`. The engine uses views with extra array fields.
        self._entities = np.zeros((world_count, entity_table_size), layout.ENTITY)
        self._items = np.zeros((world_count, item_table_size), layout.ITEM)
        self._players = np.zeros((world_count, player_count), layout.ENTITY)
        self.batch = records.WorldBatch(
            states=np.zeros(world_count, records.STATE),
            rules=_build_rules(options, npc_count),
            scratch=np.zeros(1, records.SCRATCH),
            tiles=np.zeros((world_count, map_spec.side, map_spec.side), np.uint8),
            entities=self._entities.view(records.ENTITY),
            items=self._items.view(records.ITEM),
            events=np.zeros((world_count, max_event_count), layout.EVENT),
            path_cache=np.zeros((world_count, path_cache_bytes), np.uint8),
            players=self._players.view(records.ENTITY),
            seize_targets=np.zeros((world_count, 0), records.SEIZE_TARGET),
            fog=build_fog_damage_table(options),
        )

    def set_tasks(self, options: NmmoOptions) -> None:
        """Replace the tasks, and the tiles that can be seized, with those of `options`."""
        targets = [
            (row, col, 0, 0, is_landmark)
            for (row, col), is_landmark in options.seize_targets.items()
        ]
        world_count = len(self.batch.states)
        seize_targets = np.tile(np.array(targets, records.SEIZE_TARGET), (world_count, 1))
        self.options = options
        self.batch = self.batch._replace(seize_targets=seize_targets)
        self.task_evaluator = TaskEvaluator(self.batch, options)
        # Stepping zero worlds triggers compilation, which would otherwise count as training time.
        ticks.step_worlds(self.batch, np.zeros((0, 0, 0), np.int64))

    @property
    def curricula(self) -> list[Curriculum]:
        return self.task_evaluator.curricula

    def get_tables(self) -> layout.Tables:
        current_ticks = self.batch.states["tick"].astype(np.int64)
        return layout.Tables(current_ticks, self.batch.tiles, self._entities, self._items)

    def get_task_observations(self) -> tuple[np.ndarray, np.ndarray]:
        return self.task_evaluator.encodings, self.task_evaluator.state.progress

    def start_episode(self, world_index: int, seed: int) -> None:
        batch = self.batch
        rng = np.random.default_rng(seed)
        directions = batch.states["directions"][world_index]
        directions[:] = rng.integers(len(game.MOVES), size=len(directions))
        map_id = self.options.map_id or int(rng.integers(self.options.map_count)) + 1
        if "terrain" in self.options.systems:
            batch.tiles[world_index] = _load_materials(MapSet.from_options(self.options), map_id)
        else:
            batch.tiles[world_index] = GRASS
        batch.states["generator"][world_index] = pack_generator(rng)
        for table in (self._entities, self._items):
            table[world_index].view(np.int16)[:] = 0
        ticks.start_episode(batch, world_index)
        self.task_evaluator.start_episode(world_index, seed)

    def respawn(self, player_mask: np.ndarray) -> None:
        ticks.respawn_players(self.batch, player_mask)
        self.task_evaluator.start_lives(player_mask)

    def step(self, actions: np.ndarray) -> layout.Tick:
        ticks.step_worlds(self.batch, actions)
        event_counts = self.batch.states["event_count"].astype(np.int64)
        task_rewards = self.task_evaluator.compute_rewards()
        return layout.Tick(self._players, self.batch.events, event_counts, task_rewards)

    def get_attempts(self, player_mask: np.ndarray) -> Arrays:
        return self.task_evaluator.get_attempts(player_mask)

    def get_state(self) -> Arrays:
        state = {name: array.copy() for name, array in self._iterate_state_arrays()}
        packed_rngs = [pack_generator(rng) for rng in self.task_evaluator.task_rngs]
        return state | {"task_rngs": np.array(packed_rngs, np.uint64)}

    def set_state(self, state: Arrays) -> None:
        for name, array in self._iterate_state_arrays():
            array[:] = state[name]
        self.task_evaluator.task_rngs = [unpack_generator(words) for words in state["task_rngs"]]

    def _iterate_state_arrays(self) -> Iterator[tuple[str, np.ndarray]]:
        """Yield the checkpoint key and a writable view of each saved array."""
        arrays = {
            "entities": self._entities.view(np.int16),
            "items": self._items.view(np.int16),
            "state": self.batch.states,
            "tiles": self.batch.tiles,
            "seize_targets": self.batch.seize_targets,
            "path_cache": self.batch.path_cache,
            "encodings": self.task_evaluator.encodings,
            **self.task_evaluator.state._asdict(),
        }
        for name, array in arrays.items():
            yield from iterate_field_arrays(name, array)


def _build_rules(options: NmmoOptions, npc_count: int) -> np.ndarray:
    """Return an array of one `RULES` record."""
    values = {
        **options.map_spec._asdict(),
        **{system: system in options.systems for system in game.SYSTEMS},
        **options.model_dump(include={"team_size", "immortal", "fog_safe"}),
        "player_count": options.player_count,
        "npc_count": npc_count,
        "horizon": options.episode_ticks,
    }
    return np.array([tuple(values[name] for name in records.RULES.names or ())], records.RULES)


@lru_cache(maxsize=1024)
def _load_materials(map_set: MapSet, map_id: int) -> np.ndarray:
    return convert_heights_to_materials(load_heights(map_set, map_id))
