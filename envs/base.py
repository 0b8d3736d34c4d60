"""The vector environment interface: `BatchEnv`, and the steps that it returns."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar

import numpy as np

from warband.envs.rendering.scene import SceneExtractor
from warband.envs.specs import GroupSpec

T = TypeVar("T")
Arrays = dict[str, np.ndarray]
Obs = np.ndarray | Arrays
Actions = np.ndarray | Mapping[str, np.ndarray]
StatisticBounds = Mapping[str, tuple[float, float]]  # the minimum and maximum, by statistic
# The column of `GroupStep.episodes` that marks truncation by `eval.max_episode_steps`.
STEP_LIMIT_COLUMN = "step_limit"


@dataclass
class GroupStep:
    """One group's arrays for one step, each `[worlds, agents, ...]` unless noted.

    `reward`, `terminated`, `truncated` and the `final_` arrays describe the action just taken. The
    other arrays describe the next one. Where `alive` is false, `obs` and `action_mask` are
    undefined.
    """

    obs: Obs
    state: np.ndarray | None  # [worlds, ...], for a centralized critic
    action_mask: np.ndarray  # bool [worlds, agents, sum(heads)]
    alive: np.ndarray  # the agent acts on this observation
    first: np.ndarray  # a life starts on this observation, so the recurrent state is reset
    reward: np.ndarray
    terminated: np.ndarray  # the agent's return ends here
    truncated: np.ndarray  # the return is incomplete: bootstrap from the `final_` arrays
    # One row for each episode that just ended: `world`, `return`, `length` and optional columns.
    episodes: Arrays = field(default_factory=dict)
    # `obs`, `state` and `alive` before the automatic reset. Required only on truncation.
    final_obs: Obs | None = None
    final_state: np.ndarray | None = None
    final_alive: np.ndarray | None = None  # None means every agent that took the action
    # One row for each agent whose return just ended: `world`, `agent`, `return`, `lifetime` and
    # optional columns. None if the environment does not track these.
    lives: Arrays | None = None
    # One row for each task of those lives: `world`, `agent`, `task`, `completed`, `progress`.
    attempts: Arrays = field(default_factory=dict)
    info: Arrays = field(default_factory=dict)  # further data about the action, for a `Method`

    @classmethod
    def create_all_alive(
        cls, spec: GroupSpec, obs: Obs, first: np.ndarray, state: np.ndarray | None = None
    ) -> Self:
        """Return a step with every agent alive, every action legal, no reward and no episode end.

        Args:
            first: Boolean `[worlds]`: the worlds in which an episode starts.
        """
        shape = (len(first), spec.agents)
        return cls(
            obs=obs,
            state=state,
            action_mask=np.ones((*shape, sum(spec.heads)), bool),
            alive=np.ones(shape, bool),
            first=first.repeat(spec.agents).reshape(shape),
            reward=np.zeros(shape, np.float32),
            terminated=np.zeros(shape, bool),
            truncated=np.zeros(shape, bool),
        )


@dataclass
class Step:
    """Every group's arrays. With one group, `step.obs` is short for `step.groups[name].obs`."""

    groups: dict[str, GroupStep]

    def __getattr__(self, name: str) -> Any:
        if name not in GroupStep.__dataclass_fields__:
            raise AttributeError(name)
        return getattr(get_only_group(self.groups), name)


