"""Stable-Baselines3 and stock RLlib on third-party environments. Each prints one JSON object.

Usage: python -m external_envs.peers pendulum SEED EPISODES | pong UPDATES VEC_ENV
     | mpe MODULE stock|adjusted SECONDS EPISODES
"""

import json
import sys
import time
from importlib import import_module

import numpy as np

from warband.policies.results import compute_student_interval

# RLlib's defaults are 30 epochs, a rate of 5e-5, and a value loss that is clipped at 10.
ADJUSTED = {"num_epochs": 6, "minibatch_size": 256, "lr": 7e-4, "lambda_": 0.9, "gamma": 0.95}
MPE_SETTINGS = {"stock": {}, "adjusted": ADJUSTED | {"vf_clip_param": 1e4}}


def summarize_run(returns, start, end, steps):
    scores = {
        "return": np.mean(returns),
        "return_ci95": compute_student_interval(np.array(returns)),
    }
    return scores | {"train_seconds": end - start, "ended": end, "env_steps": steps}


def train_pendulum(seed, episodes):
    """Train Stable-Baselines3 at the tuned settings of RL Baselines3 Zoo."""
    import torch
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy

    torch.set_num_threads(1)  # which is faster for so small a network
    settings = {"n_steps": 1024, "gamma": 0.9, "learning_rate": 1e-3, "seed": int(seed)}
    envs = make_vec_env("Pendulum-v1", 4, seed=int(seed))
    model = PPO("MlpPolicy", envs, use_sde=True, sde_sample_freq=4, device="cpu", **settings)
    start = time.time()
    model.learn(100_000)
    end = time.time()
    envs = make_vec_env("Pendulum-v1", 20, seed=99)
    returns, _ = evaluate_policy(model, envs, int(episodes), return_episode_rewards=True)
    return summarize_run(returns, start, end, model.num_timesteps)


def time_pong(updates, vec_env_name):
    """Time Stable-Baselines3 at the settings of `atari-pong`, after one warm-up update."""
    from stable_baselines3 import PPO
    from stable_baselines3.common import vec_env
    from stable_baselines3.common.env_util import make_atari_env

    vec_env_class = getattr(vec_env, vec_env_name)
    envs = make_atari_env("ale_py:PongNoFrameskip-v4", 8, seed=1, vec_env_cls=vec_env_class)
    settings = {"n_steps": 128, "batch_size": 256, "n_epochs": 4, "learning_rate": 2.5e-4}
    settings |= {"clip_range": 0.1, "clip_range_vf": 0.1, "ent_coef": 0.01, "vf_coef": 0.25}
    model = PPO("CnnPolicy", vec_env.VecFrameStack(envs, 4), device="cpu", **settings).learn(1024)
    start = time.time()
    model.learn(1024 * int(updates), reset_num_timesteps=False)
    return {"steps_per_second": 1024 * int(updates) / (time.time() - start)}


def train_mpe(module, settings, seconds, episodes):
    """Train RLlib with one policy per agent type, and 16 environments on each of 2 runners."""
    import torch
    from ray import tune
    from ray.rllib.algorithms.ppo import PPOConfig
    from ray.rllib.env.wrappers.pettingzoo_env import ParallelPettingZooEnv

    from warband.distributed import start_ray

    def get_agent_type(agent, *args, **kwargs):
        return agent.rpartition("_")[0]

    create_env = import_module(module).parallel_env
    start_ray()
    torch.set_num_threads(1)
    tune.register_env("mpe", lambda config: ParallelPettingZooEnv(create_env()))
    algorithm = (
        PPOConfig()
        .environment("mpe", disable_env_checking=True)
        .env_runners(num_env_runners=2, num_envs_per_env_runner=16, sample_timeout_s=None)
        .multi_agent(
            policies=set(map(get_agent_type, create_env().possible_agents)),
            policy_mapping_fn=get_agent_type,
        )
        .training(**MPE_SETTINGS[settings])
        .debugging(seed=11)
        .build_algo()
    )
    start = time.time()
    while time.time() - start < float(seconds):
        steps = algorithm.train()["num_env_steps_sampled_lifetime"]
    end = time.time()
    env = create_env()
    returns = np.zeros(int(episodes))
    policies = {
        name: algorithm.get_module(name) for name in map(get_agent_type, env.possible_agents)
    }
    for episode in range(len(returns)):
        observations, _ = env.reset(seed=episode)
        while env.agents:
            actions = {}
            for agent, obs in observations.items():
                outputs = policies[get_agent_type(agent)].forward_inference(
                    {"obs": torch.tensor(obs)[None]}
                )
                actions[agent] = int(outputs["action_dist_inputs"].argmax())
            observations, rewards, *_ = env.step(actions)
            returns[episode] += np.mean(list(rewards.values()))
    algorithm.stop()
    return summarize_run(returns, start, end, steps)


if __name__ == "__main__":
    run = {"pendulum": train_pendulum, "pong": time_pong, "mpe": train_mpe}[sys.argv[1]]
    print(json.dumps(run(*sys.argv[2:])))
