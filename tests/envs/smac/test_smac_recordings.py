"""The simulator against data from the real StarCraft II."""

import json
from collections import Counter

import numpy as np
import pytest
import starcraft_policies
import starcraft_recordings
from starcraft_policies import TARGET_ERRORS, compute_policy_errors

from warband.envs import make
from warband.envs.smac import rewards
from warband.envs.smac.armies import build_armies
from warband.envs.smac.engine.records import Outcome
from warband.envs.smac.scenarios import count_types, load_scenarios, load_unit_types
from warband.envs.smac.terrain import build_terrain


@pytest.fixture(scope="module")
def recorded(real_data):
    return starcraft_recordings.load_3m_episodes()


def create_simulator_at(states):
    simulator = make("smac/3m", worlds=len(states)).simulator
    simulator.units[:] = starcraft_recordings.decode_recorded_units(states)
    return simulator


def test_features_match_every_recorded_state(recorded):
    filled = recorded["filled"][..., 0] == 1
    obs, state, mask = create_simulator_at(recorded["state"][filled]).observe_side(0)
    assert len(obs) > 50_000
    assert abs(obs - recorded["obs"][filled]).max() < 1e-5
    assert abs(state - recorded["state"][filled]).max() < 1e-5
    assert (mask == recorded["avail_actions"][filled]).all()


def test_rewards_match_every_recorded_step(recorded):
    is_played = recorded["filled"][:, 1:, 0] == 1
    simulator = create_simulator_at(recorded["state"][:, 1:][is_played])
    units, reward = simulator.units, np.zeros((is_played.sum(), 3), np.float32)
    units["previous_hit_points"] = starcraft_recordings.decode_recorded_units(
        recorded["state"][:, :-1][is_played]
    )["health"]
    simulator.battles["outcome"] = Outcome.WON * ~units["health"][:, 3:].any(axis=1)
    rewards.write_rewards(simulator.batch, simulator.reward_configs[0], reward)
    assert abs(reward - recorded["reward"][:, :-1][is_played]).max() < 1e-5


def test_initial_states_and_enemy_orderings_match_recordings(recorded):
    simulated, real = make("smac/3m", worlds=2000).reset().state, recorded["state"][:, 0]
    initial_states, counts = np.unique(simulated, axis=0, return_counts=True)
    matches = abs(real[:, None] - initial_states).max(axis=2) < 1e-4
    assert len(initial_states) == 4  # of the six orders of three enemies
    assert matches.any(axis=1).mean() > 0.9
    assert counts == pytest.approx(matches.sum(axis=0), rel=0.2)


def test_real_game_policies_reproduce_logged_results(real_data):
    errors, unlogged_win_rates = [], []
    for name, (_, log) in starcraft_policies.load_logged_results().items():
        simulated = starcraft_policies.play_real_policy(
            name, episode_count=200 if log else 50, seed=2000
        )
        if log:
            errors.append(compute_policy_errors(name, simulated))
        else:
            unlogged_win_rates.append(simulated["win"])
    assert len(errors) == 20
    assert (np.mean(errors, axis=0) < TARGET_ERRORS).all()
    assert np.mean(unlogged_win_rates) > 0.8


def test_colossus_policy_wins_as_in_its_replays(real_data):
    """The replays have 31 wins in 32 episodes, of 51.8 steps on average."""
    results = starcraft_policies.play_real_policy("2c_vs_64zg_qmix", episode_count=50, seed=2000)
    assert results["win"] >= 0.85
    assert results["length"] == pytest.approx(51.8, rel=0.1)


def test_recorded_orders_reproduce_positions_and_damage(real_data):
    errors = starcraft_recordings.compute_3m_errors(step_count=14)
    assert max(errors["ally position"], errors["enemy position"]) < 0.75  # a marine's width
    assert errors["enemy health"] < 3  # half a shot
    assert errors["ally health"] < 9
    for name in ("2s3z", "MMM2"):
        assert abs(starcraft_recordings.compute_replay_errors(name)["enemy bias"]) < 0.1


@pytest.mark.parametrize(
    ("name", "unit_count"),
    [("8m", 16), ("2s3z", 10), ("MMM2", 22), ("corridor", 30), ("2c_vs_64zg", 47)],
)
def test_armies_spawn_in_most_frequent_recorded_cells(real_data, name, unit_count):
    """The last 19 zerglings of 2c_vs_64zg spawn elsewhere, and are not unit_count."""
    layouts = Counter(
        tuple((x, y) for _, _, x, y, _ in episode["units"])
        for episode in starcraft_recordings.load_replay_episodes(name)
    )
    ((cells, _),) = layouts.most_common(1)
    scenario = load_scenarios()[name]
    units = build_armies(scenario, build_terrain(scenario.rows), two_player=False)[1]
    simulated = [(int(unit.x), int(unit.y)) for unit in units[:unit_count]]
    assert sorted(simulated) == sorted(cells[:unit_count])


def normalize_unit_name(name):
    name = name.removesuffix("_RL").lower()
    return {"colosus": "colossus", "spinecrawler": "spine_crawler"}.get(name, name)


def test_maps_match_game_data(real_data):
    maps = json.loads((real_data / "maps.json").read_text())
    assert maps.keys() == load_scenarios().keys()
    for name, real in maps.items():
        scenario, env = load_scenarios()[name], make(f"smac/{name}")
        assert scenario.step_limit == real["limit"]
        assert env.simulator.layouts[0].type_bits == real["unit_type_bits"]
        for owner, army in enumerate((scenario.allies, scenario.enemies), 1):
            groups = [group for group in real["groups"] if group["owner"] == owner]
            types = sorted(
                normalize_unit_name(g["type"]) for g in groups for _ in range(g["count"])
            )
            assert sorted(count_types(army).elements()) == types
            assert army[0].at == pytest.approx(groups[0]["at"], abs=1e-3)
        levels = np.array(real["cliff_level_times64_rows_y0_first"])
        passable = env.simulator.batch.terrain.passable[1].T
        assert (passable == (levels > 0))[2:-2, 2:-2].all()


def test_unit_stats_match_game_data(real_data):
    body_keys = {
        "health": "LifeMax",
        "shield": "ShieldsMax",
        "armour": "LifeArmor",
        "speed": "Speed",
    }
    body_keys |= {"radius": "Radius", "sight": "Sight", "regen": "LifeRegenRate"}
    weapon_keys = {
        "damage": "Damage",
        "range": "Range",
        "period": "Period",
        "wind_up": "DamagePoint",
    }
    weapon_keys |= {
        "hits": "DisplayAttackCount",
        "backswing": "Backswing",
        "scan_range": "MinScanRange",
    }
    for name, real in json.loads((real_data / "units.json").read_text())["units"].items():
        simulated, body = load_unit_types()[normalize_unit_name(name)], real["enemy_body"]
        as_agent = body | real.get("ally_body_differs", {})
        for key, game_key in body_keys.items():
            assert getattr(simulated, key) == body[game_key]
            assert getattr(simulated.apply_agent_overrides(), key) == as_agent[game_key]
        assert sorted(simulated.traits) == sorted(
            a.lower().replace("or", "our") for a in body["attributes"]
        )
        if weapon := real.get("weapon"):
            assert all(
                getattr(simulated.weapon, key) == weapon[game_key]
                for key, game_key in weapon_keys.items()
            )
            assert list(simulated.weapon.bonus.values()) == list(weapon["bonus"].values())
