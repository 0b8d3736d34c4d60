"""Two-player SMAC, opponent pools, and round-robin ratings."""

import json
from contextlib import nullcontext

import numpy as np
import pytest
from smac_helpers import sample_legal_actions

from warband.common.errors import CheckpointError, ConfigError
from warband.distributed import WarbandConfig, WarbandPPO
from warband.envs import make
from warband.envs.smac.scenarios import load_scenarios
from warband.policies.checkpoints.compatibility import select_compatible_weights
from warband.policies.checkpoints.format import Checkpoint, compute_weights_sha256
from warband.policies.evaluation import evaluate_population
from warband.policies.policy import Policy
from warband.policies.population.assignment import Population
from warband.policies.population.opponent_pool import (
    PROBABILITY_COLUMN,
    add_version,
    record_outcomes,
    sample_active_opponents,
)
from warband.policies.results import summarize_results
from warband.policies.rollouts.controllers import PolicyController
from warband.policies.rollouts.stepper import EnvStepper
from warband.tune_configs import load_settings

SMALL_RUN = {
    "env.worlds": 16,
    "rollout_length": 16,
    "network.hidden": [16],
    "stop.seconds": 1e6,
    "self_play.pool": 3,
    "self_play.every_updates": 1,
    "learners.count": 0,
    "lr_decay": False,
    "entropy_decay": False,
}


def create_population(preset, *overrides):
    spec = load_settings(preset, overrides).build_population_spec()
    return Population(spec, spec.get_env_info().groups)


def play_scripts(map_name, *scripts, episode_count=200):
    """Summarize games between two `scripts`, or between one and the built-in enemy."""
    players = [
        {"scripted": script, "group": side, "name": side}
        for side, script in zip(("allies", "enemies"), scripts, strict=False)
    ]
    population = create_population(
        "smac",
        f"env.id=smac/{map_name}",
        f"env.two_player={len(scripts) == 2}",
        f"population={json.dumps(players)}",
    )
    return summarize_results(evaluate_population(population, {}, range(episode_count), seed=0))


@pytest.mark.parametrize("map_name", ["3m", "MMM", "3s5z"])
def test_observations_are_symmetric_between_sides(map_name):
    """Rotating a battle by 180 degrees and swapping the armies swaps the sides' features."""
    options = {"worlds": 3, "two_player": True, "obs_last_action": True}
    env = make(f"smac/{map_name}", **options)
    rotated_env = make(f"smac/{map_name}", **options)
    rng = np.random.default_rng(0)
    step = env.reset()
    np.testing.assert_allclose(step.groups["allies"].obs, step.groups["enemies"].obs, atol=1e-5)
    rotated_env.reset()
    for _ in range(12):
        actions = {side: sample_legal_actions(group, rng) for side, group in step.groups.items()}
        for side, side_actions in actions.items():  # mostly move east, towards the opponent
            actions[side] = np.where(rng.random(side_actions.shape) < 0.6, 4, side_actions)
        step = env.step(actions)
    state = env.get_state()
    for key in ("x", "y", "health", "shield", "energy", "cooldown", "last_action"):
        values = np.roll(state[f"units.{key}"], env.groups["allies"].agents, axis=1)
        state[f"units.{key}"] = 32 - values if key in ("x", "y") else values
    actual = rotated_env.set_state(state).groups["enemies"]
    expected = step.groups["allies"]
    for field in ("obs", "state", "action_mask"):
        np.testing.assert_allclose(getattr(actual, field), getattr(expected, field), atol=1e-6)


def test_unequal_armies_have_separate_specs():
    groups = make("smac/2c_vs_64zg", two_player=True).groups
    assert [(spec.agents, spec.heads) for spec in groups.values()] == [(2, (70,)), (64, (8,))]
    assert make("smac/2c_vs_64zg").spec == groups["allies"]
    assert not make("smac/3s_vs_3z", two_player=True).is_mirrored  # although its specs are equal


