"""Small batch environments whose optimal returns or exact transitions are known."""

import time
from pathlib import Path

import numpy as np

from warband.envs import ArraySpec, BatchEnv, GroupSpec, GroupStep, Step


class RandomLifecycleEnv(BatchEnv):
    """Agents spawn, die, terminate and are truncated at random, independently of their actions.

    About half of the deaths leave the return open.

    Args:
        garbage: The value of undefined entries, such as a dead agent's observation.
        spawn_probability: The probability that an empty slot spawns an agent on a step.

    Attributes:
        history: Every `GroupStep` that was returned.
    """

    EVENT_PROBABILITY = 0.12  # of each of death, termination and truncation

    def __init__(self, worlds, seed, first_world, garbage=0.0, spawn_probability=0.4, agents=3):
        self.worlds = worlds
        self.garbage = float(garbage)
        self.spawn_probability = spawn_probability
        self.rng = np.random.default_rng([seed, first_world])
        # A separate generator, so that `garbage` does not change the defined entries.
        self.garbage_rng = np.random.default_rng(1)
        obs, state = ArraySpec(shape=(4,)), ArraySpec(shape=(5,))
        self.groups = {"all": GroupSpec(agents=agents, obs=obs, state=state, heads=(3, 2))}
        self.shape = (worlds, agents)
        self.history = []

    def reset(self):
        self.alive = self.ongoing = np.zeros(self.shape, bool)
        return self.step(None)

    def step(self, actions):
        if actions is not None:
            self._assert_actions_are_legal(actions)
        reward = np.where(self.ongoing, self.rng.normal(size=self.shape), self.garbage)
        terminated = self.ongoing & self._sample_events(self.EVENT_PROBABILITY)
        truncated = self.ongoing & ~terminated & self._sample_events(self.EVENT_PROBABILITY)
        final_alive = self.alive & ~self._sample_events(self.EVENT_PROBABILITY)
        final_obs, final_state = self._sample_obs_and_state(final_alive)
        continues = self.ongoing & ~terminated & ~truncated
        first = ~continues & self._sample_events(self.spawn_probability)
        self.alive = (final_alive & continues) | first
        self.ongoing = continues | first

        action_mask = self._sample_action_mask()
        obs, state = self._sample_obs_and_state(self.alive)
        step = GroupStep(
            obs=obs,
            state=state,
            action_mask=action_mask,
            alive=self.alive,
            first=first,
            reward=reward.astype(np.float32),
            terminated=terminated,
            truncated=truncated,
            final_obs=final_obs,
            final_state=final_state,
            final_alive=final_alive,
        )
        self.history.append(step)
        return Step({"all": step})

    def _assert_actions_are_legal(self, actions):
        mask = self.history[-1].action_mask
        for head, offset in enumerate((0, 3)):
            is_legal = np.take_along_axis(mask, actions[..., [head]] + offset, axis=2)[..., 0]
            assert is_legal[self.alive].all()

    def _sample_events(self, probability):
        return self.rng.random(self.shape) < probability

    def _sample_obs_and_state(self, alive):
        obs = self.rng.normal(size=(*self.shape, 4)).astype(np.float32)
        obs[~alive] = self.garbage
        return obs, self.rng.normal(size=(self.worlds, 5)).astype(np.float32)

    def _sample_action_mask(self):
        mask = self.rng.random((*self.shape, 5)) < 0.6
        mask[..., [2, 3]] = True  # one legal choice for each head
        if self.garbage:
            mask[~self.alive] = self.garbage_rng.random(mask[~self.alive].shape) < 0.3
        return mask


class TwoGroupEnv(BatchEnv):
    """Two groups with different spaces, in episodes of 4 steps. Each group's optimal return is 4.

    `pointers` observe a dict that encodes the correct choice for each of two heads. `sliders`
    observe a number, and their correct action is its negation.

    Args:
        fail_at: The step on which to raise a RuntimeError.
    """

    EPISODE_LENGTH = 4

    def __init__(self, worlds, seed, first_world, fail_at=None):
        self.worlds = worlds
        self.rng = np.random.default_rng([seed, first_world])
        parts = {"a": ArraySpec(shape=(3,), dtype="uint8"), "b": ArraySpec(shape=(1, 2))}
        self.groups = {
            "pointers": GroupSpec(agents=2, obs=parts, heads=(3, 2)),
            "sliders": GroupSpec(agents=3, obs=ArraySpec(shape=(1,)), bounds=((-1, 1),)),
        }
        self.fail_at = fail_at

    def reset(self):
        self.step_count = 0
        self.returns = dict.fromkeys(self.groups, 0)
        rewards = {name: np.zeros((self.worlds, spec.agents)) for name, spec in self.groups.items()}
        return self._create_step(rewards)

    def step(self, actions):
        self.step_count += 1
        if self.step_count == self.fail_at:
            raise RuntimeError("injected failure")
        assert abs(actions["sliders"]).max() <= 1
        rewards = {
            "pointers": (actions["pointers"] == self.correct_choices).mean(axis=2),
            "sliders": 1 - abs(actions["sliders"] + self.slider_obs)[..., 0],
        }
        return self._create_step(rewards)

    def _sample_obs(self):
        self.correct_choices = self.rng.integers((3, 2), size=(self.worlds, 2, 2))
        self.slider_obs = self.rng.uniform(-0.8, 0.8, (self.worlds, 3, 1)).astype(np.float32)
        pointer_obs = {  # deliberately not in the order of the spec
            "b": np.eye(2, dtype=np.float32)[:, None][self.correct_choices[..., 1]],
            "a": np.eye(3, dtype=np.uint8)[self.correct_choices[..., 0]],
        }
        return {"pointers": pointer_obs, "sliders": self.slider_obs}

    def _create_step(self, rewards):
        obs = self._sample_obs()
        is_first = self.step_count % self.EPISODE_LENGTH == 0
        groups = {}
        for name, reward in rewards.items():
            first = np.full(self.worlds, is_first)
            step = groups[name] = GroupStep.create_all_alive(self.groups[name], obs[name], first)
            step.reward[:] = reward
            self.returns[name] += reward.mean(axis=1)
            if is_first and self.step_count > 0:
                step.terminated[:] = True
                step.episodes = create_episodes(self.returns[name], self.EPISODE_LENGTH)
                self.returns[name] = 0
        return Step(groups)


