"""Trainable, frozen and scripted players that share an environment."""

import shutil
from itertools import pairwise, product

import numpy as np
import pytest
import torch
from harness import NETWORKS, TrainingHarness, are_weights_equal
from hypothesis import given, settings
from hypothesis import strategies as st

from warband.cli.formatting import format_evaluation
from warband.common.errors import CheckpointError, ConfigError
from warband.distributed import WarbandConfig, WarbandPPO
from warband.envs import ArraySpec, GroupSpec
from warband.experiments import evaluate
from warband.policies.policy import PolicyInput
from warband.policies.population.assignment import Population, apportion
from warband.tune_configs import load_settings

SINGLE_PROCESS = {"shards.count": 0, "learners.count": 0, "learners.device": "cpu"}
PER_AGENT_NETWORKS = {name: network for name, network in NETWORKS.items() if name != "fcmnet"}
MIXED_POPULATION = {
    "env.agents": 7,
    "population": [
        {"scripted": "Random", "share": 2},
        {"name": "a", "share": 3},
        {"name": "b", "share": 2},
    ],
}


@pytest.mark.parametrize("network", PER_AGENT_NETWORKS.values(), ids=PER_AGENT_NETWORKS)
def test_each_policy_trains_only_on_its_own_agents(network):
    harness = TrainingHarness(MIXED_POPULATION | {"network": network}).perturb_weights()
    sample = harness.sample()  # the environment asserts that all actions are legal
    history = harness.env.history
    assert list(sample.rollouts) == ["a", "b"]
    for name, agents in {"a": slice(2, 5), "b": slice(5, 7)}.items():
        rollout = sample.rollouts[name]
        assert np.array_equal(rollout.obs["obs"], [step.obs[:, agents] for step in history[:-1]])
        assert np.array_equal(rollout.reward, [step.reward[:, agents] for step in history[1:]])

    # Values equal those computed for the whole group, and the update reproduces the rollout's.
    rollout = sample.rollouts["a"]
    policy = harness.policy
    group_values = policy.estimate_values(
        PolicyInput.from_step(history[0]), policy.create_initial_memory(5)
    )
    assert rollout.value[0] == pytest.approx(group_values[:, 2:5], abs=1e-5)
    for minibatch in harness.build_minibatches(rollout):
        outputs = harness.forward(minibatch)
        targets = minibatch.targets
        torch.testing.assert_close(outputs["action_logp"], targets.log_prob, atol=1e-4, rtol=0)
        torch.testing.assert_close(
            outputs["vf_preds"][targets.ongoing], targets.value[targets.ongoing], atol=1e-4, rtol=0
        )
    initial_weights = harness.weights
    report = harness.update(sample)
    assert report["agent_steps"] == sum(step.alive[:, 2:].sum() for step in history[:-1])
    for name in ("a", "b"):
        assert not are_weights_equal({name: initial_weights[name]}, {name: report["weights"][name]})


def test_lives_are_reported_per_player():
    harness = TrainingHarness(MIXED_POPULATION | {"env.garbage": "nan", "rollout_length": 40})
    lives = harness.sample().results.lives
    for name, agents in {"Random": (0, 1), "a": (2, 3, 4), "b": (5, 6)}.items():
        expected = []
        for world, agent in product(range(5), agents):
            total_reward = lifetime = 0
            for step, next_step in pairwise(harness.env.history):
                lifetime += step.alive[world, agent]
                total_reward += next_step.reward[world, agent] if lifetime else 0
                if next_step.terminated[world, agent] or next_step.truncated[world, agent]:
                    expected.append((world, agent, lifetime, total_reward))
                    total_reward = lifetime = 0
        columns = (lives[name][key] for key in ("world", "agent", "lifetime", "return"))
        np.testing.assert_allclose(sorted(zip(*columns, strict=True)), sorted(expected), atol=1e-5)


def test_policy_learns_beside_scripts_in_heterogeneous_groups():
    def scale_observation(turn, gain):
        return gain * turn.obs["obs"]

    population = [
        {"scripted": "Random", "group": "pointers"},
        {"name": "trained", "group": "pointers"},
        {
            "scripted": scale_observation,
            "name": "optimal",
            "options": {"gain": -1},
            "group": "sliders",
        },
        {"scripted": "Random", "name": "uniform", "group": "sliders"},
    ]
    base = {"seed": 1, "env": {"id": "toy_envs:TwoGroupEnv", "worlds": 32}, "rollout_length": 8}
    changes = {"population": population, "lr": 0.003, "gamma": 0, "eval.episodes": 300}
    harness = TrainingHarness(changes, base)
    for _ in range(12):
        harness.update()
    summary = harness.evaluate()
    returns = {name: player["return"] for name, player in summary["players"].items()}
    random_returns = {"Random": 4 * (1 / 3 + 1 / 2) / 2, "uniform": 4 * (1 - (1 + 0.64 / 3) / 2)}
    assert returns == pytest.approx({"trained": 4, "optimal": 4} | random_returns, abs=0.15)
    assert summary["return"] == returns["trained"]


