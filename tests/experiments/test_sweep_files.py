"""Sweep files, searchers, schedulers and result tables. These tests do not train."""

import csv
import io
import json
import re
from collections import Counter
from functools import cache
from pathlib import Path
from random import Random

import pytest
from cli_runner import invoke_cli
from hypothesis import given, settings
from hypothesis import strategies as st
from ray.tune.search.variant_generator import generate_variants

from warband.common.errors import RunDirectoryError
from warband.distributed import WarbandConfig, search_space
from warband.distributed.cluster.placement import ClusterResources
from warband.distributed.cluster.trial_resources import plan_trial_resources
from warband.experiments.sweeps.results import build_map_tables, build_ranking_table, rank_points
from warband.experiments.sweeps.runner import resume_sweep
from warband.experiments.sweeps.search import SweepSearch
from warband.experiments.tables import Table
from warband.tune_configs import ConfigError, load_settings
from warband.tune_configs.loader import SWEEPS_DIRECTORY, list_presets
from warband.tune_configs.space import ParameterRange
from warband.tune_configs.sweep import SweepSettings, load_sweep

LR_RANGE = "sweep.space.lr={log_uniform: [1e-5, 1e-1]}"
WIDTH_METHODS = "sweep.methods={Narrow: {}, Wide: {network.hidden: [256]}}"


@cache
def load_debug_sweep(*overrides):
    return load_sweep("smac-debug", overrides)


def simulate_sweep(overrides, compute_score, stored_records=(), max_score_count=10**9):
    """Run a search with `compute_score` in place of training. Return its state and records."""
    records = list(stored_records)
    search = SweepSearch(load_debug_sweep(*overrides), stored_records, records.append)
    for _ in range(max_score_count):
        trial = search.select_next_trial()
        if not trial:
            break
        score = compute_score(search.state.points[trial.point_index].values, trial)
        search.add_record(trial=trial.trial_id, score=score)
    return search.state, json.loads(json.dumps(records))


def score_learning_rate(values, trial):
    """Return a score whose maximum is at lr=1e-3."""
    return -abs(values["lr"] ** 0.1 - 1e-3**0.1)


def test_shipped_sweeps_load_and_are_listed():
    listing = invoke_cli("list").stdout
    for name in list_presets(SWEEPS_DIRECTORY):
        assert load_sweep(name).plan.trial_count >= 8, name
        assert f"  {name} " in listing
        assert "warband sweep" in invoke_cli("train", name).stderr, name


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["sweep.space.gama={grid: [0.9]}"], "The nearest is gamma"),
        (["sweep.space.gamma={uniform: [0.9, 2]}"], "must be from 0 to 1"),
        (["sweep.space.gamma={uniform: [1, 0.9]}"], "low < high"),
        (["sweep.space.gamma={log_uniform: [0, 1]}"], "above 0"),
        (["sweep.space.gamma=[0.9, 1]"], "takes one of grid, choice"),
        (["sweep.space.epochs={uniform: [1, 4]}"], "epochs="),
        (["sweep.space.seed={grid: [1, 2]}"], "use sweep.seeds"),
        (["sweep.sheduler=asha"], "The nearest is sweep.scheduler"),
        (["sweep.seeds=[1, 1]"], "twice"),
        (["sweep.points=0"], "sweep.points=0 must be from 1 to 10,000."),
        (["sweep.maps=smac/3m"], "sweep.maps='smac/3m' should be a list"),
        (["sweep.seeds=5000"], "20,000 trials"),
        (["sweep.maps=[smac/3m, smac/4m]"], "smac/4m"),
        (["lr=1e-3"], "lr varies in this sweep"),
        (["seed=4"], "conflicts with sweep.seeds"),
        (["sweep.maps=[smac/3m]", "env.id=smac/8m"], "conflicts with sweep.maps"),
        (["sweep.maps=[smac/3m]", "sweep.methods={A: {env: {id: smac/8m}}}"], "A sets env.id"),
        (["sweep.methods={A: {lr: 0.1}}"], "conflicts with sweep.space.lr"),
        ([WIDTH_METHODS, "network={hidden: [8]}"], "conflicts with the override of network.hidden"),
        ([WIDTH_METHODS, "network.id=fcmnet"], "network.hidden, which is not a setting of fcmnet"),
        (
            ["sweep.methods={M: {preset: mappo}, I: {preset: ippo}}", "network.critic=state"],
            "M and I have equal settings",
        ),
        (["sweep.space.network.hidden={grid: [[8], [4], [8]]}"], "twice"),
        (["stop.env_steps=null"], "needs a stop limit"),
        (["sweep.metric=winrate"], "win_rate"),
        (
            ["sweep.scheduler=pbt", "sweep.seeds=1", "sweep.space.env.worlds={choice: [8, 16]}"],
            "env.worlds cannot change during a run",
        ),
    ],
)
def test_invalid_sweep_is_rejected_before_any_trial(overrides, message, tmp_path):
    result = invoke_cli("sweep", "smac-debug-sweep", *overrides, "--out", tmp_path / "out")
    assert (result.exit_code, message in result.stderr) == (2, True), result.output
    assert not (tmp_path / "out").exists()