@pytest.mark.parametrize("map_name", ["3m", "2s3z"])
def test_equal_armies_have_equal_win_rates(map_name):
    sides = play_scripts(map_name, "FocusFire", "FocusFire", episode_count=1000)["groups"]
    win_rates = [side["win_rate"] for side in sides.values()]
    assert sum(win_rates) > 0.8
    assert win_rates[0] == pytest.approx(win_rates[1], abs=0.1)


@pytest.mark.parametrize("map_name", load_scenarios())
def test_scripts_play_both_sides_of_every_map(map_name):
    sides = play_scripts(map_name, "Kiting", "AttackClosest", episode_count=2)["groups"]
    assert sides["allies"]["return"] + sides["enemies"]["return"] > 0
    assert sides["allies"]["dead_allies"] == sides["enemies"]["dead_enemies"]


def test_scripts_have_expected_relative_strength():
    sides = play_scripts("8m", "Random", "AttackClosest", episode_count=50)["groups"]
    assert sides["enemies"]["win_rate"] > 0.9
    assert play_scripts("8m", "AttackClosest", "FocusFire")["groups"]["enemies"]["win_rate"] > 0.6
    assert play_scripts("3s_vs_3z", "Kiting", episode_count=50)["win_rate"] > 0.7
    assert play_scripts("3s_vs_3z", "FocusFire", episode_count=50)["win_rate"] < 0.1


def create_pool(update_counts, max_size):
    pool = {}
    for update_count in update_counts:
        pool = add_version(pool, {"w": np.full(2, update_count)}, update_count, max_size)
    return pool


def test_pool_prioritizes_versions_with_high_win_rate():
    wins = np.arange(32) % 8 < np.repeat([7, 0, 3, 8], 8)
    outcomes = {"version": np.repeat([0, 1, 2, 7], 8), "win": wins}
    pool = record_outcomes(create_pool(range(3), 3), outcomes)
    rng = np.random.default_rng(0)
    probabilities = np.array(
        [sample_active_opponents(pool, 2, 2, rng)[PROBABILITY_COLUMN] for _ in range(3000)]
    )
    assert set(probabilities.flat) == {0, 0.5, 1}
    priorities = np.array([0.8, 0.1, 0.4]) ** 2
    expected = 0.8 * priorities / priorities.sum() + 0.2 / 3
    assert probabilities.mean(axis=0) == pytest.approx(expected, abs=0.02)


def test_full_pool_spans_whole_run():
    pool = create_pool(range(200), max_size=9)
    assert pool["version"].tolist() == pool["weights.w"][:, 0].tolist()
    assert (len(pool["version"]), *pool["version"][[0, -1]]) == (9, 0, 199)
    assert np.diff(pool["version"]).max() < 50
    assert create_pool(range(5), max_size=1)["version"].tolist() == [4]


def test_opponent_is_sampled_by_probability_once_per_episode():
    population = create_population("smac-self-play", "network.hidden=[16]")
    spec = population.spec
    worlds = range(400)
    policy = Policy(population.groups["allies"], spec.network)
    controllers = population.create_training_controllers(
        worlds, lambda _, assignment: PolicyController(assignment, policy)
    )
    env = make(spec.env_id, len(worlds), **spec.env_options)
    stepper = EnvStepper(env, controllers, worlds, seed=0)
    weights = policy.get_weights()
    pool = add_version(add_version({}, weights, 0, 2), weights, 9, 2)
    opponent = controllers["past allies"]
    versions = []
    for rollout_index in range(2):
        opponent.load_pool(pool | {PROBABILITY_COLUMN: np.array([0.2, 0.8])})
        noise = stepper.draw_noise(rollout_index, 4)
        for step_index in range(4):
            stepper.advance(noise, step_index)
        versions.append(opponent.versions.copy())
    assert (versions[0] == 9).mean() == pytest.approx(0.8, abs=0.07)
    assert (versions[0] == versions[1]).all()


