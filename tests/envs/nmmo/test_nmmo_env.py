"""Tests `NmmoEnv`, and compares its observations and rewards with those of `nmmo.Env`."""

import subprocess
import sys

import numpy as np
import pytest

pytest.importorskip("nmmo")

from nmmo.core import config as nmmo_config
from nmmo.entity.entity import EntityState
from nmmo.lib import material
from nmmo.lib.event_code import EventCode
from nmmo.lib.event_log import EventState
from nmmo.systems import item
from nmmo_helpers import choose_mixed_actions
from nmmo_reference import (
    HEADS,
    ReferenceEnv,
    choose_actions,
    create_noop_actions,
    get_observed_entities,
    make_small_env,
)

from warband.common.errors import ConfigError
from warband.envs import make
from warband.envs.nmmo import game, layout
from warband.envs.nmmo.features import rank_offers
from warband.envs.nmmo.layout import HEAD, as_records
from warband.envs.nmmo.maps import MapSet, load_heights

ACHIEVEMENTS = {"player_kills": [1, 2], "equipment": [1], "exploration": [4, 8], "gathering": [2]}
SHARED_ENTITY_COLUMNS = [name for name in layout.SEEN.names if name in layout.ENTITY.names]
# For each head that only parameterizes another, that other head.
PARENT_HEADS = {HEAD.style: HEAD.attack, HEAD.price: HEAD.sell, HEAD.gold: HEAD.gold_to}


def assert_entities_match(observed, reference_table, rows, player_id, options):
    visible = as_records(reference_table, layout.ENTITY)
    player = visible[visible["id"] == player_id][0]
    observed = observed[observed["id"] != 0]
    assert observed["id"][0] == player_id
    expected = visible[rows]
    expected["row"] -= player["row"]
    expected["col"] -= player["col"]
    if "resource" not in options.systems:
        expected["food"] = expected["water"] = 100
    assert observed[SHARED_ENTITY_COLUMNS].tolist() == expected[SHARED_ENTITY_COLUMNS].tolist()
    distances = np.maximum(abs(visible["row"] - player["row"]), abs(visible["col"] - player["col"]))
    smallest_distances = np.sort(distances[visible["id"] != 0])[: options.entities]
    assert distances[rows].tolist() == smallest_distances.tolist()


def assert_items_match(observed_table, reference_table, rows):
    observed = as_records(observed_table, layout.GOODS)
    items = as_records(reference_table, layout.ITEM)
    assert len(rows) == min(np.count_nonzero(items["id"]), len(observed))
    expected = items[rows][list(layout.GOODS.names)]
    assert observed[observed["type_id"] != 0].tolist() == expected.tolist()


def assert_masks_match(action_mask, reference_obs, rows_by_table, env):
    masks = np.split(action_mask, np.cumsum(env.spec.heads)[:-1])
    reference_masks = reference_obs["ActionTargets"]
    for head, (action_name, argument, table_name) in enumerate(HEADS):
        mask = masks[head].tolist()
        expected = reference_masks.get(action_name, {}).get(argument)
        if expected is None or (head in PARENT_HEADS and not masks[PARENT_HEADS[head]][:-1].any()):
            assert sum(mask) == 1
        elif table_name:
            rows = rows_by_table[table_name]
            padding = [False] * (len(mask) - 1 - len(rows))
            assert mask == [*expected[rows].astype(bool).tolist(), *padding, True]
        else:
            assert mask == expected.astype(bool).tolist()
    if "Market" in reference_obs:  # offers that cannot be bought never displace those that can
        buyable_count = reference_masks["Buy"]["MarketItem"][:-1].sum()
        assert masks[HEAD.buy][:-1].sum() == min(buyable_count, env.options.offers)


