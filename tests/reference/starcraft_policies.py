"""Plays policies that were trained in StarCraft II in the simulator.

The data is not part of this repository: `docs/smac-fidelity.md` names its public sources.
"""

import json
from functools import cache
from pathlib import Path

import numpy as np
import torch

from warband.envs import make
from warband.envs.base import concatenate_tables
from warband.envs.smac.constants import Action
from warband.envs.smac.engine.calibration import CalibratedParameters
from warband.policies.threads import use_torch_threads

DATA_DIRECTORY = Path(__file__).resolve().parents[3] / "shared" / "smac"
DEFAULT_PARAMETERS = CalibratedParameters()
HIDDEN_SIZE = 64
LOG_KEYS = {"win": "battle_won", "return": "return", "length": "ep_length"}
TARGET_ERRORS = (0.1, 1.0, 0.12)  # limits on the means of `compute_policy_errors`
MIN_ACTIVE_FRACTION = 0.7  # of a batch's worlds; below it, the finished ones are removed


@cache
def load_logged_results():
    """Return each policy's map and its logged results in the game, which may be None."""
    manifest = json.loads((DATA_DIRECTORY / "policies" / "manifest.json").read_text())
    return {Path(entry["file"]).stem: (entry["map"], entry["real_game"]) for entry in manifest}


def get_logged_statistic(policy_name, statistic):
    return load_logged_results()[policy_name][1][LOG_KEYS[statistic]]


def compute_policy_errors(policy_name, results):
    """Return the absolute errors of win rate and return, and the relative error of length."""
    errors = {key: abs(results[key] - get_logged_statistic(policy_name, key)) for key in LOG_KEYS}
    logged_length = get_logged_statistic(policy_name, "length")
    return errors["win"], errors["return"], errors["length"] / logged_length


def make_calibrated_env(map_name, world_count, parameters=DEFAULT_PARAMETERS, seed=0):
    env = make(f"smac/{map_name}", worlds=world_count, seed=seed)
    env.simulator.batch.parameters[:] = parameters.to_record_array()
    return env


@cache
def load_agent(policy_name, input_size, action_count):
    """Return PyMARL's RNN agent, whose input is the observation, last action and agent id."""
    layers = {
        "fc1": torch.nn.Linear(input_size, HIDDEN_SIZE),
        "rnn": torch.nn.GRUCell(HIDDEN_SIZE, HIDDEN_SIZE),
        "fc2": torch.nn.Linear(HIDDEN_SIZE, action_count),
    }
    agent = torch.nn.ModuleDict(layers).requires_grad_(False)
    weights = np.load(DATA_DIRECTORY / "policies" / f"{policy_name}.npz")
    agent.load_state_dict({key: torch.tensor(values) for key, values in weights.items()})
    return agent


@use_torch_threads(1)  # more threads only spin on networks of this size
def play_real_policy(
    policy_name, episode_count, seed=0, parameters=DEFAULT_PARAMETERS, step_env=None
):
    """Play one greedy episode in each world, and return the mean of each episode statistic.

    `step_env(env, actions, world_mask)` replaces `env.step(actions)`, for a caller that measures
    the steps. `world_mask` is false for the worlds whose first episode has ended.
    """
    map_name = load_logged_results()[policy_name][0]
    env = make_calibrated_env(map_name, episode_count, parameters, seed)
    agent_count, action_count = env.spec.agents, env.spec.heads[0]
    agent = load_agent(policy_name, env.spec.obs_size + action_count + agent_count, action_count)
    action_codes = np.eye(action_count + 1, action_count, dtype=np.float32)  # the last is zeros
    agent_codes = np.eye(agent_count, dtype=np.float32)
    actions = np.full((episode_count, agent_count), action_count)
    hidden = torch.zeros(episode_count, agent_count, HIDDEN_SIZE)
    is_active = np.ones(episode_count, bool)
    episodes = []
    step = env.reset()
    while is_active.any():
        if is_active.mean() < MIN_ACTIVE_FRACTION:
            state = {key: values[is_active] for key, values in env.get_state().items()}
            actions, hidden, is_active = actions[is_active], hidden[is_active], is_active[is_active]
            env = make_calibrated_env(map_name, len(actions), parameters)
            step = env.set_state(state)
        rows = (step.alive & is_active[:, None]).nonzero()
        inputs = np.hstack([step.obs[rows], action_codes[actions[rows]], agent_codes[rows[1]]])
        hidden[rows] = output = agent.rnn(agent.fc1(torch.from_numpy(inputs)).relu(), hidden[rows])
        actions[rows] = np.where(step.action_mask[rows], agent.fc2(output), -np.inf).argmax(axis=1)
        actions[~is_active] = Action.STOP
        if step_env:
            step = step_env(env, actions[..., None], is_active)
        else:
            step = env.step(actions[..., None])
        is_first_episode = is_active[step.episodes["world"]]
        episodes.append({key: values[is_first_episode] for key, values in step.episodes.items()})
        is_active[step.episodes["world"]] = False
    return {key: float(values.mean()) for key, values in concatenate_tables(episodes).items()}