class BitRecallEnv(BatchEnv):
    """Agent 0 observes a bit, and on the third step the team is rewarded for reproducing it.

    Args:
        answering_agent: The agent whose action must equal the bit.
        last_visible_step: The last step on which the bit is observed.
    """

    EPISODE_LENGTH = 3

    def __init__(self, worlds, seed, first_world, answering_agent=0, last_visible_step=0):
        self.worlds = worlds
        self.rng = np.random.default_rng([seed, first_world])
        self.groups = {"all": GroupSpec(agents=2, obs=ArraySpec(shape=(1,)), heads=(2,))}
        self.answering_agent = answering_agent
        self.last_visible_step = last_visible_step

    def reset(self):
        self.step_count = 0
        self.bits = self.rng.integers(2, size=self.worlds)
        return self._create_step()

    def step(self, actions):
        self.step_count += 1
        if self.step_count < self.EPISODE_LENGTH:
            return self._create_step()
        is_correct = actions[:, self.answering_agent, 0] == self.bits
        step = self.reset()
        step.reward[:] = is_correct[:, None]
        step.terminated[:] = True
        step.episodes.update(create_episodes(is_correct.astype(float), self.EPISODE_LENGTH))
        return step

    def _create_step(self):
        obs = np.zeros((self.worlds, 2, 1), np.float32)
        if self.step_count <= self.last_visible_step:
            obs[:, 0, 0] = 2 * self.bits - 1
        first = np.full(self.worlds, self.step_count == 0)
        return Step({"all": GroupStep.create_all_alive(self.spec, obs, first)})


class FaultInjectionEnv(RandomLifecycleEnv):
    """Injects the fault that a file names, so that a test can trigger it in running actors.

    Args:
        fault_path: The path of that file. While it does not exist, there is no fault.
        delay_seconds: The seconds that each step takes in the shard that has world 0.
    """

    def __init__(self, worlds, seed, first_world, fault_path="", delay_seconds=0.0):
        super().__init__(worlds, seed, first_world)
        self.fault_path = Path(fault_path)
        self.delay_seconds = delay_seconds if first_world == 0 else 0
        self.is_evaluation = False

    def prepare_evaluation(self, max_episode_steps):
        self.is_evaluation = True

    def step(self, actions):
        step = super().step(actions)
        del self.history[:-1]
        if actions is None:
            return step
        time.sleep(self.delay_seconds)
        group_step = step.groups["all"]
        if self.is_evaluation:  # each step is then an episode
            group_step.episodes = create_episodes(np.ones(self.worlds), length=1)
        if self.fault_path.is_file():
            self._inject_fault(self.fault_path.read_text(), group_step)
        return step

    def _inject_fault(self, fault, step):
        world, agent = np.argwhere(step.alive)[-1] if step.alive.any() else (0, 0)
        match fault:
            case "raise once":
                self.fault_path.unlink(missing_ok=True)
                raise KeyError("transient fault")
            case "raise":
                raise KeyError("persistent fault")
            case "nan obs":
                step.obs[world, agent, 2] = np.nan
            case "inf state":
                step.state[1, 4] = np.inf
            case "nan reward":
                step.reward[:] = np.nan
            case "huge reward":
                step.reward[:] = 1e30
            case "nan final":
                step.final_obs[:] = np.nan
            case "no action":
                step.action_mask[world, agent, 3:] = False
            case "shape":
                step.obs = step.obs[..., :3]
            case "memory":
                np.empty(2**60, np.uint8)


def create_episodes(returns, length):
    """Return `GroupStep.episodes` for a step on which every world's episode ends."""
    world_count = len(returns)
    return {
        "world": np.arange(world_count),
        "return": returns,
        "length": np.full(world_count, length),
    }