def assert_observation_matches(env, step, reference, player_id):
    reference_obs = reference.obs[player_id]
    agent_index = player_id - 1
    assert (step.obs["tiles"][0, agent_index].ravel() == reference_obs["Tile"][:, 2]).all()
    rows = {"Entity": reference.map_rows(player_id, "Entity", step)}
    entities = get_observed_entities(step, agent_index)
    assert_entities_match(entities, reference_obs["Entity"], rows["Entity"], player_id, env.options)
    for name in {"Inventory", "Market"} & reference_obs.keys():
        rows[name] = reference.map_rows(player_id, name, step)
        assert_items_match(step.obs[name.lower()][0, agent_index], reference_obs[name], rows[name])
    assert_masks_match(step.action_mask[0, agent_index], reference_obs, rows, env)


@pytest.mark.parametrize(
    "options",
    [
        {"players": 40, "horizon": 110, "entities": 6, "offers": 3},
        {"players": 24, "horizon": 40, "team_size": 4, "entities": 100, "offers": 384, "map_id": 2},
        {"horizon": 25, "systems": ["terrain", "resource", "combat"], "held_out": True},
        {"horizon": 25, "systems": []},
    ],
    ids=["compact", "teams", "few systems", "no systems"],
)
def test_upstream_backend_matches_nmmo_env(options, tmp_path):
    env = make_small_env(backend="upstream", seed=5, first_world=3, held_out_maps=2, **options)
    reference = ReferenceEnv(env, tmp_path)
    rng = np.random.default_rng(0)
    step = env.reset()
    event_codes = set()
    for episode_index in range(2):
        reference.reset(episode_index)
        while True:
            assert (np.flatnonzero(step.alive[0]) + 1).tolist() == sorted(reference.env.agents)
            for player_id in reference.env.agents:
                assert_observation_matches(env, step, reference, player_id)
            actions = choose_mixed_actions(env, step, rng)
            reference_results = reference.step(step, actions)
            step = env.step(actions)
            results = (step.reward, step.terminated, step.truncated)
            for actual, by_id in zip(results, reference_results, strict=True):
                expected = [float(by_id.get(index + 1, 0)) for index in range(env.spec.agents)]
                assert np.allclose(actual[0], expected, rtol=0, atol=1e-6)
            if len(step.episodes["world"]):
                break
            for name in ("Entity", "Item", "Event"):
                expected_table = reference.env.realm.datastore.table(name)._data
                assert np.array_equal(env.backend.worlds[0].get_table(name), expected_table)
        event_codes.update(reference.env.realm.event_log.get_data()[:, 3].tolist())
        assert step.first.all()
        for agent_index in np.flatnonzero(step.truncated[0]):
            expected_tiles = reference.obs[agent_index + 1]["Tile"][:, 2]
            assert (step.final_obs["tiles"][0, agent_index].ravel() == expected_tiles).all()
    if options["horizon"] > 100:
        assert set(game.Event) - event_codes <= {game.Event.SEIZE_TILE}


def test_constants_match_nmmo():
    for record, state in [
        (layout.ENTITY, EntityState),
        (layout.ITEM, item.ItemState),
        (layout.EVENT, EventState),
    ]:
        assert list(record.names) == list(state.State.attr_name_to_col)[: len(record)]
    assert dict(game.Material.__members__) == {cls.__name__: cls.index for cls in material.All}
    assert set(game.IMPASSABLE) == material.Impassible.indices
    for resource, depleted in game.DEPLETED.items():
        assert getattr(material, resource.name).deplete.index == depleted
    for item_type in game.Item:
        assert item_type == getattr(item, item_type.name).ITEM_TYPE_ID
    event_codes = {name: code for name, code in vars(EventCode).items() if name.isupper()}
    assert dict(game.Event.__members__) == event_codes
    for name, size in game.MAP_SIZES.items():
        config = getattr(nmmo_config, name.capitalize())
        assert size[:4] == (config.MAP_SIZE, config.MAP_CENTER, config.PLAYER_N, config.HORIZON)


def test_observation_is_under_2_kb_and_full_size_heads_match_nmmo():
    spec = make("nmmo", backend="upstream").spec
    byte_count = sum(part.size * np.dtype(part.dtype).itemsize for part in spec.obs_parts.values())
    assert byte_count + sum(spec.heads) < 2000
    full_size_heads = make("nmmo", entities=100, offers=384).spec.heads
    assert full_size_heads == (3, 101, 385, 127, 13, 13, 101, 99, 101, 5, 13, 99, 13)


