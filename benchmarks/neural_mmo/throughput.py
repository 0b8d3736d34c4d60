"""End-to-end agent steps a second on Neural MMO, of warband and of stock RLlib PPO.

Both play the Medium map with all systems and 128 immortal players, and learn in one epoch of
minibatches of about 1,700 agent steps. warband runs the preset `nmmo-fast`, and only its learners'
steps count. RLlib gets a cheaper network, 64x64 with no memory, on nmmo's own observations.

Usage: python -m neural_mmo.throughput warband|rllib SECONDS [RUNNER_COUNT ...]
"""

import json
import os
import sys
import tempfile

import gymnasium as gym
import numpy as np
import torch
from measurement.commands import run_json_command
from measurement.tables import format_throughput_rows, print_table
from measurement.throughput import create_warband_step, measure_throughput
from nmmo_reference import HEADS, ReferenceEnv
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.algorithms.ppo.torch.default_ppo_torch_rl_module import DefaultPPOTorchRLModule
from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from ray.rllib.core.rl_module.multi_rl_module import MultiRLModuleSpec
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.env.multi_agent_env import MultiAgentEnv

from warband.distributed import WarbandConfig, start_ray
from warband.envs import make

OPTIONS = {"immortal": True, "horizon": 512, "maps": 2}
PLAYERS, WORLD_STEPS, MINIBATCHES = 128, 65, 5
OBS_KEYS = ("Tile", "Entity", "Inventory", "Market", "Communication", "Task")
HEAD_SIZES = make("nmmo", entities=100, offers=384).spec.heads


class FlatNmmoEnv(MultiAgentEnv):
    """`nmmo.Env`, with each observation and its masks in one flat int16 Box."""

    def __init__(self, config):
        super().__init__()
        self.directory = tempfile.TemporaryDirectory()
        self.env = ReferenceEnv(make("nmmo", **OPTIONS), self.directory.name).env
        self.seed = config.worker_index
        self.agents, self.possible_agents = self.env.possible_agents[:], self.env.possible_agents[:]
        size = len(self.flatten(self.env.obs[1].empty_obs))
        box = gym.spaces.Box(-(2**15), 2**15 - 1, (size,), np.int16)
        self.observation_spaces = dict.fromkeys(self.agents, box)
        self.action_spaces = dict.fromkeys(self.agents, gym.spaces.MultiDiscrete(HEAD_SIZES))

    def flatten(self, obs):
        masks = [obs["ActionTargets"][action][argument] for action, argument, _ in HEADS]
        parts = [obs[name].ravel() for name in OBS_KEYS]
        return np.concatenate(parts + masks, dtype=np.int16, casting="unsafe")

    def reset(self, *, seed=None, options=None):
        obs, _ = self.env.reset(seed=self.seed)
        return {player: self.flatten(player_obs) for player, player_obs in obs.items()}, {}

    def step(self, action_dict):
        nmmo_actions = {player: {} for player in action_dict}
        for player, choices in action_dict.items():
            for (action, argument, _), choice in zip(HEADS, choices.tolist(), strict=True):
                nmmo_actions[player].setdefault(action, {})[argument] = choice
        obs, rewards, terminated, truncated, _ = self.env.step(nmmo_actions)
        obs = {player: self.flatten(player_obs) for player, player_obs in obs.items()}
        is_done = {"__all__": not self.env.agents}
        return obs, dict(rewards), terminated | {"__all__": False}, truncated | is_done, {}


class MaskedModule(DefaultPPOTorchRLModule):
    def __init__(self, *, observation_space, **kwargs):
        self.size = observation_space.shape[0] - sum(HEAD_SIZES)
        super().__init__(observation_space=gym.spaces.Box(-np.inf, np.inf, (self.size,)), **kwargs)

    def scale_obs(self, batch):
        return {**batch, Columns.OBS: batch[Columns.OBS][:, : self.size] / 100}

    def apply_mask(self, out, batch):
        logits = out[Columns.ACTION_DIST_INPUTS].where(batch[Columns.OBS][:, self.size :] > 0, -1e9)
        return out | {Columns.ACTION_DIST_INPUTS: logits}

    def _forward(self, batch, **kwargs):
        return self.apply_mask(super()._forward(self.scale_obs(batch)), batch)

    def _forward_train(self, batch, **kwargs):
        return self.apply_mask(super()._forward_train(self.scale_obs(batch)), batch)

    def compute_values(self, batch, embeddings=None):
        return super().compute_values(
            self.scale_obs(batch) if embeddings is None else batch, embeddings
        )


def build_rllib(runner_count):
    model = DefaultModelConfig(
        fcnet_hiddens=[64, 64], fcnet_activation="relu", vf_share_layers=True
    )
    spec = RLModuleSpec(module_class=MaskedModule, model_config=model)
    config = (
        PPOConfig()
        .environment(FlatNmmoEnv, normalize_actions=False, disable_env_checking=True)
        .env_runners(num_env_runners=int(runner_count), sample_timeout_s=None)
        .multi_agent(policies={"shared"}, policy_mapping_fn=lambda *args, **kwargs: "shared")
        .rl_module(rl_module_spec=MultiRLModuleSpec(rl_module_specs={"shared": spec}))
        .training(
            train_batch_size_per_learner=WORLD_STEPS,
            num_epochs=1,
            use_kl_loss=False,
            minibatch_size=WORLD_STEPS,
        )
    )
    config.minibatch_size = WORLD_STEPS * PLAYERS // MINIBATCHES  # it counts agents' rows
    config.experimental(_validate_config=False)  # validation would compare that with world steps
    torch.set_num_threads(len(os.sched_getaffinity(0)))  # its runners are idle during the update
    algorithm = config.build_algo()
    learner, gradient_steps = algorithm.learner_group._learner, []
    apply = learner.apply_gradients
    learner.apply_gradients = lambda gradients: gradient_steps.append(apply(gradients))

    def train_step():
        sampled = algorithm.train()["env_runners"]["num_agent_steps_sampled_lifetime"]
        return sum(sampled.values()), len(gradient_steps)

    return algorithm, train_step


def build_warband(_):
    algorithm = WarbandConfig.from_preset("nmmo-fast").set({"env": OPTIONS}).build_algo()
    return algorithm, create_warband_step(algorithm)


def benchmark_against_rllib():
    """Measure agent steps per second on Neural MMO, end to end, beside stock RLlib PPO."""
    script = [sys.executable, "-m", "neural_mmo.throughput"]
    (result,) = run_json_command(*script, "warband", 30).values()
    rllib_results = run_json_command(*script, "rllib", 30, 0, 2)
    print_table(
        ["Trainer", "Agent steps/s", "Ratio", "Batch", "Gradient steps"],
        format_throughput_rows(result, rllib_results),
    )


if __name__ == "__main__":
    trainer, seconds, *runner_counts = sys.argv[1:]
    start_ray()
    build = {"warband": build_warband, "rllib": build_rllib}[trainer]
    print(
        json.dumps(
            {
                count: measure_throughput(*build(count), float(seconds))
                for count in runner_counts or [""]
            }
        )
    )
