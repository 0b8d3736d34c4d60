"""CPU time of our Neural MMO step beside bare `nmmo.Env.step`, in identical games."""

import tempfile
from time import process_time

import numpy as np
from measurement.tables import print_table
from nmmo_reference import ReferenceEnv, choose_actions

from warband.envs import make
from warband.envs.nmmo.baselines import SCRIPTS
from warband.envs.scripts import sample_random_actions

SCENARIOS = {
    "Random legal actions": (sample_random_actions, {}),
    "The same, immortal": (sample_random_actions, {"immortal": True}),
    "Carvers, who trade": (SCRIPTS["Carver"].compute_actions, {}),
}


def time_backends(script, options, episodes=2, horizon=256):
    """Return the agent steps, and the seconds of `Env.step`, our step and its `Realm.step`."""
    env = make("nmmo", backend="upstream", maps=4, horizon=horizon, **options)
    rng = np.random.default_rng(0)
    step = env.reset()
    agent_steps = 0
    warband_seconds = realm_seconds = 0.0
    realm = env.backend.worlds[0].realm
    realm_step = realm.step

    def timed_realm_step(actions):
        nonlocal realm_seconds
        start = process_time()
        result = realm_step(actions)
        realm_seconds += process_time() - start
        return result

    realm.step = timed_realm_step
    with tempfile.TemporaryDirectory() as directory:
        reference = ReferenceEnv(env, directory)
        for episode in range(episodes):
            reference.reset(episode)
            while True:
                actions = choose_actions(env, step, rng, script)
                before = (reference.seconds, realm_seconds)
                reference.step(step, actions)
                alive_count, start = step.alive.sum(), process_time()
                step = env.step(actions)
                if len(step.episodes["world"]):  # that step included a reset, so it is excluded
                    reference.seconds, realm_seconds = before
                    break
                warband_seconds += process_time() - start
                agent_steps += alive_count
    return agent_steps, reference.seconds, warband_seconds, realm_seconds


def benchmark_adapter():
    """Measure CPU microseconds per agent step, beside bare `nmmo.Env.step` in the same games."""
    rows = []
    for name, scenario in SCENARIOS.items():
        agent_steps, *seconds = time_backends(*scenario)
        costs = [f"{1e6 * part / agent_steps:.0f}" for part in seconds]
        rows.append([name, *costs, f"{seconds[1] / seconds[0] - 1:+.0%}"])
    print_table(["Players", "`nmmo.Env.step`", "warband", "Of which nmmo's rules", "Change"], rows)