@pytest.mark.parametrize("backend", ["engine", "upstream"])
def test_more_than_100_visible_entities_are_supported(backend):
    tasks = ["CanSeeAgent(target=119)"]
    env = make_small_env(backend=backend, players=120, team_size=120, entities=100, tasks=tasks)
    env.reset()
    step = env.step(create_noop_actions(env))
    observed_ids = get_observed_entities(step, 119)["id"]
    assert (observed_ids != 0).all()
    assert observed_ids[0] == 120
    assert step.reward[0, 119] == 1


def test_rank_offers_lists_cheapest_of_each_type_first():
    items = np.zeros(6, layout.ITEM)
    items["id"] = range(1, 7)
    items["type_id"] = [13, 13, 13, 2, 5, 5]
    items["level"] = [1, 1, 1, 1, 4, 4]
    items["listed_price"] = [3, 1, 2, 9, 2, 0]
    offers, _ = rank_offers(items[None])
    assert offers["id"].tolist() == [5, 2, 4, 3, 1]


def test_teammates_spawn_together_and_observe_their_team():
    env = make_small_env(team_size=4, respawn=True, horizon=100)
    step = env.reset()
    spawn_positions = step.obs["status"][0, :, 1:3].copy()
    assert len(np.unique(spawn_positions, axis=0)) == 4
    assert (spawn_positions == np.repeat(spawn_positions[::4], 4, axis=0)).all()
    entities = get_observed_entities(step, 5)
    teammates = entities[entities["team"] == layout.OWN_TEAM]
    assert dict(zip(teammates["id"], teammates["leader"], strict=True)) == {5: 1, 6: 0, 7: 0, 8: 0}
    rng = np.random.default_rng(0)
    while not step.terminated.any():
        step = env.step(choose_actions(env, step, rng))
    respawn_positions = step.obs["status"][step.terminated][:, 1:3]
    assert (respawn_positions == spawn_positions[step.terminated[0]]).all()


def count_player_kills(env, player_id, after_tick):
    event_log = env.backend.worlds[0].realm.event_log
    rows = event_log.get_data(game.Event.PLAYER_KILL, [player_id])
    kills = as_records(rows.astype(np.int16), layout.EVENT)
    return ((kills["tick"] > after_tick) & (kills["target_ent"] > 0)).sum()


def test_respawn_resets_player_state_and_achievements():
    options = {"players": 32, "respawn": True, "horizon": 150, "achievements": ACHIEVEMENTS}
    env = make_small_env(backend="upstream", tasks=[], **options)
    rng = np.random.default_rng(1)
    step = env.reset()
    initial_entity = get_observed_entities(step, 0)[0].copy()
    spawn_ticks = np.zeros(32, int)
    returns = np.zeros(32)
    lives = []
    for tick in range(1, 150):
        step = env.step(choose_mixed_actions(env, step, rng))
        returns += step.reward[0]
        assert step.alive.all()
        assert (step.first == step.terminated).all()
        for row, agent_index in enumerate(step.lives["agent"]):
            player_id = initial_entity["id"] = agent_index + 1
            assert get_observed_entities(step, agent_index)[0] == initial_entity
            assert not step.obs["inventory"][0, agent_index].any()
            life = {name: values[row] for name, values in step.lives.items()}
            spawn_tick = spawn_ticks[agent_index]
            assert life["lifetime"] == tick - spawn_tick
            assert life["return"] == pytest.approx(returns[agent_index])
            assert life["player_kills"] == count_player_kills(env, player_id, spawn_tick)
            expected_return = sum(
                (4 / 15, 6 / 15)[tier]
                for name, thresholds in ACHIEVEMENTS.items()
                for tier, threshold in enumerate(thresholds)
                if life[name] >= threshold
            )
            assert life["return"] == pytest.approx(expected_return)
            spawn_ticks[agent_index] = tick
            returns[agent_index] = 0
            lives.append(life)
    for name, thresholds in ACHIEVEMENTS.items():
        assert any(life[name] >= thresholds[0] for life in lives)


