"""Custom modules that tests and stored runs name as `network_modules:CLASS`."""

import torch
from torch import nn

from warband.policies import Method


class StepCounter(nn.Module):
    """Takes every optional argument of `forward`, and counts steps in its memory."""

    memory_size = 1

    def __init__(self, spec):
        super().__init__()
        self.layer = nn.Linear(spec.state.size + 2, spec.output_size + 1)

    def forward(self, obs, agent, state, memory):
        outputs = self.layer(torch.cat([state, memory, agent[:, None]], dim=1))
        return outputs[:, 1:], outputs[:, 0], memory + 1


class CollidingNamesNetwork(nn.Module):
    """Has attribute names that format 3 renamed in the built-in networks. These must not change."""

    def __init__(self, spec):
        super().__init__()
        self.mix = nn.Linear(spec.obs_size, 2)
        self.memory = nn.ParameterDict({"from_input": torch.eye(2)})
        self.plain = nn.Linear(2, spec.output_size)
        self.critic = nn.ModuleDict({"own": nn.Linear(2, 1)})

    def forward(self, obs):
        features = self.mix(obs).tanh() @ self.memory["from_input"]
        return self.plain(features), self.critic["own"](features)


class CollidingNamesMethod(Method):
    """Has attribute names that format 3 renamed in `Policy`. These must not change."""

    def __init__(self, spec):
        super().__init__(spec)
        self.value_scale = nn.ParameterDict({"spread": torch.ones(())})

    def loss(self, rows):
        return (self.value_scale["spread"] * rows.value).square()