@pytest.mark.parametrize(
    ("changes", "policy_names"),
    [({}, ["allies"]), ({"env.id": "smac/2m_vs_1z", "lag": 0}, ["allies", "enemies"])],
)
def test_self_play_resumes_exactly(cluster, tmp_path, changes, policy_names):
    config = WarbandConfig.from_preset("smac-self-play", "shards.count=0")
    algorithm = config.set(SMALL_RUN | changes).build_algo()
    for _ in range(5):
        algorithm.train()
    algorithm.save_to_path(tmp_path)
    resumed = WarbandPPO.from_checkpoint(tmp_path)
    for _ in range(6):
        result = algorithm.train()
        resumed_result = resumed.train()
    assert list(result["self_play"]) == list(algorithm.get_weights()) == policy_names
    assert result["self_play"] == resumed_result["self_play"]
    assert result["self_play"]["allies"]["versions"] == 3
    assert result["agent_steps"] <= result["env_steps"] * (3 if len(policy_names) == 1 else 1.5)
    expected_hash = compute_weights_sha256(algorithm.get_weights())
    assert compute_weights_sha256(resumed.get_weights()) == expected_hash
    algorithm.stop()
    resumed.stop()


def test_commands_train_evaluate_and_rate_self_play_run(command, tmp_path):
    run = tmp_path / "run"
    overrides = [f"{key}={value}" for key, value in SMALL_RUN.items()]
    overrides += ["stop.updates=4", "checkpoint.snapshot_steps=512", "shards.count=1"]
    assert command("train", "smac-self-play", *overrides, "--out", run).exit_code == 0

    def evaluate_run(*overrides):
        return json.loads(command("eval", run, *overrides, "--episodes", 8, "--json").stdout)

    assert list(evaluate_run()["groups"]) == ["allies", "enemies"]
    assert "groups" not in evaluate_run("env.two_player=false")
    # A greedy untrained policy may walk out of sight, which ends every episode in a timeout.
    opponent = "population=[{scripted: FocusFire, group: enemies}]"
    sides = evaluate_run(opponent, "eval.greedy=false")["groups"]
    assert sides["enemies"]["win_rate"] > 0.5

    first_snapshot = min((run / "snapshots").iterdir())
    arguments = [run, first_snapshot, "rating.episodes=8", "shards.count=0", "--json"]
    players = json.loads(command("rate", "smac-self-play", *arguments).stdout)["players"]
    assert {player["name"] for player in players[:3]} == {"AttackClosest", "FocusFire", "Kiting"}
    assert {player["name"] for player in players[3:]} == {"Random", "run", "run@2"}
    for player in players:
        assert player["lives"] == 5 * 2 * 8
        assert len(player["against"]) == 5


def test_unequal_armies_are_rated_per_side(command):
    overrides = ["env.id=smac/5m_vs_6m", "rating.episodes=8", "shards.count=0"]
    overrides.append("population=[Random, {scripted: FocusFire, group: allies}]")
    output = command("rate", "smac-self-play", *overrides).stdout
    assert output.splitlines()[2].split()[0] == "FocusFire"
    assert "Random (allies)" in output
    assert "Random (enemies)" in output


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("env.two_player=false", "needs a two-player game"),
        ("env={id: smac/5m_vs_6m, worlds: 1}", "env.worlds=2 or more"),
        ("population=[{scripted: Random, group: enemies}]", "may list only learning policies"),
    ],
)
def test_invalid_self_play_settings_are_rejected(override, message):
    with pytest.raises(ConfigError, match=message):
        create_population("smac-self-play", override)


@pytest.mark.parametrize(("map_name", "is_symmetric"), [("3m", True), ("3s_vs_3z", False)])
def test_policy_switches_sides_only_on_symmetric_map(map_name, is_symmetric):
    settings = load_settings("smac-debug", [f"env.id=smac/{map_name}", "env.two_player=true"])
    groups = settings.env.get_info().groups
    weights = {"allies": {}}
    saved = Checkpoint(
        settings.model_dump(), groups, {"allies": "allies"}, 2, {}, weights, {}, {}, {}
    )
    expects_error = pytest.raises(CheckpointError, match="not like enemies")
    with nullcontext() if is_symmetric else expects_error:
        selected = select_compatible_weights(saved, settings, {"enemies": "enemies"}, groups)
        assert selected == {"enemies": {}}
