"""Neural MMO as a `BatchEnv`."""

from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from typing import Any

import numpy as np

from warband.common.errors import ConfigError
from warband.common.import_by_name import import_callable
from warband.envs.base import Actions, Arrays, BatchEnv, GroupStep, Step
from warband.envs.checks import get_group_actions
from warband.envs.episode_statistics import AgentEpisodeTracker
from warband.envs.nmmo import layout
from warband.envs.nmmo.achievements import AchievementTracker
from warband.envs.nmmo.backend import Backend, iterate_field_arrays
from warband.envs.nmmo.features import ObservationBatch
from warband.envs.nmmo.options import NmmoOptions
from warband.envs.nmmo.scene import NmmoSceneExtractor
from warband.envs.nmmo.tasks import TaskFactory
from warband.envs.specs import GroupSpec

GROUP = "players"
INSTALL_INSTRUCTIONS = """The nmmo package is not installed. Building it requires a C compiler.
In a clone of warband, `uv sync` installs it. With pip, run:
  pip install cython dill imageio ordered-set setuptools tqdm wheel
  pip install --no-deps --no-build-isolation --ignore-requires-python nmmo==2.1.2"""
WORLD_STATE_PREFIX = "worlds."  # of the `get_state` keys that describe episodes in progress


def derive_episode_seed(seed: int, world_index: int, episode_index: int) -> int:
    """Return the seed of an episode. `nmmo.Env.reset` starts the same episode from it."""
    sequence = np.random.SeedSequence(seed, spawn_key=(world_index, episode_index))
    return int(sequence.generate_state(1)[0])


