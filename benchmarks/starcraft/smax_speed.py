"""SMAX's stepping speed on a map. Runs in an environment of its own, with jaxmarl."""

import json
import sys
import time

import jax
import jax.numpy as jnp
from jaxmarl import make
from jaxmarl.environments.smax import map_name_to_scenario

STEPS_PER_CALL = 50


def measure_world_steps_per_second(name, world_count, seconds):
    env = make("HeuristicEnemySMAX", scenario=map_name_to_scenario(name))

    def step(carry, key):
        state, _, _ = carry
        step_key, *action_keys = jax.random.split(key, 1 + len(env.agents))
        legal = jax.vmap(env.get_avail_actions)(state)
        actions = {
            agent: jnp.argmax(jax.random.uniform(k, legal[agent].shape) * legal[agent], axis=-1)
            for agent, k in zip(env.agents, action_keys, strict=True)
        }
        keys = jax.random.split(step_key, world_count)
        obs, state, reward, _, _ = jax.vmap(env.step)(keys, state, actions)
        return (state, obs, reward), None

    @jax.jit
    def run_steps(carry, key):
        return jax.lax.scan(step, carry, jax.random.split(key, STEPS_PER_CALL))[0]

    obs, state = jax.vmap(env.reset)(jax.random.split(jax.random.key(0), world_count))
    carry = (state, obs, {agent: jnp.zeros(world_count) for agent in env.agents})
    for call in range(2):  # the first call changes dtypes, so both may compile
        carry = jax.block_until_ready(run_steps(carry, jax.random.key(call)))
    call_count, start = 0, time.perf_counter()
    while time.perf_counter() - start < seconds:
        call_count += 1
        carry = jax.block_until_ready(run_steps(carry, jax.random.key(1 + call_count)))
    return call_count * STEPS_PER_CALL * world_count / (time.perf_counter() - start)


if __name__ == "__main__":
    name, *sizes = sys.argv[1:]
    print(
        json.dumps(
            {
                world_count: measure_world_steps_per_second(name, int(world_count), 4)
                for world_count in sizes
            }
        )
    )
