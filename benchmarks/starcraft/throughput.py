"""End-to-end agent steps a second of warband and of stock RLlib PPO, doing the same work.

Both train on a map of our simulator, by default 5m_vs_6m, with one 64x64 ReLU trunk shared by actor
and critic, optionally an LSTM of 64 on sequences of 20, about 22,000 living agents' steps a batch,
and 4 epochs of 4 minibatches. Only living agents' steps count, on both sides.

Usage: [MAP=3m] python -m starcraft.throughput warband|rllib mlp|lstm SECONDS [RUNNER_COUNT ...]
"""

import json
import os
import sys

import gymnasium as gym
import numpy as np
import torch
from measurement.commands import run_json_command
from measurement.tables import format_throughput_rows, print_table
from measurement.throughput import create_warband_step, measure_throughput
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.algorithms.ppo.torch.default_ppo_torch_rl_module import DefaultPPOTorchRLModule
from ray.rllib.algorithms.ppo.torch.ppo_torch_learner import PPOTorchLearner
from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from ray.rllib.core.rl_module.multi_rl_module import MultiRLModuleSpec
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.env.multi_agent_env import MultiAgentEnv
from ray.rllib.utils.minibatch_utils import MiniBatchCyclicIterator

from starcraft.workload import (
    EPOCHS,
    MINIBATCHES,
    SEQUENCE_LENGTH,
    create_workload_settings,
    get_world_count,
)
from warband.distributed import WarbandConfig, start_ray
from warband.envs import make

MAP = os.environ.get("MAP", "5m_vs_6m")  # RLlib's runners inherit the variable
ENV_ID = f"smac/{MAP}"
SPEC = make(ENV_ID).spec
AGENT_COUNT, OBS_SIZE, ACTION_COUNT = SPEC.agents, SPEC.obs_size, SPEC.output_size
WORLD_COUNT = get_world_count(AGENT_COUNT)


class SingleWorldEnv(MultiAgentEnv):
    """One world of the simulator. The mask follows the observation in a flat Box."""

    def __init__(self, config):
        super().__init__()
        self.env = make(ENV_ID, first_world=1000 * config.worker_index + config.vector_index)
        self.agents, self.possible_agents = list(range(AGENT_COUNT)), list(range(AGENT_COUNT))
        obs = gym.spaces.Box(-np.inf, np.inf, (OBS_SIZE + ACTION_COUNT,))
        self.observation_spaces = dict.fromkeys(self.agents, obs)
        self.action_spaces = dict.fromkeys(self.agents, gym.spaces.Discrete(ACTION_COUNT))
        self.current = self.env.reset().groups["allies"]

    def observe(self, agents):
        rows = np.hstack([self.current.obs[0], self.current.action_mask[0]])
        return {agent: rows[agent] for agent in agents}

    def reset(self, *, seed=None, options=None):
        self.agents = list(self.possible_agents)  # the simulator resets automatically
        return self.observe(self.agents), {}

    def step(self, action_dict):
        actions = np.array([action_dict.get(agent, 0) for agent in range(AGENT_COUNT)])
        step = self.current = self.env.step(actions.reshape(1, AGENT_COUNT, 1)).groups["allies"]
        is_done = bool(step.terminated[0, 0])
        reward = float(step.reward[0, 0])
        acting_agents = self.agents
        terminations = {agent: is_done or not step.alive[0, agent] for agent in acting_agents}
        if not is_done:
            self.agents = [agent for agent in acting_agents if not terminations[agent]]
        rewards = dict.fromkeys(acting_agents, reward)
        return (
            self.observe(acting_agents),
            rewards,
            terminations | {"__all__": is_done},
            {"__all__": False},
            {},
        )


class MaskedModule(DefaultPPOTorchRLModule):
    def __init__(self, *, observation_space, **kwargs):
        super().__init__(observation_space=gym.spaces.Box(-np.inf, np.inf, (OBS_SIZE,)), **kwargs)

    def apply_mask(self, forward, batch):
        obs, mask = batch[Columns.OBS].split([OBS_SIZE, ACTION_COUNT], dim=-1)
        out = forward({**batch, Columns.OBS: obs})
        out[Columns.ACTION_DIST_INPUTS] = out[Columns.ACTION_DIST_INPUTS] + (mask - 1) * 1e9
        return out

    def _forward(self, batch, **kwargs):
        return self.apply_mask(super()._forward, batch)

    def _forward_train(self, batch, **kwargs):
        return self.apply_mask(super()._forward_train, batch)

    def compute_values(self, batch, embeddings=None):
        obs = batch[Columns.OBS][..., :OBS_SIZE]
        return super().compute_values({**batch, Columns.OBS: obs}, embeddings)


