"""Steps a batch of worlds whose agents are divided among several controllers."""

from collections.abc import Mapping
from time import perf_counter

import numpy as np

from warband.common.seeding import draw_action_noise
from warband.envs.base import Arrays, BatchEnv, GroupStep, Step, get_obs_parts
from warband.envs.checks import StepChecker
from warband.envs.episode_statistics import AgentEpisodeTracker
from warband.policies.results import Results, select_rows
from warband.policies.rollouts.controllers import AgentController


class EnvStepper:
    """Combines the controllers' actions, steps the environment, and validates each step.

    The constructor resets `env`.

    Args:
        env: The worlds.
        controllers: One for each player, by name.
        world_indices: The worlds' global indices.
        seed: The seed of the action noise.

    Attributes:
        env_seconds: The time spent inside the environment's steps.
    """

    def __init__(
        self,
        env: BatchEnv,
        controllers: Mapping[str, AgentController],
        world_indices: range,
        seed: int,
    ):
        self.env = env
        self.controllers = controllers
        self.world_indices = world_indices
        self.seed = seed
        self.env_seconds = 0.0
        # Players that share a group are scored by their agents' episodes, which not every
        # environment reports.
        assignments = [controller.assignment for controller in controllers.values()]
        self.episode_trackers = {
            assignment.group: AgentEpisodeTracker(env.worlds, assignment.spec.agents)
            for assignment in assignments
            if not assignment.has_all_agents
        }
        env.is_state_required = any(controller.reads_state for controller in controllers.values())
        self._checkers = {
            name: StepChecker(name, spec, world_indices, env.is_state_required)
            for name, spec in env.groups.items()
        }
        self._ongoing = {
            name: np.zeros((env.worlds, spec.agents), bool) for name, spec in env.groups.items()
        }
        for controller in controllers.values():
            controller.briefing = env.script_metadata.get(controller.assignment.group)
        self.start(env.reset())

    def start(self, step: Step) -> None:
        """Continue from `step`, which the environment's `reset` or `set_state` returned."""
        self.step = step
        for name, checker in self._checkers.items():
            checker.check(step.groups[name])
        for controller in self.controllers.values():
            controller.start(step.groups[controller.assignment.group])

    def draw_noise(self, counter: int, step_count: int) -> dict[str, np.ndarray]:
        """Return `[step_count, worlds, agents, size]` noise for each controller that needs it.

        Each controller has its own random stream, which the seed and `counter` determine.
        """
        noise = {}
        for index, (name, controller) in enumerate(self.controllers.items()):
            if controller.needs_noise:
                assignment = controller.assignment
                size = assignment.spec.action_size + controller.extra_noise_size
                shape = (step_count, assignment.agents.shape[1], size)
                noise[name] = draw_action_noise(
                    self.seed, (counter, index), self.world_indices, shape
                )
        return noise

    def advance(self, noise: Mapping[str, np.ndarray], t: int) -> Results:
        """Take one step with row `t` of `noise`, and return its results by group."""
        actions = self._gather_actions(noise, t)
        was_alive = {name: step.alive.copy() for name, step in self.step.groups.items()}

        start_time = perf_counter()
        self.step = self.env.step_groups(actions)
        self.env_seconds += perf_counter() - start_time
        for name, step in self.step.groups.items():
            self._check_step(name, step, was_alive[name])
        for controller in self.controllers.values():
            controller.observe(self.step.groups[controller.assignment.group])

        results = Results()
        for name, step in self.step.groups.items():
            results.episodes[name] = step.episodes
            if step.lives is not None:
                results.lives[name] = step.lives
                results.attempts[name] = step.attempts
            elif tracker := self.episode_trackers.get(name):
                is_done = step.terminated | step.truncated
                results.lives[name] = tracker.record_step(step.reward, was_alive[name], is_done, {})
        return results

    def split_by_player(self, results: Results) -> Results:
        """Return `results` with `lives` and `attempts` by player, and global world indices."""
        split = Results(results.episodes)
        for name, controller in self.controllers.items():
            assignment = controller.assignment
            is_assigned = np.zeros((self.env.worlds, assignment.spec.agents), bool)
            is_assigned[assignment.index_arrays] = True
            for by_player, by_group in (
                (split.lives, results.lives),
                (split.attempts, results.attempts),
            ):
                if (table := by_group.get(assignment.group)) is not None:
                    by_player[name] = table and select_rows(
                        table, is_assigned[table["world"], table["agent"]]
                    )
        offset = self.world_indices.start
        return split.map_tables(lambda _, table: table | {"world": table["world"] + offset})

    def _gather_actions(self, noise: Mapping[str, np.ndarray], t: int) -> Arrays:
        """Return each group's `[worlds, agents, action_size]` actions."""
        actions: Arrays = {}
        for name, controller in self.controllers.items():
            selected = controller.act(noise[name][t] if name in noise else None)
            group, spec, _, world_mask = assignment = controller.assignment
            if assignment.has_all_agents and world_mask is None:
                actions[group] = selected
                continue
            if group not in actions:
                shape = (self.env.worlds, spec.agents, spec.action_size)
                actions[group] = np.zeros(shape, spec.action_dtype)
            if world_mask is None:
                actions[group][assignment.index_arrays] = selected
            else:
                actions[group][world_mask] = selected[world_mask]
        return actions

    def _check_step(self, group: str, step: GroupStep, was_alive: np.ndarray) -> None:
        checker, ongoing = self._checkers[group], self._ongoing[group]
        checker.check(step)
        ongoing |= was_alive
        checker.check_finite("reward", step.reward, ongoing)
        ongoing &= ~(step.terminated | step.truncated)
        if step.final_obs is not None and step.truncated.any():
            final_alive = was_alive if step.final_alive is None else step.final_alive
            mask = step.truncated & final_alive
            for part, values in get_obs_parts(step.final_obs).items():
                checker.check_finite(f"final observation {part!r}", values, mask)
