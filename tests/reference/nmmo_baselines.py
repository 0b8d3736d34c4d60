"""Runs warband's scripted players and nmmo's on the same maps, seeds and agent indices."""

import tempfile
from collections import Counter, defaultdict

import numpy as np
from nmmo.core import action
from nmmo_reference import ReferenceEnv, choose_actions
from scripted import baselines

from warband.envs import make
from warband.envs.nmmo.baselines import SCRIPTS
from warband.envs.nmmo.game import STAY, Event
from warband.envs.nmmo.layout import EVENT, as_records

SCRIPT_NAMES = [name for name in SCRIPTS if name != "Combat"]  # nmmo's Combat raises
STATISTICS = ("lifetime", "harvests", "kills")


class Meander(baselines.Scripted):
    """Replaces nmmo's class, which calls a method that NumPy's generator does not have."""

    def __call__(self, obs):
        position = (obs.agent.row, obs.agent.col)
        moves = [
            move
            for move in action.Direction.edges[:STAY]
            if obs.habitable_tiles[tuple(np.add(position, move.delta))]
        ]
        return {action.Move: {action.Direction: self._np_random.choice(moves)}} if moves else {}


def play_warband_scripts(world_index, **options):
    """Return, by script name, the `STATISTICS` of each life in one episode of warband's scripts."""
    env = make("nmmo", first_world=world_index, **options)
    rng = np.random.default_rng(world_index)
    script_indices = np.arange(env.spec.agents) % len(SCRIPT_NAMES)
    lives = defaultdict(list)
    step = env.reset()
    while not len(step.episodes.get("world", ())):
        actions = sum(
            choose_actions(env, step, rng, SCRIPTS[name].compute_actions, script_indices == index)
            for index, name in enumerate(SCRIPT_NAMES)
        )
        step = env.step(actions)
        for row, agent_index in enumerate(step.lives["agent"]):
            name = SCRIPT_NAMES[script_indices[agent_index]]
            lives[name].append([step.lives[key][row] for key in STATISTICS])
    return lives


def play_nmmo_scripts(world_index, **options):
    """Return, by script name, the `STATISTICS` of each life in one episode of nmmo's scripts."""
    agent_classes = [
        Meander if name == "Meander" else getattr(baselines, name) for name in SCRIPT_NAMES
    ]
    with tempfile.TemporaryDirectory() as map_directory:
        env = make("nmmo", first_world=world_index, **options)
        reference = ReferenceEnv(env, map_directory, agent_classes)
        reference.reset()
    lifetimes = Counter()
    while reference.env.agents:
        lifetimes.update(reference.env.agents)
        reference.env.step({})
    events = as_records(reference.env.realm.event_log.get_data(), EVENT)
    lives = defaultdict(list)
    for player_id, lifetime in lifetimes.items():
        codes = events["event"][events["ent_id"] == player_id]
        counts = [(codes == code).sum() for code in (Event.HARVEST_ITEM, Event.PLAYER_KILL)]
        lives[SCRIPT_NAMES[(player_id - 1) % len(SCRIPT_NAMES)]].append([lifetime, *counts])
    return lives


def merge_episodes(episodes):
    """Return a `[lives, statistics]` array for each script name."""
    return {
        name: np.array([life for lives in episodes for life in lives[name]])
        for name in SCRIPT_NAMES
    }
