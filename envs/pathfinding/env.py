"""The pathfinding task as a `BatchEnv`."""

import numpy as np

from warband.envs.base import Actions, Arrays, BatchEnv, GroupStep, Step
from warband.envs.checks import check_action_range, get_discrete_actions
from warband.envs.pathfinding import rules
from warband.envs.pathfinding.options import PathfindingOptions
from warband.envs.pathfinding.scene import PathfindingSceneExtractor
from warband.envs.rng import create_rng_states
from warband.envs.specs import ArraySpec, GroupSpec

GROUP = "agents"
ACTION_COUNT = len(rules.FORCE_DIRECTIONS)


class PathfindingEnv(BatchEnv):
    """An episode terminates when all agents are at their goals, or is truncated at the horizon."""

    rules_version = 1

    def __init__(
        self, name: str, options: PathfindingOptions, worlds: int, seed: int, first_world: int
    ):
        self.worlds = worlds
        self.options = options
        agent_count = options.agents
        spec = GroupSpec(
            agents=agent_count,
            obs=ArraySpec(shape=(rules.OWN_FEATURE_COUNT + 2 * (agent_count - 1),)),
            state=ArraySpec(shape=(rules.STATE_SIZE * agent_count,)),
            heads=(ACTION_COUNT,),
        )
        self.groups = {GROUP: spec}
        self.statistic_bounds = {"length": (1, options.horizon)}
        self._agent_records = np.zeros((worlds, agent_count), rules.AGENT)
        self._world_records = np.zeros(worlds, rules.WORLD)
        self._world_records["random_state"] = create_rng_states(seed, first_world, worlds)

    def reset(self) -> Step:
        rules.reset_worlds(self._world_records, self._agent_records, np.arange(self.worlds))
        return Step({GROUP: self._create_step()})

    def step(self, actions: Actions) -> Step:
        worlds, agents = self._world_records, self._agent_records
        choices = check_action_range(get_discrete_actions(actions, self, GROUP), ACTION_COUNT)
        reward = np.empty(agents.shape, np.float32)
        rules.step_worlds(worlds, agents, choices, self.options.goal_jumps, reward)
        self.show_watcher()
        ended_worlds = np.flatnonzero(worlds["solved"] | (worlds["steps"] == self.options.horizon))
        final_records = worlds[ended_worlds]
        solved = final_records["solved"]
        final_step = None if solved.all() else self._create_step()
        rules.reset_worlds(worlds, agents, ended_worlds)

        step = self._create_step()
        step.reward = reward
        step.terminated[ended_worlds[solved]] = True
        step.truncated[ended_worlds[~solved]] = True
        step.episodes = {
            "world": ended_worlds,
            "return": final_records["total"],
            "length": final_records["steps"],
            "solved": solved,
        }
        if final_step:
            step.final_obs = final_step.obs
            step.final_state = final_step.state
        return Step({GROUP: step})

    def create_scene_extractor(self) -> PathfindingSceneExtractor:
        return PathfindingSceneExtractor(self._agent_records[0], GROUP)

    def get_state(self) -> Arrays:
        return {name: column.copy() for name, column in self._get_columns().items()}

    def set_state(self, state: Arrays) -> Step:
        for name, column in self._get_columns().items():
            column[...] = state[name]
        return Step({GROUP: self._create_step()})

    def _get_columns(self) -> Arrays:
        """Return a writable view of each field of the records."""
        tables = (self._agent_records, self._world_records)
        return {name: table[name] for table in tables for name in table.dtype.names or ()}

    def _create_step(self) -> GroupStep:
        spec = self.spec
        obs = np.empty((self.worlds, spec.agents, spec.obs_size), np.float32)
        state = np.empty((self.worlds, rules.STATE_SIZE * spec.agents), np.float32)
        rules.write_observations(self._agent_records, obs, state)
        return GroupStep.create_all_alive(spec, obs, self._world_records["steps"] == 0, state)