def test_script_noise_is_independent_of_other_players():
    def collect_noise(other_player):
        noise = []

        def record_noise(turn):
            noise.append(turn.noise)
            return np.tile([2, 0], (len(turn.noise), 1))

        population = [{"name": "a"}, {"scripted": record_noise, "name": "recorder"}, other_player]
        TrainingHarness({"population": population}).sample()
        return np.concatenate(noise)

    noise = collect_noise({"scripted": "Random"})
    assert np.array_equal(noise, collect_noise({"scripted": "Random", "name": "other"}))
    assert len(np.unique(noise)) == noise.size


@given(st.lists(st.integers(1, 9), min_size=1, max_size=6), st.integers(0, 40), st.integers(1, 3))
@settings(derandomize=True, deadline=None, max_examples=40)
def test_each_team_is_assigned_to_exactly_one_player(shares, extra_team_count, team_size):
    assert apportion(shares, sum(shares)).tolist() == shares
    team_count = max(len(shares) + extra_team_count, 2)
    group = GroupSpec(
        agents=team_count * team_size,
        obs=ArraySpec(shape=(1,)),
        heads=(2,),
        teams=np.repeat(range(team_count), team_size).tolist(),
    )
    players = [{"name": str(index), "share": share} for index, share in enumerate(shares)]
    spec = load_settings("smac-debug", [f"population={players}"]).build_population_spec()
    population = Population(spec, {"all": group})
    for rotate in (False, True):
        assignments = [
            population.assign_agents(name, range(5, 9), rotate).agents
            for name in population.players_by_name
        ]
        assert (np.sort(np.hstack(assignments)) == np.arange(group.agents)).all()
        for agents in assignments:
            assert all(len(set(row // team_size)) * team_size == len(row) > 0 for row in agents)
        differs_by_world = (assignments[0] != assignments[0][0]).any()
        assert differs_by_world == (rotate and len(shares) > 1)


@pytest.mark.usefixtures("cluster")
def test_frozen_player_is_unchanged_and_stored_in_checkpoint(tmp_path):
    config = WarbandConfig.from_preset("smac-debug", "network.id=gru", "env.worlds=4")
    config.set(SINGLE_PROCESS)
    source = config.build_algo()
    source.train()
    source.save_to_path(tmp_path / "old")
    players = ["Random", {"checkpoint": tmp_path / "old"}, {"name": "new"}]
    algorithm = config.set({"population": players, "init_from": str(tmp_path / "old")}).build_algo()
    assert are_weights_equal(algorithm.get_weights(), {"new": source.get_weights()["allies"]})
    result = algorithm.train()
    assert list(result["players"]) == ["new", "Random", "old"]
    assert list(result["learners"]) == ["new"]
    algorithm.save_to_path(tmp_path / "mixed")
    shutil.rmtree(tmp_path / "old")

    restored = WarbandPPO.from_checkpoint(tmp_path / "mixed")
    for run in (algorithm, restored):
        run.train()
        controllers = run.env_runner_group.local_env_runner.sampler.stepper.controllers
        frozen_weights = controllers["old"].policy.get_weights()
        assert are_weights_equal({"allies": frozen_weights}, source.get_weights())
    assert are_weights_equal(algorithm.get_weights(), restored.get_weights())
    summary = evaluate(tmp_path / "mixed", ["eval.episodes=5"]).to_dict()
    assert summary["players"]["old"]["lives"] == 5
    assert "old lifetime" in format_evaluation(summary)
    with pytest.raises(CheckpointError, match="policies are new, and this run's are allies"):
        source.restore_from_path(tmp_path / "mixed")
    players = [{"checkpoint": tmp_path / "mixed"}, {}]
    with pytest.raises(CheckpointError, match=r"mixed was trained on smac/3m .* not fit smac/8m"):
        config.set({"env.id": "smac/8m", "population": players, "init_from": None}).build_algo()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["population=[Randm]"], "population.0.scripted=Randm is not .* Did you mean Random?"),
        (["population=[{}, {}]"], "2 players named learner"),
        (["population=[{scriptd: Random}]"], "Did you mean scripted?"),
        (["population=[{scripted: Random, options: {x: 1}}]"], "unexpected keyword argument 'x'"),
        (["population=[{share: 0}]"], "population.0.share=0 should be greater than 0"),
        (["population=[{group: unknown}]"], "needs one of smac/3m's groups"),
        (["population=[{checkpoint: nowhere}, {}]"], "population, nowhere: .* is not a directory"),
        (["population=[Random]"], "no learning policy"),
        (["population=[Random, {}, {name: a}, {name: b}]"], "4 players for the 3 agents"),
        (["population=[Random, {}]", "network.id=fcmnet"], "fcmnet needs complete teams"),
        (["rating.every_steps=10"], "needs at least two players"),
    ],
)
def test_invalid_population_is_rejected_before_ray_starts(overrides, message, monkeypatch):
    monkeypatch.setattr("warband.distributed.algorithm.connect_ray", None)
    with pytest.raises((ConfigError, CheckpointError), match=message):
        WarbandConfig.from_preset("smac-debug", *overrides).build_algo()
