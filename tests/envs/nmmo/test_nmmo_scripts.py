"""Tests Neural MMO's scripted players."""

from functools import partial

import numpy as np
import pytest

pytest.importorskip("nmmo")

from nmmo_baselines import merge_episodes, play_nmmo_scripts, play_warband_scripts
from nmmo_helpers import choose_mixed_actions
from nmmo_reference import SMALL_OPTIONS, choose_actions, make_small_env

from warband.envs.nmmo import game, layout
from warband.envs.nmmo.baselines import SCRIPTS
from warband.envs.nmmo.layout import HEAD


@pytest.mark.parametrize("specialised", [True, False])
def test_scripts_respect_masks_and_combat_styles(specialised):
    env = make_small_env(players=48, horizon=80)
    rng = np.random.default_rng(0)
    head_offsets = np.array(layout.head_starts(env.spec.heads))
    no_target = env.spec.heads[HEAD.attack] - 1
    styles = {name: set() for name in SCRIPTS}
    step = env.reset()
    for _ in range(70):
        action_mask = step.action_mask[step.alive]
        for name, script in SCRIPTS.items():
            compute_actions = partial(script.compute_actions, specialised=specialised)
            actions = choose_actions(env, step, rng, compute_actions)[step.alive]
            assert np.take_along_axis(action_mask, actions + head_offsets, axis=1).all()
            styles[name] |= set(actions[actions[:, HEAD.attack] != no_target, HEAD.style].tolist())
        step = env.step(choose_mixed_actions(env, step, rng))
    expected = {name: set() for name in SCRIPTS} | {"Combat": {0, 1, 2}}
    for style, name in enumerate(game.STYLES):
        expected[name] = {style} if specialised else {0, 1, 2}
    assert styles == expected


@pytest.mark.parametrize(
    ("script_name", "item_name"),
    [
        ("Fisher", "Ration"),
        ("Herbalist", "Potion"),
        ("Prospector", "Whetstone"),
        ("Carver", "Arrow"),
        ("Alchemist", "Runes"),
    ],
)
def test_gatherer_prefers_its_resource(script_name, item_name):
    def measure_harvest_fraction(**script_options):
        env = make_small_env(players=4, horizon=41, immortal=True)
        rng = np.random.default_rng(0)
        compute_actions = partial(SCRIPTS[script_name].compute_actions, **script_options)
        harvested_types = []
        step = env.reset()
        for _ in range(40):
            step = env.step(choose_actions(env, step, rng, compute_actions))
            events = env.last_tick.events[0, : env.last_tick.event_counts[0]]
            harvested_types += events["type"][events["event"] == game.Event.HARVEST_ITEM].tolist()
        return harvested_types.count(game.Item[item_name]) / len(harvested_types)

    assert measure_harvest_fraction() > max(0.4, 1.3 * measure_harvest_fraction(specialised=False))


def test_scripts_perform_like_nmmo_baselines_on_average():
    """`benchmarks/run.py baselines` compares each script separately."""

    def compute_mean_statistics(play_episode):
        options = SMALL_OPTIONS | {"players": 33, "horizon": 100}
        lives = merge_episodes([play_episode(world_index, **options) for world_index in range(2)])
        return np.concatenate(list(lives.values())).mean(axis=0)

    lifetime, harvests, kills = compute_mean_statistics(play_warband_scripts)
    nmmo_lifetime, nmmo_harvests, nmmo_kills = compute_mean_statistics(play_nmmo_scripts)
    assert lifetime > 0.85 * nmmo_lifetime
    assert harvests > 0.5 * nmmo_harvests
    assert kills > 0.5 * nmmo_kills
