"""Atari as a `BatchEnv`, with the preprocessing of Mnih et al. (2015)."""

from functools import partial

import numpy as np

from warband.common.errors import ConfigError
from warband.common.options import suggest_name
from warband.envs.atari.options import AtariOptions
from warband.envs.base import Actions, BatchEnv, GroupStep, Step, derive_world_seeds
from warband.envs.checks import check_action_range, get_discrete_actions
from warband.envs.specs import ArraySpec, GroupSpec

GROUP = "player"
TWO_PLAYER_GAMES = ("combat", "joust", "maze_craze", "warlords")  # ALE would exit the process
GAMES_REQUIRING_FIRE = ("breakout", "donkey_kong")  # after a lost life, these pause until FIRE
FIRE = 1  # its index in the minimal action sets of those games, and in the full action set
SCREEN_HEIGHT = 210
SCREEN_WIDTH = 160


class AtariEnv(BatchEnv):
    """Wraps ale-py's vector environment. Episode statistics are for whole games, unclipped."""

    rules_version = 2
    render_fps = 15

    def __init__(self, name: str, options: AtariOptions, worlds: int, seed: int, first_world: int):
        try:
            from ale_py import roms
            from ale_py.vector_env import AtariVectorEnv
        except ImportError:
            raise ConfigError("Atari needs ale-py: `pip install ale-py`.") from None
        self.worlds = worlds
        self.options = options
        rom = _find_rom(name, roms.get_all_rom_ids())
        self._requires_fire = rom in GAMES_REQUIRING_FIRE
        # ALE's own `episodic_life` resets the game, and its reward clipping would hide the score.
        self._create_vector_env = partial(
            AtariVectorEnv,
            rom,
            worlds,
            num_threads=1,  # the shards provide the parallelism
            autoreset_mode="SameStep",
            reward_clipping=False,
            max_num_frames_per_episode=options.max_frames,
            repeat_action_probability=options.sticky_actions,
            full_action_space=options.full_action_space,
        )
        self._vector_env = self._create_vector_env()
        shape = self._vector_env.single_observation_space.shape or ()
        obs_spec = ArraySpec(shape=shape, dtype="uint8", image=True, stacked=True)
        action_count = len(self._vector_env.ale.get_action_set())
        self.groups = {GROUP: GroupSpec(agents=1, obs=obs_spec, heads=(action_count,))}
        self._seeds: np.ndarray | None = np.array(derive_world_seeds(seed, first_world, worlds))

    def reset(self) -> Step:
        frames: np.ndarray
        frames, info = self._vector_env.reset(seed=self._seeds)
        if self.frame_callback:
            # A second emulator repeats the same games, in color and at full resolution.
            self._render_env = self._create_vector_env(
                grayscale=False, img_height=SCREEN_HEIGHT, img_width=SCREEN_WIDTH
            )
            self._screens: np.ndarray = self._render_env.reset(seed=self._seeds)[0]
        self._seeds = None  # only the first reset is seeded
        self._life_counts = info["lives"]
        self._scores = np.zeros(self.worlds)
        self._episode_lengths = np.zeros(self.worlds, int)
        first = np.ones(self.worlds, bool)
        return Step({GROUP: self._create_step(frames, first, starts_life=first)})

    def step(self, actions: Actions) -> Step:
        choices = get_discrete_actions(actions, self, GROUP)
        choices = check_action_range(choices, self.spec.heads[0])[:, 0]
        choices[self._must_fire] = FIRE
        frames, rewards, terminated, truncated, info = self._vector_env.step(choices)
        is_game_over = terminated | truncated
        if self.frame_callback:
            screens, *_, render_info = self._render_env.step(choices)
            self._screens = render_info["final_obs"] if is_game_over[0] else screens
            self.show_watcher()
        lost_life = (info["lives"] < self._life_counts) & (info["lives"] > 0) & ~is_game_over
        self._life_counts = info["lives"]
        self._scores += rewards
        self._episode_lengths += 1

        step = self._create_step(frames, is_game_over, starts_life=is_game_over | lost_life)
        step.reward[:, 0] = np.sign(rewards) if self.options.clip_rewards else rewards
        step.terminated[:, 0] = terminated | (lost_life & self.options.episodic_life)
        step.truncated[:, 0] = truncated
        if truncated.any():
            step.final_obs = info["final_obs"][:, None]
        ended_worlds = np.flatnonzero(is_game_over)
        if len(ended_worlds):
            step.episodes = {
                "world": ended_worlds,
                "return": self._scores[ended_worlds],
                "length": self._episode_lengths[ended_worlds],
            }
            self._scores[ended_worlds] = 0
            self._episode_lengths[ended_worlds] = 0
        return Step({GROUP: step})

    def render(self) -> np.ndarray | None:
        return self._screens[0, -1] if self.frame_callback else None

    def _create_step(
        self, frames: np.ndarray, first: np.ndarray, starts_life: np.ndarray
    ) -> GroupStep:
        """Return a step in which FIRE is the only legal action wherever a life must start with it.

        That includes a game's first life, because sticky actions can drop ALE's own FIRE on reset.
        """
        step = GroupStep.create_all_alive(self.spec, frames[:, None], first)
        self._must_fire = starts_life & self._requires_fire
        step.action_mask[self._must_fire] = np.arange(self.spec.heads[0]) == FIRE
        return step


def _find_rom(name: str, rom_ids: list[str]) -> str:
    """Return the ROM id for `name`, ignoring case and underscores: `ms_pacman` for `MsPacman`."""
    by_spelling = {rom.replace("_", ""): rom for rom in rom_ids}
    rom = by_spelling.get(name.replace("_", "").lower())
    if rom in TWO_PLAYER_GAMES:
        raise ConfigError(f"atari/{rom} needs two players, and ale-py runs single-player games.")
    if rom:
        return rom
    supported_ids = [rom for rom in rom_ids if rom not in TWO_PLAYER_GAMES]
    game = name.lower().partition("-")[0].removesuffix("noframeskip")
    raise ConfigError(f"{name} is not an Atari game. {suggest_name(game, supported_ids)}")
