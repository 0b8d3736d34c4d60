"""Gymnasium and PettingZoo environments that each exercise one feature of the adapter."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv
from toy_envs import RandomLifecycleEnv

NESTED_SPACE = spaces.Dict(
    {
        "camera": spaces.Box(0, 255, (40, 44, 3), np.uint8),
        "body": spaces.Dict(
            {
                "mode": spaces.Discrete(3, start=-1),
                "limbs": spaces.Tuple([spaces.MultiDiscrete([2, 4]), spaces.MultiBinary(2)]),
                "temperature": spaces.Box(0, 1, (), np.float64),
            }
        ),
    }
)
SPACES = {
    "nested": NESTED_SPACE,
    "box": spaces.Box(-1, 1, (2,)),
    "matrix": spaces.Box(2, 6, (2, 2)),
    "unbounded": spaces.Box(-np.inf, np.inf, (1,)),
    "discrete": spaces.Discrete(3, start=5),
    "multi_discrete": spaces.MultiDiscrete([[2, 3], [4, 2]], start=[[1, 0], [0, -1]]),
    "multi_binary": spaces.MultiBinary(3),
    "text": spaces.Dict({"note": spaces.Text(5)}),
    "integer_box": spaces.Box(0, 5, (2,), int),
    "tuple": spaces.Tuple([spaces.Discrete(2)]),
}


class RandomSpaceEnv(gym.Env):
    """Returns random observations, and asserts that actions are in its action space.

    Each argument is a key of `SPACES`. Observations are sampled from `sampled_space`, which is
    `obs_space` by default.
    """

    def __init__(self, obs_space="box", action_space="discrete", sampled_space=None):
        self.observation_space = SPACES[obs_space]
        self.action_space = SPACES[action_space]
        self.sampled_space = SPACES[sampled_space or obs_space]

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.step_count = 0
        return self._sample_observation(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        self.step_count += 1
        return self._sample_observation(), 1.0, False, self.step_count == 5, {}

    def _sample_observation(self):
        self.sampled_space.seed(int(self.np_random.integers(1 << 30)))
        self.observation = self.sampled_space.sample()
        return self.observation


class ImageClassificationEnv(gym.Env):
    """One step, with a reward of 1 for choosing the half of the image that has a bright patch."""

    observation_space = spaces.Box(0, 255, (36, 36), np.uint8)
    action_space = spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.label = self.np_random.integers(2)
        image = np.zeros((36, 36), np.uint8)
        image[8:28, 4 + 18 * self.label : 14 + 18 * self.label] = 255
        return image, {}

    def step(self, action):
        return np.zeros((36, 36), np.uint8), float(action == self.label), True, False, {}


class VariableAgentsEnv(ParallelEnv):
    """`runner_0` terminates early, `runner_1` joins late, and `coach` is truncated.

    Every agent observes the time, and its reward is the sum of its action. The coach's actions are
    continuous. For runners, the action that equals the time's parity is masked.

    Args:
        mask_location: "obs" or "info".
    """

    possible_agents = ("runner_0", "coach", "runner_1")

    def __init__(self, mask_location="info", length=6):
        self.mask_location = mask_location
        self.metadata = {}
        self.active_times = {"runner_0": range(2), "coach": range(4), "runner_1": range(3, length)}

    def observation_space(self, agent):
        time_space = spaces.Box(0, 99, (1,))
        if self.mask_location == "obs" and agent != "coach":
            return spaces.Dict({"observation": time_space, "action_mask": spaces.MultiBinary(3)})
        return time_space

    def action_space(self, agent):
        return spaces.Box(0, 1, (2,)) if agent == "coach" else spaces.Discrete(3)

    def state(self):
        return np.array([[self.time, len(self.agents)]])

    def reset(self, seed=None, options=None):
        self.time = 0
        self.agents = ["runner_0", "coach"]
        return self._get_observations_and_infos(self.agents)

    def step(self, actions):
        assert set(actions) == set(self.agents)
        assert all(agent == "coach" or action != self.time % 2 for agent, action in actions.items())
        self.time += 1
        self.agents = [agent for agent, times in self.active_times.items() if self.time in times]
        agents = {*actions, *self.agents}
        rewards = {agent: float(np.sum(actions.get(agent, 0))) for agent in agents}
        terminations = {agent: agent not in self.agents and agent != "coach" for agent in agents}
        truncations = {agent: agent not in self.agents and agent == "coach" for agent in agents}
        observations, infos = self._get_observations_and_infos(agents)
        return observations, rewards, terminations, truncations, infos

    def _get_observations_and_infos(self, agents):
        observations = {agent: np.float32([self.time]) for agent in agents}
        infos = {agent: {"effort": 2} for agent in agents}
        for agent in set(agents) - {"coach"}:
            mask = np.int8(np.arange(3) != self.time % 2)
            if self.mask_location == "obs":
                observations[agent] = {"observation": observations[agent], "action_mask": mask}
            else:
                infos[agent]["action_mask"] = mask
        return observations, infos


SINGLETON_ENV = RandomSpaceEnv()


def get_singleton_env():
    return SINGLETON_ENV


def create_vector_env():
    return gym.make_vec("CartPole-v1", 2)


def create_batch_env_from_keywords(**options):
    return RandomLifecycleEnv(1, 0, 0, **options)