@given(
    st.sampled_from(["uniform", "log_uniform", "integer"]),
    st.integers(1, 10**6),
    st.integers(1, 10**6),
    st.integers(),
)
@settings(derandomize=True, deadline=None)
def test_samples_and_mutations_stay_within_bounds(distribution, low, width, seed):
    values = ParameterRange(**{distribution: [low, low + width]})
    rng = Random(seed)
    value = values.sample_value(rng)
    for _ in range(20):
        assert low <= value <= low + width
        assert distribution != "integer" or type(value) is int
        value = values.mutate_value(value, rng)


def test_grid_is_complete_and_log_uniform_is_uniform_in_the_exponent():
    grid = ["sweep.space.epochs={grid: [1, 2]}", "sweep.space.network.hidden={grid: [[8], [8, 8]]}"]
    sweep = load_sweep("smac-debug", [LR_RANGE, *grid, "sweep.points=100"])
    points = [sweep.sample_point(index).values for index in range(sweep.plan.point_count)]
    cells = Counter((point["epochs"], len(point["network.hidden"])) for point in points)
    assert cells == dict.fromkeys([(1, 1), (1, 2), (2, 1), (2, 2)], 100)
    assert sum(point["lr"] < 1e-3 for point in points) == pytest.approx(200, abs=30)


def test_search_space_generates_tune_variants():
    overrides = [
        "sweep.space.network.hidden={grid: [[8], [8, 8]]}",
        "sweep.space.epochs={integer: [5, 6]}",
    ]
    variants = generate_variants(search_space("smac-debug-sweep", *overrides))
    trials = [WarbandConfig().update_from_dict(variant).settings for _, variant in variants]
    assert len({(s.lr, s.entropy_weight, len(s.network.hidden), s.seed) for s in trials}) == 16
    assert {s.epochs for s in trials} <= {5, 6}


@pytest.mark.parametrize(("mode", "sign"), [("max", 1), ("min", -1)])
def test_ranking_uses_the_mean_and_requires_a_score_on_every_seed(mode, sign):
    scores = {1: [9, 0, 0], 2: [4, 5, 3], 3: [99, None, 99], 4: [None] * 3}

    def compute_score(values, trial):
        score = scores[values["epochs"]][trial.seed - 1]
        return score and sign * score

    overrides = ["sweep.space.epochs={grid: [1, 2, 3, 4]}", f"sweep.mode={mode}"]
    state, _ = simulate_sweep(overrides, compute_score)
    assert list(rank_points(state)) == [1, 0]
    first, *_, last = build_ranking_table(state).rows
    assert (first[:6], last[-1]) == ([1, 1, 2, sign * 4, 1, 3], "no metric")


def test_asha_finds_the_same_best_point_in_under_half_the_stages():
    overrides = [LR_RANGE, "sweep.points=40"]
    fifo_state, _ = simulate_sweep(overrides, score_learning_rate)
    asha_state, _ = simulate_sweep([*overrides, "sweep.scheduler=asha"], score_learning_rate)
    assert next(iter(rank_points(asha_state))) == next(iter(rank_points(fifo_state)))
    assert sum(len(trial.scores) for trial in asha_state.trials.values()) < 40 * 3 * 8 / 2


def test_optuna_improves_on_its_first_points():
    overrides = [LR_RANGE, "sweep.space.network.hidden={choice: [[8], [8, 8]]}"]
    overrides += ["sweep.seeds=1", "sweep.search=optuna", "sweep.points=30"]
    state, _ = simulate_sweep(overrides, score_learning_rate)
    scores = [trial.scores[0] for trial in state.trials.values()]
    assert sum(scores[-10:]) > sum(scores[:10]) * 0.7


@pytest.mark.parametrize("setting", ["scheduler=asha", "scheduler=pbt", "search=optuna"])
def test_resumed_search_produces_the_same_records(setting):
    overrides = [LR_RANGE, "sweep.points=12", "sweep.seeds=1", "sweep.stages=4", f"sweep.{setting}"]
    _, expected = simulate_sweep(overrides, score_learning_rate)
    for score_count in (3, 11):
        _, stored = simulate_sweep(overrides, score_learning_rate, max_score_count=score_count)
        _, records = simulate_sweep(overrides, score_learning_rate, stored)
        assert records == expected