class NmmoEnv(BatchEnv):
    """A batch of Neural MMO worlds. Agent i is nmmo's player i + 1.

    The backend is created at first use, so reading the spec is cheap.
    """

    rules_version = 1

    def __init__(self, name: str, options: NmmoOptions, worlds: int, seed: int, first_world: int):
        if not options.uses_engine and find_spec("nmmo") is None:
            raise ConfigError(f"{options.startup_message} {INSTALL_INSTRUCTIONS}")
        self.worlds = worlds
        self.options = options
        self.seed = seed
        self.first_world = first_world
        player_count = options.player_count
        self.groups = {
            GROUP: GroupSpec(
                agents=player_count,
                obs=layout.obs_spec(options.entities, options.offers, options.task_size),
                heads=layout.head_sizes(options.entities, options.offers),
                teams=tuple(index // options.team_size for index in range(player_count)),
            )
        }
        self.episodes_started = np.zeros(worlds, np.int64)
        self.achievements = AchievementTracker(options, worlds)
        self.statistic_bounds = {
            **dict.fromkeys(self.achievements.statistics, (0, np.inf)),
            **dict.fromkeys(("length", "lifetime"), (1, options.episode_ticks)),
        }
        self.last_tick: layout.Tick | None = None
        self._life_tracker = AgentEpisodeTracker(worlds, player_count)
        self._episode_lengths = np.zeros(worlds, np.int64)
        # Over the episode's finished lives: their count, total return and total lifetime.
        self._episode_totals = np.zeros((worlds, 3))
        self._alive = np.zeros((worlds, player_count), bool)
        self._is_first_step = np.zeros((worlds, player_count), bool)
        self._observations: ObservationBatch | None = None
        self._backend: Any = None

    @property
    def backend(self) -> Backend:
        if self._backend is None:
            function_name = self.options.make_task_fn
            self._set_tasks(self.options, import_callable(function_name) if function_name else None)
        backend: Backend = self._backend
        return backend

    def reset(
        self, tasks: Sequence[Any] | None = None, make_task_fn: TaskFactory | None = None
    ) -> Step:
        """Start a new episode in every world.

        Args:
            tasks: Declarations, as in `env.tasks`, that replace the current tasks.
            make_task_fn: Returns nmmo `Task` objects that replace the current tasks. With neither
                argument, the current tasks are kept and their progress is cleared.

        Raises:
            ValueError: Both arguments are given, or a declaration is invalid.
        """
        if tasks is not None and make_task_fn is not None:
            raise ValueError("reset() accepts either tasks or make_task_fn, but not both")
        if tasks is not None or make_task_fn is not None:
            overrides = {"tasks": tasks, "make_task_fn": make_task_fn}
            if not tasks:
                overrides["curriculum"] = None
            options = NmmoOptions.model_validate(self.options.model_dump() | overrides)
            self._set_tasks(options, make_task_fn)
        self._life_tracker.clear()
        self.last_tick = None
        self._start_lives(np.ones(self.worlds, bool), np.zeros_like(self._alive))
        return Step({GROUP: self._create_group_step()})

    def step(self, actions: Actions) -> Step:
        if self._observations is None:
            raise RuntimeError("call reset() before step()")
        backend, options = self.backend, self.options
        acted = self._alive
        group_actions = get_group_actions(actions, self, GROUP)
        tick = backend.step(self._observations.resolve_actions(group_actions, acted))
        self.last_tick = tick
        self.show_watcher()
        survived = tick.players["health"] > 0
        terminated = acted & ~survived
        reward = tick.task_rewards + self.achievements.compute_rewards(tick)
        reward = (reward - options.death_penalty * terminated).astype(np.float32)

        self._episode_lengths += 1
        reached_horizon = self._episode_lengths >= options.episode_ticks
        episode_ended = reached_horizon | ~(survived.any(axis=1) | options.respawn)
        truncated = survived & episode_ended[:, None]
        final = self._observe(np.asarray(truncated.any(axis=1))) if truncated.any() else None
        life_ended = terminated | truncated
        lives = self._life_tracker.record_step(
            reward, acted, life_ended, self.achievements.statistics
        )
        attempts = backend.end_lives(life_ended)
        episodes = self._summarize_episodes(lives, np.flatnonzero(episode_ended))
        self._start_lives(episode_ended, terminated & options.respawn & ~episode_ended[:, None])

        step = self._create_group_step()
        step.reward = reward
        step.terminated, step.truncated = terminated, truncated
        step.episodes, step.lives, step.attempts = episodes, lives, attempts
        if final:
            step.final_obs, step.final_alive = final.obs, final.alive
        return Step({GROUP: step})

    def create_scene_extractor(self) -> NmmoSceneExtractor:
        return NmmoSceneExtractor(self, GROUP)

    def get_state(self) -> Arrays:
        """Return episode counters and curricula, and the worlds if the backend can save them."""
        curricula = self.backend.curricula
        world_state = self.backend.get_state()
        if world_state:
            world_state |= {name: array.copy() for name, array in self._iterate_episode_arrays()}
        return {
            "episodes_started": self.episodes_started.copy(),
            "task_averages": np.stack([curriculum.averages for curriculum in curricula]),
            "task_attempts": np.stack([curriculum.attempt_counts for curriculum in curricula]),
        } | {WORLD_STATE_PREFIX + name: array for name, array in world_state.items()}

    def set_state(self, state: Arrays) -> Step:
        """Restore `state`. Where its worlds cannot be restored, start their next episodes."""
        self.episodes_started[:] = state["episodes_started"]
        for world_index, curriculum in enumerate(self.backend.curricula):
            curriculum.averages[:] = state["task_averages"][world_index]
            curriculum.attempt_counts[:] = state["task_attempts"][world_index]
        world_state = {
            name.removeprefix(WORLD_STATE_PREFIX): array
            for name, array in state.items()
            if name.startswith(WORLD_STATE_PREFIX)
        }
        if not (world_state and self.options.uses_engine):
            return self.reset()
        self.backend.set_state(world_state)
        for name, array in self._iterate_episode_arrays():
            array[:] = world_state[name]
        return Step({GROUP: self._create_group_step()})

    def _iterate_episode_arrays(self) -> Iterator[tuple[str, np.ndarray]]:
        """Yield the checkpoint key and a writable view of each array outside the backend."""
        yield "first", self._is_first_step
        yield "ticks", self._episode_lengths
        yield "totals", self._episode_totals
        yield from self._life_tracker.totals.items()
        yield from iterate_field_arrays("lives", self.achievements.lives)

    def _set_tasks(self, options: NmmoOptions, make_task_fn: TaskFactory | None) -> None:
        """Adopt `options`. The backend is reused, unless the new tasks require the other one."""
        backend = self._backend if options.uses_engine == self.options.uses_engine else None
        if options.uses_engine:
            from warband.envs.nmmo.engine.backend import EngineBackend

            backend = backend or EngineBackend(options, self.worlds)
            backend.set_tasks(options)
        else:
            from warband.envs.nmmo.upstream.backend import UpstreamBackend

            backend = backend or UpstreamBackend(options, self.worlds)
            backend.set_tasks(options, make_task_fn)
        self._backend = backend
        self.options = options

    def _start_lives(self, reset_mask: np.ndarray, respawn_mask: np.ndarray) -> None:
        """Reset the worlds in `reset_mask`, and respawn the players in `respawn_mask`."""
        for world_index in np.flatnonzero(reset_mask).tolist():
            episode_index = int(self.episodes_started[world_index])
            seed = derive_episode_seed(self.seed, self.first_world + world_index, episode_index)
            self.backend.start_episode(world_index, seed)
            self.episodes_started[world_index] += 1
            self._episode_totals[world_index] = self._episode_lengths[world_index] = 0
        if respawn_mask.any():
            self.backend.respawn(respawn_mask)
        self._is_first_step = respawn_mask | reset_mask[:, None]
        if self._is_first_step.any():
            self.achievements.start_lives(self._is_first_step, self.backend.get_tables().entities)

    def _summarize_episodes(self, lives: Arrays, ended_worlds: np.ndarray) -> Arrays:
        """Add `lives` to the episode totals, and return `GroupStep.episodes` for `ended_worlds`."""
        rows = np.stack([np.ones(len(lives["world"])), lives["return"], lives["lifetime"]], axis=1)
        np.add.at(self._episode_totals, lives["world"], rows)
        life_counts, returns, lifetimes = self._episode_totals[ended_worlds].T
        return {
            "world": ended_worlds,
            "length": self._episode_lengths[ended_worlds],
            "return": returns / life_counts,
            "lifetime": lifetimes / life_counts,
        }

    def _observe(self, world_mask: np.ndarray) -> ObservationBatch:
        tables = self.backend.get_tables()
        task_encodings, task_progress = self.backend.get_task_observations()
        return ObservationBatch(
            self.spec, self.options, world_mask, tables, task_encodings, task_progress
        )

    def _create_group_step(self) -> GroupStep:
        """Observe every world, and return a step with no rewards or terminations."""
        observations = self._observations = self._observe(np.ones(self.worlds, bool))
        self._alive = observations.alive.copy()  # the caller may modify the returned array
        return GroupStep(
            obs=observations.obs,
            state=None,
            action_mask=observations.action_mask,
            alive=observations.alive,
            first=self._is_first_step.copy(),
            reward=np.zeros(observations.alive.shape, np.float32),
            terminated=np.zeros_like(observations.alive),
            truncated=np.zeros_like(observations.alive),
            lives={},
        )