class BatchEnv(ABC):
    """A batch of worlds that step together. `step` resets each world whose episode has ended.

    Attributes:
        worlds: The number of worlds in the batch.
        groups: The spec of each group of agents, by name.
        rules_version: Incremented whenever the same actions start to give different results.
        is_duel: Whether two groups play against each other, with a `win` column in `episodes`.
        is_mirrored: Whether those two groups are symmetric, so that one policy can play both.
        script_metadata: By group, the static data that scripted players get as `turn.briefing`.
        is_state_required: If a caller sets this to false, steps may omit their `state`.
        render_fps: The playback rate of the images from `render`.
        statistic_bounds: The range of each episode statistic. It limits confidence intervals.
        frame_callback: Set while a replay is recorded, and called by `show_watcher`.
    """

    worlds: int
    groups: dict[str, GroupSpec]
    rules_version: int = 0
    is_duel: bool = False
    is_mirrored: bool = False
    script_metadata: Mapping[str, Any] = {}
    is_state_required: bool = True
    render_fps: float = 30
    statistic_bounds: Mapping[str, tuple[float, float]] = {}
    frame_callback: Callable[[], None] | None = None

    @property
    def spec(self) -> GroupSpec:
        """The spec of the only group."""
        return get_only_group(self.groups)

    @abstractmethod
    def reset(self) -> Step:
        """Start a new episode in every world."""

    @abstractmethod
    def step(self, actions: Actions) -> Step:
        """Advance every world by one step.

        Args:
            actions: `[worlds, agents, action_size]`, or with several groups a dict of such arrays.
        """

    def step_groups(self, actions: Mapping[str, np.ndarray]) -> Step:
        """Call `step` with a dict of `actions` by group, even if there is only one group."""
        return self.step(actions if len(actions) > 1 else get_only_group(actions))

    def get_action_starts(self, group: str) -> list[int]:
        """Return the first value of each discrete head of `group`, as in `Discrete(start=)`.

        `step` always takes indices from 0. Only a wrapped Gymnasium space can start elsewhere.
        """
        return [0] * len(self.groups[group].heads)

    def render(self) -> np.ndarray | None:
        """Return the first world as a uint8 `[height, width, 3]` image, or None if unsupported."""
        return None

    def create_scene_extractor(self) -> SceneExtractor | None:
        """Return the source of an interactive replay, or None to record images from `render`."""
        return None

    def show_watcher(self) -> None:
        """Let a replay capture a frame.

        `step` calls this before any automatic reset, so that a replay includes the final state.
        """
        if self.frame_callback:
            self.frame_callback()

    def close(self) -> None:  # noqa: B027 (most environments hold only memory)
        """Release external resources, such as subprocesses."""

    def prepare_evaluation(self, max_episode_steps: int) -> None:  # noqa: B027 (optional)
        """Prepare for an evaluation. This is called before `reset`.

        Args:
            max_episode_steps: The step at which to truncate episodes that have no other limit.
        """

    def get_statistics(self) -> Arrays:
        """Return the running statistics with which the environment normalizes, if it has any."""
        return {}

    def set_statistics(self, statistics: Arrays, frozen: bool) -> None:  # noqa: B027 (optional)
        """Load the result of `get_statistics`. If `frozen`, stop updating the statistics."""

    def get_state(self) -> Arrays:
        """Return a copy of the state as `[worlds, ...]` arrays, or `{}` if it cannot be saved."""
        return {}

    def set_state(self, state: Arrays) -> Step:
        """Restore the result of `get_state`, and return the step to act on."""
        raise NotImplementedError(f"{type(self).__name__} has get_state but no set_state")


def derive_world_seeds(seed: int, first_world: int, world_count: int) -> list[int]:
    """Return a 31-bit seed for each of `world_count` worlds, from index `first_world`."""
    indices = range(first_world, first_world + world_count)
    sequences = (np.random.SeedSequence(seed, spawn_key=(index,)) for index in indices)
    return [int(sequence.generate_state(1)[0] >> 1) for sequence in sequences]


def get_only_group(groups: Mapping[str, T]) -> T:
    """Return the only value of `groups`, or raise ValueError if there are several."""
    if len(groups) != 1:
        raise ValueError(f"there are several groups; select one of {list(groups)} from .groups")
    return next(iter(groups.values()))


def concatenate_tables(tables: Iterable[Arrays]) -> Arrays:
    """Concatenate the rows of `tables`, which are dicts of columns. Empty dicts are skipped."""
    nonempty_tables = [table for table in tables if table]
    columns = nonempty_tables[0] if nonempty_tables else ()
    return {key: np.concatenate([table[key] for table in nonempty_tables]) for key in columns}


def get_obs_parts(obs: Obs) -> Arrays:
    """Return `obs` as a dict with the keys of `GroupSpec.obs_parts`."""
    return obs if isinstance(obs, dict) else {"obs": obs}
