"""Environments that use conventions from outside Gymnasium's and PettingZoo's core APIs."""

import gymnasium as gym
import numpy as np
from pettingzoo import AECEnv, ParallelEnv

UNIT_BOX = gym.spaces.Box(0, 1, (1,), np.float32)
ZERO_OBS = np.zeros(1, np.float32)


class ConstantRewardEnv(gym.Env):
    """Returns `reward` on every step, and never ends."""

    observation_space = UNIT_BOX
    action_space = gym.spaces.Discrete(3, start=-1)

    def __init__(self, reward=1.0, as_array=False):
        self.reward = np.array(reward) if as_array else reward

    def reset(self, seed=None, options=None):
        return ZERO_OBS, {}

    def step(self, action):
        return ZERO_OBS, self.reward, False, False, {}


class KeywordRecordingEnv(ConstantRewardEnv):
    """Appends the keyword arguments of each construction to `received_options`."""

    received_options = ()

    def __init__(self, **options):
        super().__init__()
        KeywordRecordingEnv.received_options += (options,)


class LegacyStepEnv(ConstantRewardEnv):
    def step(self, action):
        return ZERO_OBS, 0.0, False, {}


class LegacyResetEnv(ConstantRewardEnv):
    def reset(self, seed=None, options=None):
        return ZERO_OBS


class UnseededResetEnv(ConstantRewardEnv):
    def reset(self):
        return ZERO_OBS, {}


def create_wrapped_legacy_step_env():
    return gym.wrappers.TimeLimit(LegacyStepEnv(), 5)


class MaskMethodEnv(ConstantRewardEnv):
    def action_masks(self):
        return [False, False, True]


def create_wrapped_mask_method_env():
    return gym.wrappers.TimeLimit(MaskMethodEnv(), 5)


class ThresholdEnv(gym.Env):
    """One step, with a reward of 1 for choosing whether a value from 900 to 1100 exceeds 1000."""

    observation_space = gym.spaces.Box(900, 1100, (1,))
    action_space = gym.spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.value = np.float32([self.np_random.uniform(900, 1100)])
        return self.value, {}

    def step(self, action):
        return self.value, float(action == (self.value[0] > 1000)), True, False, {}


def create_normalized_env():
    env = gym.wrappers.NormalizeObservation(ThresholdEnv())
    return gym.wrappers.TransformObservation(env, lambda obs: obs.clip(-5, 5), None)


class FixedImageEnv(ConstantRewardEnv):
    """One step, whose observation is a fixed random uint8 array of `shape`."""

    def __init__(self, shape):
        super().__init__()
        self.observation_space = gym.spaces.Box(0, 255, tuple(shape), np.uint8, seed=0)
        self.image = self.observation_space.sample()

    def reset(self, seed=None, options=None):
        return self.image, {}

    def step(self, action):
        return self.image, 0.0, True, False, {}


class TwoAgentSpacesMixin:
    possible_agents = ("unit_0", "unit_1")

    def observation_space(self, agent):
        return UNIT_BOX

    def action_space(self, agent):
        return gym.spaces.Discrete(2)


class LateRewardEnv(TwoAgentSpacesMixin, ParallelEnv):
    """unit_0 terminates after its first action, and gets 4 times that action on the third step."""

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        self.step_count = 0
        return dict.fromkeys(self.agents, ZERO_OBS), {}

    def action_masks(self, agent):
        return [True, agent == "unit_0"]

    def step(self, actions):
        self.step_count += 1
        if self.step_count == 1:
            self.first_action = actions["unit_0"]
        is_last_step = self.step_count == 3
        self.agents = [] if is_last_step else ["unit_1"]
        terminations = {agent: agent not in self.agents for agent in actions}
        rewards = {"unit_0": 4.0 * self.first_action if is_last_step else 0.0}
        return dict.fromkeys(actions, ZERO_OBS), rewards, terminations, {}, {}


class CumulativeRewardEnv(TwoAgentSpacesMixin, AECEnv):
    """Six moves, whose rewards are reported only by `last()`.

    The moving agent's reward is its action, and the other agent's is 10.
    """

    render_mode = None

    def __init__(self, parallelizable=False):
        self.metadata = {"is_parallelizable": parallelizable}

    def observe(self, agent):
        return ZERO_OBS

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        self.move_count = 0
        self.agent_selection = self.agents[0]
        self.rewards = dict.fromkeys(self.agents, 0)
        self._cumulative_rewards = dict.fromkeys(self.agents, 0)
        self.terminations = dict.fromkeys(self.agents, False)
        self.truncations = dict.fromkeys(self.agents, False)
        self.infos = {agent: {} for agent in self.agents}

    def step(self, action):
        if self.terminations[self.agent_selection]:
            return self._was_dead_step(action)
        self._cumulative_rewards[self.agent_selection] = action
        self.move_count += 1
        self.agent_selection = self.agents[self.move_count % 2]
        self._cumulative_rewards[self.agent_selection] += 10
        self.terminations = dict.fromkeys(self.agents, self.move_count == 6)


class TurnBasedMaskEnv(CumulativeRewardEnv):
    """`action_masks()` returns the mask of the agent whose turn it is, which changes each round."""

    def action_masks(self):
        return [self.move_count < 2, True]