def test_immortal_players_are_truncated_at_horizon():
    env = make_small_env(immortal=True, horizon=40)
    rng = np.random.default_rng(0)
    step = env.reset()
    for _ in range(40):
        step = env.step(choose_actions(env, step, rng))
        assert not step.terminated.any()
    assert step.truncated.all()
    assert [*step.episodes["lifetime"], *step.episodes["return"]] == pytest.approx([40, 1])


def test_world_depends_on_its_index_but_not_on_its_batch():
    batch_env = make_small_env(worlds=2, seed=4, horizon=5)
    single_env = make_small_env(first_world=1, seed=4, horizon=5)
    batch_step, single_step = batch_env.reset(), single_env.reset()
    rng = np.random.default_rng(0)
    for _ in range(12):
        assert not np.array_equal(batch_step.obs["tiles"][0], batch_step.obs["tiles"][1])
        second_world_obs = {name: part[1:] for name, part in batch_step.obs.items()}
        np.testing.assert_equal(second_world_obs, single_step.obs)
        actions = choose_actions(batch_env, batch_step, rng)
        batch_step, single_step = batch_env.step(actions), single_env.step(actions[1:])
    # The upstream backend cannot restore a world, so it starts the next episode.
    upstream_env = make_small_env(first_world=1, seed=4, horizon=5, backend="upstream")
    restored_step = upstream_env.set_state(single_env.get_state())
    np.testing.assert_equal(restored_step.obs, single_env.reset().obs)


def test_masked_actions_are_accepted_and_out_of_range_actions_are_rejected():
    env = make_small_env(players=40, respawn=True, horizon=60)
    rng = np.random.default_rng(2)
    step = env.reset()
    for _ in range(130):
        unmasked_actions = rng.integers(env.spec.heads, size=(1, 40, 13))
        is_unmasked = rng.random(unmasked_actions.shape) < 0.5
        actions = np.where(is_unmasked, unmasked_actions, choose_mixed_actions(env, step, rng))
        step = env.step(actions.astype(np.int32))
    assert step.alive.all()
    unmasked_actions[0, 3, HEAD.move] = 5
    message = "agent 3 of world 0 chose 5 for move; the valid range is 0 to 4"
    with pytest.raises(ValueError, match=message):
        env.step(unmasked_actions)
    with pytest.raises(ValueError, match=r"integers of shape \(1, 40, 13\)"):
        env.step(unmasked_actions[0])


LOAD_MAP_SCRIPT = """
from warband.envs.nmmo import game, heights, maps

generate_heights = heights.generate_heights
heights.generate_heights = lambda *arguments: print("generated") or generate_heights(*arguments)
print("ready", flush=True)
input()
maps.load_heights(maps.MapSet(game.MAP_SIZES["small"], 256, held_out=False), 3)
"""


def test_concurrent_processes_generate_each_map_once(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    command = [sys.executable, "-c", LOAD_MAP_SCRIPT]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    processes = [subprocess.Popen(command, **pipes, text=True, cwd=tmp_path) for _ in range(2)]
    assert [process.stdout.readline() for process in processes] == ["ready\n"] * 2
    for process in processes:
        print(file=process.stdin, flush=True)
    assert "".join(process.communicate()[0] for process in processes) == "generated\n"
    assert [process.returncode for process in processes] == [0, 0]
    (map_path,) = tmp_path.rglob("*.npy")
    map_path.write_bytes(b"")
    with pytest.raises(ConfigError, match=r"cannot use the cached map .*3\.npy"):
        make("nmmo", map_size="small", map_id=3, backend="upstream").reset()


def test_held_out_maps_are_uncorrelated_with_training_maps():
    map_sets = [MapSet(game.MAP_SIZES["small"], 8, held_out) for held_out in (False, True)]
    heights = [
        load_heights(map_set, map_id).ravel() for map_set in map_sets for map_id in range(1, 9)
    ]
    assert abs(np.corrcoef(heights)[:8, 8:]).max() < 0.5