class FixedMinibatchCountLearner(PPOTorchLearner):
    """RLlib takes a minibatch size, not a count, and the number of living rows varies."""

    gradient_steps = 0

    def _create_iterator_if_necessary(self, *, training_data, minibatch_size, **kwargs):
        batch = self._make_batch_if_necessary(training_data=training_data)
        batch = self._set_slicing_by_batch_id(batch, value=True)
        return MiniBatchCyclicIterator(
            batch,
            num_epochs=EPOCHS,
            minibatch_size=len(batch["shared"]) // MINIBATCHES,
            shuffle_batch_per_epoch=True,
            num_total_minibatches=EPOCHS * MINIBATCHES,
        )

    def apply_gradients(self, gradients_dict):
        self.gradient_steps += 1
        super().apply_gradients(gradients_dict)


def create_rllib_config(network, runner_count):
    model = DefaultModelConfig(
        fcnet_hiddens=[64, 64],
        fcnet_activation="relu",
        vf_share_layers=True,
        use_lstm=network == "lstm",
        lstm_cell_size=64,
        max_seq_len=SEQUENCE_LENGTH,
    )
    spec = RLModuleSpec(module_class=MaskedModule, model_config=model)
    return (
        PPOConfig()
        .environment(SingleWorldEnv, normalize_actions=False, disable_env_checking=True)
        .env_runners(
            num_env_runners=int(runner_count),
            num_envs_per_env_runner=min(64, WORLD_COUNT // 2),
            sample_timeout_s=None,
        )
        .multi_agent(policies={"shared"}, policy_mapping_fn=lambda *args, **kwargs: "shared")
        .rl_module(rl_module_spec=MultiRLModuleSpec(rl_module_specs={"shared": spec}))
        .learners(learner_class=FixedMinibatchCountLearner)
        .training(
            train_batch_size_per_learner=WORLD_COUNT * SEQUENCE_LENGTH,
            num_epochs=EPOCHS,
            lr=3e-4,
            use_kl_loss=False,
        )
    )


def build_rllib(network, runner_count):
    torch.set_num_threads(len(os.sched_getaffinity(0)))  # its runners are idle during the update
    algorithm = create_rllib_config(network, runner_count).build_algo()

    def train_step():
        sampled = algorithm.train()["env_runners"]["num_agent_steps_sampled_lifetime"]
        return sum(sampled.values()), algorithm.learner_group._learner.gradient_steps

    return algorithm, train_step


def create_warband_settings(network):
    return create_workload_settings(MAP, AGENT_COUNT, network)


def build_warband(network, overrides=""):
    config = WarbandConfig().set(create_warband_settings(network) | json.loads(overrides or "{}"))
    algorithm = config.build_algo()
    return algorithm, create_warband_step(algorithm)


def benchmark_against_rllib():
    """Measure agent steps per second, end to end, beside stock RLlib PPO."""
    script = [sys.executable, "-m", "starcraft.throughput"]
    rows = []
    for network in ("mlp", "lstm"):
        (result,) = run_json_command(*script, "warband", network, 15).values()
        rllib_results = run_json_command(*script, "rllib", network, 15, 0, 2)
        rows += [[network.upper(), *row] for row in format_throughput_rows(result, rllib_results)]
    print_table(["Network", "Trainer", "Agent steps/s", "Ratio", "Batch", "Gradient steps"], rows)


if __name__ == "__main__":
    trainer, network, seconds, *runner_counts = sys.argv[1:]
    start_ray()
    build = {"warband": build_warband, "rllib": build_rllib}[trainer]
    print(
        json.dumps(
            {
                count: measure_throughput(*build(network, count), float(seconds))
                for count in runner_counts or [""]
            }
        )
    )
