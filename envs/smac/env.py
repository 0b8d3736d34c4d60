"""`smac/MAP`: the simulator as a `BatchEnv`."""

import numpy as np

from warband.envs.base import Actions, Arrays, BatchEnv, GroupStep, Step
from warband.envs.checks import get_discrete_actions
from warband.envs.smac.constants import Action
from warband.envs.smac.engine.battle import RULES_VERSION
from warband.envs.smac.engine.records import Outcome
from warband.envs.smac.options import SmacOptions
from warband.envs.smac.scene import BattleSceneExtractor
from warband.envs.smac.simulator import SideObservation, Simulator

GROUPS = ("allies", "enemies")


class SmacEnv(BatchEnv):
    """A batch of simulated SMAC battles, with one agent group for each controlled side."""

    rules_version = RULES_VERSION

    def __init__(self, name: str, options: SmacOptions, worlds: int, seed: int, first_world: int):
        self.worlds = worlds
        self.options = options
        self.simulator = simulator = Simulator(name, options, worlds, seed, first_world)
        self.units = simulator.units
        self.battles = simulator.battles
        self.groups = {
            GROUPS[layout.side]: layout.create_spec(options) for layout in simulator.layouts
        }
        self.script_metadata = {
            name: simulator.create_script_metadata(side) for side, name in enumerate(self.groups)
        }
        self.is_duel = options.two_player
        self.is_mirrored = self.is_duel and simulator.scenario.has_equal_armies
        self.statistic_bounds = simulator.get_statistic_bounds()

    def reset(self) -> Step:
        self.simulator.reset_worlds(self.simulator.world_indices)
        return self._create_step()

    def step(self, actions: Actions) -> Step:
        rewards = self.simulator.step(
            [get_discrete_actions(actions, self, name) for name in self.groups]
        )
        self.show_watcher()
        (done_worlds,) = self.battles["outcome"].nonzero()
        outcomes = self.battles["outcome"][done_worlds]
        episodes = [
            self._get_episode_statistics(side, done_worlds, outcomes)
            for side in range(len(rewards))
        ]
        timed_out_worlds = done_worlds[outcomes == Outcome.TIMED_OUT.value]
        is_truncating = self.options.continuing_episode and len(timed_out_worlds)
        final_step = self._create_step() if is_truncating else None
        if len(done_worlds):
            self.simulator.reset_worlds(done_worlds)

        # A dead agent's return continues with its team's, so every agent gets these.
        step = self._create_step()
        for side, (name, group) in enumerate(step.groups.items()):
            group.reward = rewards[side]
            group.episodes = episodes[side]
            group.terminated[done_worlds] = True
            if final_step:
                truncate_episodes(group, timed_out_worlds, final_step.groups[name])
        return step

    def create_scene_extractor(self) -> BattleSceneExtractor:
        return BattleSceneExtractor(self.simulator, GROUPS)

    def get_state(self) -> Arrays:
        return {
            f"{prefix}.{name}": records[name].copy()
            for prefix, records in self._get_record_arrays().items()
            for name in records.dtype.names or ()
        }

    def set_state(self, state: Arrays) -> Step:
        for key, values in state.items():
            prefix, name = key.split(".")
            self._get_record_arrays()[prefix][name] = values
        return self._create_step()

    def _get_record_arrays(self) -> Arrays:
        return {"units": self.units, "battles": self.battles}

    def _create_step(self) -> Step:
        is_first = self.battles["steps"] == 0
        groups = {
            name: create_group_step(self.simulator.observe_side(side), is_first)
            for side, name in enumerate(self.groups)
        }
        return Step(groups)

    def _get_episode_statistics(
        self, side: int, world_indices: np.ndarray, outcomes: np.ndarray
    ) -> Arrays:
        death_counts = self.simulator.count_deaths(world_indices)
        returns = self.battles[f"{GROUPS[side]}_return"][world_indices]
        if self.options.reward_per_agent:
            returns /= self.groups[GROUPS[side]].agents
        return {
            "world": world_indices,
            "return": returns,
            "length": self.battles["steps"][world_indices],
            "win": outcomes == (Outcome.LOST if side else Outcome.WON).value,
            "timeout": outcomes == Outcome.TIMED_OUT.value,
            "dead_allies": death_counts[side],
            "dead_enemies": death_counts[1 - side],
        }


def create_group_step(observation: SideObservation, is_first: np.ndarray) -> GroupStep:
    """Return a step with zero rewards and no episode ends. `is_first` is `[worlds]`."""
    shape = observation.mask.shape[:2]
    return GroupStep(
        obs=observation.obs,
        state=observation.state,
        action_mask=observation.mask,
        alive=~observation.mask[..., Action.NO_OP.value],
        first=is_first.repeat(shape[1]).reshape(shape),
        reward=np.zeros(shape, np.float32),
        terminated=np.zeros(shape, bool),
        truncated=np.zeros(shape, bool),
    )


def truncate_episodes(step: GroupStep, world_indices: np.ndarray, final_step: GroupStep) -> None:
    """Mark `world_indices` as truncated in `step`, with the observations of `final_step`."""
    step.terminated[world_indices] = False
    step.truncated[world_indices] = True
    step.final_obs = final_step.obs
    step.final_state = final_step.state
    step.final_alive = final_step.alive
