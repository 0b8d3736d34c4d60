"""OpenSkill ratings, and free-for-all tournaments in Neural MMO."""

import json
import subprocess

import numpy as np
import pytest
from cli_runner import WARBAND_EXECUTABLE, invoke_cli
from openskill.models import PlackettLuce

from warband.cli.formatting import format_ratings
from warband.distributed import WarbandConfig, rate
from warband.distributed.rating import create_tournament, load_candidates
from warband.policies.rating.openskill import compute_ratings
from warband.policies.results import Results
from warband.tune_configs import ConfigError, load_settings

pytest.importorskip("nmmo")
SMALL_MAP = ["env.map_size=small", "env.players=32"]
PRESET_SCRIPTS = {"Meander", "Fisher", "Herbalist", "Prospector", "Carver", "Alchemist"}
PRESET_SCRIPTS |= {"Melee", "Range", "Mage"}


def rate_returns(returns_by_player):
    """Return the ratings for each player's `[episodes, lives]` returns."""
    lives = {
        name: {"world": np.indices(np.shape(returns))[0].ravel(), "return": np.ravel(returns)}
        for name, returns in returns_by_player.items()
    }
    return compute_ratings("return", Results(lives=lives))


def test_players_are_ranked_by_mean_return_per_episode():
    ratings = rate_returns({"a": [[9, -9], [5, 5]], "b": [[1], [2]], "c": [[2], [2]]})
    model = PlackettLuce(tau=0)
    teams = model.rate([[model.rating()] for _ in "abc"], ranks=[3, 2, 1])
    teams = model.rate(teams, ranks=[1, 2, 2])
    expected = [(rating.mu, rating.sigma) for (rating,) in teams]
    np.testing.assert_allclose(list(ratings.values()), expected)


def test_ratings_recover_known_order_and_tie_identical_players():
    rng = np.random.default_rng(0)
    skills = {"c": 1, "a": 0, "b": 0.5}
    returns = {name: rng.normal(skill, 1, (60, 4)) for name, skill in skills.items()}
    ratings = rate_returns(returns | {"copy of b": returns["b"]})
    assert ratings["a"].mean < ratings["b"].mean < ratings["c"].mean
    assert ratings["copy of b"] == pytest.approx(ratings["b"])
    early_ratings = rate_returns({name: values[:5] for name, values in returns.items()})
    assert early_ratings["a"].std > ratings["a"].std


@pytest.fixture(scope="module")
def checkpoint_directory(cluster, tmp_path_factory):
    """A checkpoint with two policies, trained with other player and entity counts."""
    overrides = ["env.entities=4", "population=[{name: x}, {name: y}]", "minibatches=2"]
    config = WarbandConfig.from_preset("nmmo-debug", *SMALL_MAP, *overrides)
    algorithm = config.set({"shards.count": 0, "learners.count": 0}).build_algo()
    algorithm.train()
    path = algorithm.save_to_path(tmp_path_factory.mktemp("rating") / "lr=0.1")
    algorithm.stop()
    return path


def test_candidates_split_the_trainable_share(checkpoint_directory):
    settings = load_settings("nmmo-eval")
    policies = load_candidates([checkpoint_directory])
    for candidates, expected in [
        ({"x": policies["lr=0.1:x"]}, {"x": 56}),
        (policies, {"lr=0.1:x": 28, "lr=0.1:y": 28}),
    ]:
        population = create_tournament(settings, candidates).population
        agent_counts = {
            name: population.assign_agents(name, range(1)).agents.size
            for name in population.players_by_name
        }
        assert agent_counts == dict.fromkeys(PRESET_SCRIPTS, 8) | expected


@pytest.mark.usefixtures("cluster")
def test_script_ratings_are_ordered_and_independent_of_shard_count():
    overrides = [*SMALL_MAP, "env.horizon=60", "env.tasks=null", "env.achievements={}"]
    overrides += ["population=[Forage, Random, {}]", "rating.anchor=Random", "rating.episodes=5"]
    result = rate("nmmo-eval", overrides=[*overrides, "shards.count=0"])
    best, worst = result["players"]
    assert (best["name"], worst["name"], worst["rating"]) == ("Forage", "Random", 0)
    assert best["rating"] > best["uncertainty"] > 0
    assert best["lives"] == worst["lives"] == 5 * 16
    assert best["return"] == pytest.approx(best["lifetime"] / 60)  # nmmo's default task
    assert "Forage" in format_ratings(result).splitlines()[2]
    assert rate("nmmo-eval", overrides=[*overrides, "shards.count=2"]) == result


def test_rate_command_prints_only_json(checkpoint_directory):
    command = [WARBAND_EXECUTABLE, "rate", "nmmo-debug-eval", *[checkpoint_directory] * 2]
    command += ["env.map_size=small", "env.players=48", "shards.count=1", "--json"]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    players = {player["name"]: player for player in json.loads(process.stdout)["players"]}
    candidate_names = {f"lr=0.1:{policy}{suffix}" for policy in "xy" for suffix in ("", " (2)")}
    assert players.keys() == PRESET_SCRIPTS | candidate_names
    assert players["Meander"]["rating"] == 0
    assert {player["lifetime"] for player in players.values()} == {6}


def test_invalid_rating_is_rejected_before_ray_starts(checkpoint_directory, monkeypatch):
    monkeypatch.setattr("warband.distributed.rating.connect_ray", None)
    with pytest.raises(ConfigError, match=r"rating\.anchor=Combat is not among the players"):
        rate("nmmo-eval", overrides=["rating.anchor=Combat"])
    with pytest.raises(ValueError, match=r"trained on nmmo .* does not fit nmmo"):
        rate("nmmo-eval", [checkpoint_directory], ["env.task_size=8"])
    assert "nowhere is not a directory" in invoke_cli("rate", "nmmo-eval", "nowhere").output
    assert "held-out maps never appear in training" in invoke_cli("train", "nmmo-eval").output