@pytest.mark.parametrize("scheduler", ["none", "asha", "pbt"])
def test_failed_trial_is_retried_to_completion(scheduler):
    def compute_score(values, trial):
        return -trial.point_index

    overrides = [LR_RANGE, "sweep.points=2", "sweep.stages=2", f"sweep.scheduler={scheduler}"]
    records = []
    search = SweepSearch(load_debug_sweep(*overrides), [], records.append)
    search.add_record(trial=search.select_next_trial().trial_id, error="out of memory")
    state, records = simulate_sweep(overrides, compute_score, records)
    assert (state.is_finished, list(rank_points(state))) == (True, [1])
    SweepSearch(state.sweep, list(records), records.append).retry_failed_trials()
    state, _ = simulate_sweep(overrides, compute_score, records)
    assert (state.is_finished, list(rank_points(state))) == (True, [0, 1])


def test_map_tables_have_medians_and_quartiles():
    def compute_score(values, trial):
        map_offset = 100 if trial.env_id == "smac/8m" else 0
        return [1, 2, 9][trial.seed - 1] + 10 * trial.point_index + map_offset

    overrides = ["sweep.maps=[smac/3m, smac/8m]", "sweep.methods={A: {}, B: {epochs: 1}}"]
    state, _ = simulate_sweep(overrides, compute_score)
    wide_table, long_table = build_map_tables(state)
    assert wide_table == (
        ["map", "A", "B"],
        [
            ["smac/3m", "2 (1.5 to 5.5)", "12 (11.5 to 15.5)"],
            ["smac/8m", "102 (101.5 to 105.5)", "112 (111.5 to 115.5)"],
        ],
    )
    assert long_table.rows[1] == ["smac/3m", "B", 12, 11.5, 15.5, 3]


def test_resume_sweep_rejects_a_directory_without_a_sweep(tmp_path):
    with pytest.raises(RunDirectoryError, match="is not a sweep's directory"):
        resume_sweep(tmp_path / "missing")
    assert not list(tmp_path.iterdir())


def test_table_cells_are_escaped_in_every_format():
    table = Table(["name", "score"], [["=1+1", -2.0], ["<b>a|b</b> 5% \\input{x}_1", None]])
    assert list(csv.reader(io.StringIO(table.to_csv())))[1] == ["'=1+1", "-2.0"]
    assert r"| \<b\>a\|b\</b\> 5% \\input{x}\_1 |  |" in table.to_markdown()
    assert r" 5\% \textbackslash{}input\{x\}\_1 &  \\" in table.to_latex()


@pytest.mark.parametrize(
    ("cluster", "overrides", "expected_concurrency", "expected_resources"),
    [
        (ClusterResources(2, 0, 8e9), [], 2, {"CPU": 1, "GPU": 0}),
        (ClusterResources(2, 0, 8e9), ["shards.count=1"], 1, {"CPU": 2, "GPU": 0}),
        (ClusterResources(2, 0, 0.8e9), [], 1, {"CPU": 2, "GPU": 0}),
        (ClusterResources(8, 1, 64e9), [], 8, {"CPU": 1, "GPU": 1 / 8}),
        (ClusterResources(8, 1, 64e9), ["learners.gpu_share=0.5"], 2, {"CPU": 4, "GPU": 0.5}),
        (ClusterResources(64, 0, 64e9), [], 8, {"CPU": 8, "GPU": 0}),
    ],
)
def test_trial_resources_divide_the_cluster(
    cluster, overrides, expected_concurrency, expected_resources
):
    run_settings = load_settings("smac-5m6m", overrides)
    resource_plan = plan_trial_resources([(run_settings, 10**6)], cluster, max_concurrency=8)
    bundles = resource_plan.get_bundles(resource_plan.resolve_settings(run_settings))
    assert resource_plan.concurrency == expected_concurrency
    totals = {name: sum(bundle.get(name, 0) for bundle in bundles) for name in ("CPU", "GPU")}
    assert totals == expected_resources


def test_unschedulable_sweep_is_rejected_with_the_gpu_counts():
    run_settings = load_settings("smac-5m6m", ["learners.device=gpu", "learners.count=2"])
    with pytest.raises(ConfigError, match="needs 2 GPUs, and there are 1"):
        plan_trial_resources(
            [(run_settings, 10**6)], ClusterResources(8, 1, 64e9), max_concurrency=4
        )


def test_docs_list_every_sweep_key_and_their_examples_load(tmp_path):
    manual = (Path(__file__).parents[2] / "docs/sweeps.md").read_text()
    assert re.findall(r"^\| `sweep\.(?!json)(\w+)` \|", manual, re.M) == list(
        SweepSettings.model_fields
    )
    counts = []
    for example in re.findall(r"```yaml\n(.*?)```", manual, re.S):
        (tmp_path / "example.yaml").write_text(example)
        counts.append(load_sweep(tmp_path / "example.yaml").plan.trial_count)
    assert counts == [2 * 8 * 3, 2 * 2 * 5]
