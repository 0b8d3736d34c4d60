"""Compares the engine with the nmmo package. `benchmarks/run.py identity` is the long version."""

import subprocess
import sys

import numpy as np
import pytest
from harness import SMALL_NMMO, TrainingHarness, are_weights_equal, save_checkpoint
from hypothesis import given, settings
from hypothesis import strategies as st
from numba import njit

from warband.envs import make
from warband.envs.nmmo import game
from warband.envs.nmmo.engine import items, records
from warband.envs.nmmo.engine.rng import (
    draw_integer,
    draw_uniform,
    pack_generator,
    shuffle_in_place,
    unpack_generator,
)
from warband.envs.nmmo.engine.ticks import get_world
from warband.envs.nmmo.layout import HEAD
from warband.envs.nmmo.maps import MapSet
from warband.policies import load_policy
from warband.policies.checkpoints.compatibility import can_restore_worlds
from warband.tune_configs import ConfigError, load_settings

pytest.importorskip("nmmo")

from nmmo.core.terrain import MapGenerator, Terrain
from nmmo.systems import item
from nmmo_differential import (
    ACTION_SOURCES,
    compare_backends,
    create_policy_action_source,
    create_predicate_tasks,
    find_first_difference,
)
from nmmo_reference import SMALL_OPTIONS, create_noop_actions, make_small_env

from warband.envs.nmmo.upstream.world import build_config

ACHIEVEMENTS = {"achievements": {"exploration": [4, 8], "player_kills": [1]}, "death_penalty": 0.5}
CURRICULUM = {"tasks": create_predicate_tasks("agent"), "curriculum": "progress"}
FOG = {"fog_onset": 9, "fog_speed": 0.3, "fog_safe": 2}
SCENARIOS = {
    "random": ("random", {"worlds": 2, "horizon": 50, "first_world": 5}),
    "scripted": ("scripted", {"players": 32, "horizon": 150} | ACHIEVEMENTS),
    "invalid": ("invalid", {"players": 48, "horizon": 90, "respawn": True} | CURRICULUM),
    "teams": ("mixed", {"team_size": 4, "respawn": True, "tasks": create_predicate_tasks("team")}),
    "fog": ("mixed", FOG | {"tasks": create_predicate_tasks("agent")}),
    "immortal": ("mixed", {"immortal": True, "horizon": 60, "fog_onset": 0}),
    "medium": ("mixed", {"map_size": "medium", "players": 24, "map_id": 2}),
}


@pytest.mark.parametrize(("source_name", "options"), SCENARIOS.values(), ids=SCENARIOS)
def test_backends_match_at_every_tick(source_name, options):
    coverage = compare_backends(ACTION_SOURCES[source_name], 130, seed=1, **SMALL_OPTIONS | options)
    assert coverage["agent steps"] > 500
    if source_name == "invalid":
        assert {event.name for event in game.Event} <= coverage.keys()


@pytest.mark.parametrize("disabled_system", game.SYSTEMS)
def test_backends_match_with_system_disabled(disabled_system):
    systems = [
        name
        for name, dependencies in game.SYSTEMS.items()
        if disabled_system not in (name, *dependencies)
    ]
    options = SMALL_OPTIONS | {"systems": systems, "horizon": 45, "respawn": True}
    assert compare_backends(ACTION_SOURCES["invalid"], 60, seed=2, **options)["episodes"] == 1


def test_backends_match_with_network_actions(tmp_path):
    checkpoint_path = save_checkpoint(TrainingHarness(SMALL_NMMO).perturb_weights(), tmp_path)
    policy = load_policy(checkpoint_path, greedy=False, seed=0)
    assert compare_backends(create_policy_action_source(policy), 40, **SMALL_OPTIONS)["GO_FARTHEST"]


def test_comparison_reports_step_and_field_of_difference():
    def modify_upstream_gold(env, step, rng):
        world = env.backend.worlds[0]
        if world.tick == 3:
            world.realm.players[2].gold.update(50)
        return create_noop_actions(env)

    with pytest.raises(AssertionError, match=r"step 4 .* players\.gold at \(0, 1\): engine 1, up"):
        compare_backends(modify_upstream_gold, 9, **SMALL_OPTIONS)


@pytest.mark.parametrize(
    ("map_size", "map_id"), [("small", 1), ("small", 7), ("medium", 1), ("medium", 5)]
)
@pytest.mark.parametrize("held_out", [False, True])
def test_heights_match_nmmo(map_size, map_id, held_out):
    options = make_small_env(map_size=map_size, maps=7, held_out_maps=7, held_out=held_out).options
    config = build_config(options)
    MapGenerator(config)  # as a side effect, defines the materials of `Terrain`
    expected = Terrain.generate_terrain(config, map_id - 1, None)[0].astype(np.float16)
    assert np.array_equal(MapSet.from_options(options).generate_heights(map_id), expected)


@njit
def shuffle_and_draw(generators, high, values):
    shuffle_in_place(generators[0], values)
    return draw_integer(generators[0], -3, high), draw_uniform(generators[0])


@given(seed=st.integers(0, 2**40), high=st.integers(-1, 2**30), count=st.integers(0, 70))
@settings(derandomize=True, deadline=None, max_examples=200)
def test_generator_matches_numpy(seed, high, count):
    rng = np.random.default_rng(seed)
    generators = np.array([pack_generator(rng)], records.GENERATOR)
    expected_values = list(range(count))
    rng.shuffle(expected_values)
    values = np.arange(count)
    assert shuffle_and_draw(generators, high, values) == (rng.integers(-3, high), rng.random())
    assert values.tolist() == expected_values
    assert unpack_generator(generators.view(np.uint64)).integers(99) == rng.integers(99)


