"""A trainer and a sampler that are not PPO's, each with state that a checkpoint must restore."""

import numpy as np
import torch

from warband.policies.algorithms.base import Trainer
from warband.policies.rollouts.sampler import RolloutSampler


class CountingSampler(RolloutSampler):
    """Adds each world's number of rollouts so far to its rewards."""

    def __init__(self, *args):
        super().__init__(*args)
        self.rollout_counts = np.zeros(len(self.world_indices))

    def collect(self, weights, rollout_index):
        sample = super().collect(weights, rollout_index)
        self.rollout_counts += 1
        for rollout in sample.rollouts.values():
            rollout.reward += self.rollout_counts[:, None]
        return sample

    def state_dict(self):
        return super().state_dict() | {"counting/rollout_counts": self.rollout_counts.copy()}

    def load_state_dict(self, state):
        super().load_state_dict(state)
        self.rollout_counts = state["counting/rollout_counts"].copy()


class RandomWalk(Trainer):
    """Adds noise to the weights, scaled by the sum of all mean rewards so far."""

    sampler_class = CountingSampler

    def __init__(self, policy, settings, scale=1e-3):
        super().__init__(policy, settings)
        self.scale = scale
        self.reward_total = torch.zeros(())

    @torch.no_grad()
    def update(self, rollout, context):
        self.reward_total += float(rollout.reward[rollout.alive].mean())
        for parameter in self.policy.parameters():
            noise = torch.from_numpy(context.rng.normal(size=parameter.shape)).float()
            parameter += self.scale * self.reward_total * noise
        return {"reward_total": self.reward_total, "options": {"scale": self.scale}}

    def state_dict(self):
        return {"reward_total": self.reward_total}

    def load_state_dict(self, state):
        self.reward_total = torch.from_numpy(state["reward_total"])
