"""A fully jitted JAX PPO on SMAX, doing the work that `throughput.py` describes.

It needs jaxmarl. Usage: python -m starcraft.smax_ppo MAP WORLDS WIDTH SECONDS
"""

import json
import sys
import time
from itertools import pairwise

import jax
import jax.numpy as jnp
import optax
from jaxmarl import make
from jaxmarl.environments.smax import map_name_to_scenario

from starcraft.workload import EPOCHS, MINIBATCHES
from starcraft.workload import SEQUENCE_LENGTH as STEPS

GAMMA, LAMBDA, CLIP, ENTROPY = 0.99, 0.95, 0.2, 0.01


def forward(layers, obs, mask):
    """Return log-probabilities and values from a trunk that actor and critic share."""
    for weight, bias in layers[:-1]:
        obs = jax.nn.relu(obs @ weight + bias)
    out = obs @ layers[-1][0] + layers[-1][1]
    return jax.nn.log_softmax(jnp.where(mask, out[..., :-1], -1e9)), out[..., -1]


def select_log_probs(log_probs, actions):
    return jnp.take_along_axis(log_probs, actions[..., None], -1)[..., 0]


def compute_loss(layers, rows):
    obs, mask, actions, old_log_prob, old_value, advantage, alive = rows
    log_probs, value = forward(layers, obs, mask)
    ratio, target = (
        jnp.exp(select_log_probs(log_probs, actions) - old_log_prob),
        old_value + advantage,
    )
    advantage = (advantage - advantage.mean(where=alive)) / (advantage.std(where=alive) + 1e-8)
    gain = jnp.minimum(ratio * advantage, ratio.clip(1 - CLIP, 1 + CLIP) * advantage)
    entropy = -(jnp.exp(log_probs) * log_probs).sum(-1)
    clipped = old_value + (value - old_value).clip(-CLIP, CLIP)
    error = jnp.maximum((value - target) ** 2, (clipped - target) ** 2)
    return error.mean() / 2 - (gain + ENTROPY * entropy).mean(where=alive)


def build_update(name, world_count, width):
    env = make("HeuristicEnemySMAX", scenario=map_name_to_scenario(name))
    optimizer = optax.chain(optax.clip_by_global_norm(0.5), optax.adam(3e-4, eps=1e-5))

    def stack_agents(by_agent):
        return jnp.stack([by_agent[agent] for agent in env.agents], axis=1)

    def update(carry, key):
        layers, optimizer_state, state, obs = carry

        def step_worlds(world, key):
            state, obs = world
            mask = stack_agents(jax.vmap(env.get_avail_actions)(state)) > 0
            log_probs, value = forward(layers, obs, mask)
            action_key, step_key = jax.random.split(key)
            actions = jax.random.categorical(action_key, log_probs)
            alive = state.state.unit_alive[:, : len(env.agents)]
            actions_by_agent = dict(zip(env.agents, actions.T, strict=True))
            keys = jax.random.split(step_key, world_count)
            obs_by_agent, state, reward, done, _ = jax.vmap(env.step)(keys, state, actions_by_agent)
            row = obs, mask, actions, select_log_probs(log_probs, actions), value
            return (state, stack_agents(obs_by_agent)), (
                row,
                alive,
                stack_agents(reward),
                done["__all__"][:, None],
            )

        def accumulate_advantage(carry, step):
            (advantage, next_value), (value, reward, done) = carry, step
            advantage = reward - value + GAMMA * ~done * (next_value + LAMBDA * advantage)
            return (advantage, value), advantage

        def apply_gradient_step(learner, index):
            gradients = jax.grad(compute_loss)(learner[0], jax.tree.map(lambda x: x[index], rows))
            updates, optimizer_state = optimizer.update(gradients, learner[1])
            return (optax.apply_updates(learner[0], updates), optimizer_state), None

        keys = jax.random.split(key, STEPS + EPOCHS)
        (state, obs), (rows, alive, reward, done) = jax.lax.scan(
            step_worlds, (state, obs), keys[:STEPS]
        )
        last = forward(layers, obs, True)[1]
        advantage = jax.lax.scan(
            accumulate_advantage, (0 * last, last), (rows[4], reward, done), reverse=True
        )
        rows = jax.tree.map(lambda x: x.reshape(-1, *x.shape[3:]), (*rows, advantage[1], alive))
        order = jax.vmap(lambda k: jax.random.permutation(k, alive.size))(keys[STEPS:])
        learner, _ = jax.lax.scan(
            apply_gradient_step, (layers, optimizer_state), order.reshape(EPOCHS * MINIBATCHES, -1)
        )
        return (*learner, state, obs), alive.sum()

    obs_by_agent, state = jax.vmap(env.reset)(jax.random.split(jax.random.key(0), world_count))
    sizes = [
        stack_agents(obs_by_agent).shape[2],
        width,
        width,
        env.action_space(env.agents[0]).n + 1,
    ]
    start = jax.nn.initializers.orthogonal()
    layers = [(start(jax.random.key(0), pair), jnp.zeros(pair[1])) for pair in pairwise(sizes)]
    return jax.jit(update), (layers, optimizer.init(layers), state, stack_agents(obs_by_agent))


if __name__ == "__main__":
    name, (world_count, width, seconds) = sys.argv[1], map(int, sys.argv[2:])
    update, carry = build_update(name, world_count, width)
    for call_index in range(2):  # the first call changes dtypes, so both may compile
        carry, _ = jax.block_until_ready(update(carry, jax.random.key(call_index)))
    agent_step_counts, start = [], time.perf_counter()
    while time.perf_counter() - start < seconds:
        carry, count = jax.block_until_ready(
            update(carry, jax.random.key(2 + len(agent_step_counts)))
        )
        agent_step_counts.append(int(count))
    elapsed = time.perf_counter() - start
    speeds = {"world_steps_per_second": len(agent_step_counts) * STEPS * world_count / elapsed}
    print(json.dumps(speeds | {"agent_steps_per_second": sum(agent_step_counts) / elapsed}))