def test_restored_world_continues_exactly_in_another_batch():
    def slice_second_world(arrays):
        return {name: array[1:] for name, array in arrays.items()}

    options = {"seed": 3, "horizon": 70, "respawn": True} | CURRICULUM | ACHIEVEMENTS
    env = make_small_env(worlds=2, **options)
    rng = np.random.default_rng(0)
    step = env.reset()
    for _ in range(50):
        step = env.step(ACTION_SOURCES["mixed"](env, step, rng))
    restored_env = make_small_env(first_world=1, **options)
    restored_step = restored_env.set_state(slice_second_world(env.get_state()))
    for _ in range(60):
        assert find_first_difference("obs", restored_step.obs, slice_second_world(step.obs)) is None
        assert np.array_equal(restored_step.action_mask, step.action_mask[1:])
        assert np.array_equal(restored_step.first, step.first[1:])
        actions = ACTION_SOURCES["mixed"](env, step, rng)
        step, restored_step = env.step(actions), restored_env.step(actions[1:])
        assert np.array_equal(restored_step.reward, step.reward[1:])
        expected_returns = step.lives["return"][step.lives["world"] == 1]
        assert np.array_equal(restored_step.lives["return"], expected_returns)


def test_backends_train_to_equal_weights():
    engine_weights, upstream_weights = (
        TrainingHarness(SMALL_NMMO | {"env.backend": backend}).update()["weights"]
        for backend in ("engine", "upstream")
    )
    assert are_weights_equal(engine_weights, upstream_weights)


def compute_fed_fraction(gs, subject):
    return (subject.food > 50).mean()


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"predicates": {"Fed": compute_fed_fraction}}, "env.predicates are Python functions"),
        ({"make_task_fn": list}, "env.make_task_fn builds nmmo Task objects"),
        ({"map_size": "large"}, "the engine does not support the large map"),
    ],
)
def test_auto_backend_selects_engine_unless_unsupported(options, reason):
    assert "runs on the compiled engine" in make("nmmo").options.startup_message
    message = make("nmmo", **options).options.startup_message
    assert message.endswith(f"the nmmo package, because {reason}.")
    with pytest.raises(ValueError, match=f"env.backend=engine cannot be used: {reason}"):
        make("nmmo", backend="engine", **options)


def test_engine_runs_without_nmmo_package(monkeypatch):
    script = """
import sys; sys.modules["nmmo"] = None
from warband.envs import make
print(make("nmmo", map_size="small", maps=2).reset().alive.sum())"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "64\n"
    monkeypatch.setitem(sys.modules, "nmmo", None)
    with pytest.raises(ConfigError, match=r"(?s)uv sync.*pip install --no-deps .*nmmo==2\.1\.2"):
        make("nmmo", backend="upstream")


def test_experience_saturates_at_int16_maximum():
    env = make_small_env(players=2, team_size=2, systems=["combat", "progression"], immortal=True)
    env.reset()
    env.backend.get_tables().entities["melee_exp"][0, 1] = records.MAX_INT16 - 2
    actions = create_noop_actions(env)
    actions[..., HEAD.style] = game.STYLES.index("Melee")
    actions[..., HEAD.attack] = 1
    for _ in range(25):
        env.step(actions)
    assert env.backend.get_tables().entities["melee_exp"][0, 1] == records.MAX_INT16


def test_missing_stored_option_defaults_when_checking_world_compatibility():
    default_settings = load_settings("nmmo-debug")
    stored = default_settings.model_dump(mode="json")
    del stored["env"]["fog_safe"]
    assert can_restore_worlds(stored, default_settings)
    assert not can_restore_worlds(stored, load_settings("nmmo-debug", ["env.fog_safe=3"]))


@njit
def give_item_to_first_player(batch, type_id):
    world = get_world(batch, 0)
    items.transfer_item(world, items.create_item(world, type_id, 1), world.entities[1])


@pytest.mark.parametrize(
    ("held_item", "ammunition", "expected_reward"),
    [("Spear", "Whetstone", 1), ("Spear", "Arrow", 0), ("Rod", "Whetstone", 0)],
)
def test_fully_armed_requires_matching_equipment(held_item, ammunition, expected_reward):
    """The items are inserted directly, because ordinary episodes rarely produce a full set."""
    options = {
        "players": 1,
        "systems": ["combat", "progression", "item", "equipment"],
        "tasks": ["FullyArmed(combat_style=Melee, level=1, num_agent=1)"],
    }
    engine_env = make_small_env(backend="engine", **options)
    upstream_env = make_small_env(backend="upstream", **options)
    engine_env.reset()
    upstream_env.reset()
    realm = upstream_env.backend.worlds[0].realm
    for name in ("Hat", "Top", "Bottom", held_item, ammunition):
        give_item_to_first_player(engine_env.backend.batch, game.Item[name].value)
        realm.players[1].inventory.receive(getattr(item, name)(realm, 1))
    for env in (engine_env, upstream_env):
        actions = create_noop_actions(env)
        env.step(actions)
        rewards = []
        for inventory_row in range(5):
            actions[..., HEAD.use] = inventory_row
            rewards.append(env.step(actions).reward.item())
        assert rewards == [0, 0, 0, 0, expected_reward]
