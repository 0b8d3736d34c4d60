"""The compiled dynamics of the task, with the constants of marmotlab/FCMNet."""

from typing import Any

import numpy as np

from warband.envs.jit import jit_cached, jit_inline
from warband.envs.rng import sample_uniform

# The field names are keys in checkpoints. `gap` is the squared distance to the goal, and `total` is
# the episode's return, averaged over the agents.
AGENT = np.dtype([(name, "f8") for name in ("x", "y", "vx", "vy", "goal_x", "goal_y", "gap")])
WORLD = np.dtype([("random_state", "u8"), ("steps", "i8"), ("total", "f8"), ("solved", "?")])
STATE_SIZE = 6  # for each agent: position, velocity and goal
OWN_FEATURE_COUNT = 4  # an agent observes its position and velocity, and not its goal

FORCE_DIRECTIONS = ((0.0, 0.0), (-1.0, 0.0), (1.0, 0.0), (0.0, -1.0), (0.0, 1.0))  # by action
FORCE = 5.0
STEP_SECONDS = 0.1
VELOCITY_DECAY = 0.75  # the factor on the velocity at each step
SQUARED_GOAL_RADIUS = 0.01
INDIVIDUAL_REWARD_WEIGHT = 0.8  # the remaining weight is on the team's mean squared distance
STEP_PENALTY = 0.2

Record = Any  # Numba gives attribute access to a row of a record array


@jit_inline
def sample_position(world: Record) -> tuple[float, float]:
    """Return a uniformly distributed point of the square from -1 to 1."""
    return 2 * sample_uniform(world) - 1, 2 * sample_uniform(world) - 1


@jit_inline
def compute_squared_goal_distance(agent: Record) -> float:
    """Return the squared distance from `agent` to its goal."""
    return float((agent.x - agent.goal_x) ** 2 + (agent.y - agent.goal_y) ** 2)


@jit_inline
def move_agent(agent: Record, action: int) -> None:
    """Apply the force of `action` to `agent` for one step."""
    direction_x, direction_y = FORCE_DIRECTIONS[action]
    agent.vx = VELOCITY_DECAY * agent.vx + STEP_SECONDS * FORCE * direction_x
    agent.vy = VELOCITY_DECAY * agent.vy + STEP_SECONDS * FORCE * direction_y
    agent.x += STEP_SECONDS * agent.vx
    agent.y += STEP_SECONDS * agent.vy


@jit_cached
def reset_worlds(worlds: np.ndarray, agents: np.ndarray, world_indices: np.ndarray) -> None:
    """Start a new episode in the worlds at `world_indices`."""
    for world_index in world_indices:
        world = worlds[world_index]
        world.steps = 0
        world.total = 0.0
        world.solved = False
        for agent in agents[world_index]:
            agent.x, agent.y = sample_position(world)
            agent.goal_x, agent.goal_y = sample_position(world)
            agent.vx, agent.vy = 0.0, 0.0
            agent.gap = compute_squared_goal_distance(agent)


@jit_cached
def step_worlds(
    worlds: np.ndarray,
    agents: np.ndarray,
    actions: np.ndarray,
    goal_jump_probability: float,
    rewards: np.ndarray,
) -> None:
    """Apply the `[worlds, agents]` `actions`, and write `rewards` of the same shape."""
    agent_count = agents.shape[1]
    for world_index, world in enumerate(worlds):
        mean_gap = 0.0
        world.solved = True
        for agent_index, agent in enumerate(agents[world_index]):
            move_agent(agent, actions[world_index, agent_index])
            if sample_uniform(world) < goal_jump_probability:
                agent.goal_x, agent.goal_y = sample_position(world)
            previous_gap = agent.gap
            agent.gap = compute_squared_goal_distance(agent)
            individual_reward = previous_gap - agent.gap - STEP_PENALTY
            rewards[world_index, agent_index] = INDIVIDUAL_REWARD_WEIGHT * individual_reward
            mean_gap += agent.gap / agent_count
            world.solved = world.solved and agent.gap < SQUARED_GOAL_RADIUS
        for agent_index in range(agent_count):
            rewards[world_index, agent_index] -= (1 - INDIVIDUAL_REWARD_WEIGHT) * mean_gap
            world.total += rewards[world_index, agent_index] / agent_count
        world.steps += 1


@jit_cached
def write_observations(agents: np.ndarray, obs: np.ndarray, state: np.ndarray) -> None:
    """Fill `obs` and `state`. An agent observes its own motion, and then the others' goals."""
    for world_index in range(len(agents)):
        for agent_index, agent in enumerate(agents[world_index]):
            features = (agent.x, agent.y, agent.vx, agent.vy, agent.goal_x, agent.goal_y)
            for offset in range(STATE_SIZE):
                state[world_index, STATE_SIZE * agent_index + offset] = features[offset]
            for offset in range(OWN_FEATURE_COUNT):
                obs[world_index, agent_index, offset] = features[offset]
            for observer in range(agents.shape[1]):
                if observer != agent_index:
                    offset = OWN_FEATURE_COUNT + 2 * (agent_index - (agent_index > observer))
                    obs[world_index, observer, offset] = agent.goal_x
                    obs[world_index, observer, offset + 1] = agent.goal_y
