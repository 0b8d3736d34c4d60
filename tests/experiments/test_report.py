"""Reports on synthetic runs with known scores, on stored runs, and in a browser."""

import csv
import json
import shutil
from xml.etree import ElementTree

import numpy as np
import pytest
from browser import HOSTILE
from cli_runner import TESTS_DIRECTORY, invoke_cli
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from warband.common.errors import ConfigError
from warband.experiments import write_report
from warband.experiments.reporting.statistics import bootstrap_iqm, compute_curve, compute_iqm

STORED_DIRECTORY = TESTS_DIRECTORY / "stored"


def write_run(directory, returns, finished=True, final_metrics=None, **settings):
    """Write a run whose updates each take 10 steps and 2 seconds, and have one of `returns`."""
    directory.mkdir(parents=True)
    config = {"name": "toy", "seed": 1, "lr": 0.1, "env": {"id": "gym/Toy"}} | settings
    (directory / "config.yaml").write_text(json.dumps(config))
    (directory / "run.json").write_text('{"format_version": 1}')
    rows = [
        {"updates": n, "env_steps": 10 * n, "agent_steps": 30 * n, "train_seconds": 2.0 * n}
        | {"return": value, "seconds": {"environment": 0.5, "inference": 1, "learning": 2}}
        for n, value in enumerate(returns, 1)
    ]
    rows[-1:] = [row | (final_metrics or {}) for row in rows[-1:]]
    (directory / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    if finished:
        (directory / "summary.json").write_text(
            json.dumps({"finished": True, "updates": len(rows)})
        )
    return directory


def run_report(directory, *arguments):
    result = invoke_cli("report", *arguments, "--out", directory / "report.html")
    assert result.exit_code == 0, result.output
    files = (directory / "report-files").glob("*.csv")
    return {f.stem: list(csv.DictReader(f.read_text().splitlines())) for f in files}


def get_column(table, name):
    return [row[name] for row in table]


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.lists(st.floats(-1e6, 1e6), min_size=1, max_size=30))
def test_iqm_matches_scipy_trimmed_mean(scores):
    expected = stats.trim_mean(scores, 0.25)
    assert compute_iqm(np.array(scores)) == pytest.approx(expected, abs=1e-6)


def test_interval_matches_scipy_percentile_bootstrap():
    scores = np.random.default_rng(1).exponential(size=20)

    def compute_trimmed_mean(sample, axis):
        return stats.trim_mean(sample, 0.25, axis)

    expected = stats.bootstrap(
        [scores], compute_trimmed_mean, method="percentile", rng=0
    ).confidence_interval
    assert bootstrap_iqm(scores)[1:] == pytest.approx(expected, abs=0.04)


def test_curve_includes_each_run_only_within_its_range():
    x = np.arange(1001.0)
    curve = compute_curve([(x, x), (x[:500:50], x[:500:50] + 100)])
    has_both_runs = curve.run_counts == 2
    assert curve.x[has_both_runs].max() == pytest.approx(450, abs=10)
    assert curve.estimate.iqm == pytest.approx(curve.x + 50 * has_both_runs, abs=5)
    assert (np.isnan(curve.estimate.low) == ~has_both_runs).all()


def test_seeds_are_grouped_and_killed_run_is_plotted_but_not_scored(tmp_path):
    runs = tmp_path / "runs"
    for seed, score in enumerate([1, 2, 3, 50]):
        write_run(runs / f"slow-{seed}", [None, 0, score], seed=seed)
    write_run(runs / "fast", [0, 9], lr=0.5)
    write_run(runs / "starting", [], finished=False, lr=0.9)
    killed = write_run(runs / "slow-killed", [-7], finished=False, seed=9) / "metrics.jsonl"
    killed.write_bytes(truncated := killed.read_bytes() + b'{"updates": 2, "retu')

    tables = run_report(tmp_path, runs, runs / "fast")
    assert killed.read_bytes() == truncated
    assert get_column(tables["scores"], "group") == ["toy lr=0.5", "toy lr=0.1", "toy lr=0.9"]
    assert get_column(tables["scores"], "IQM return") == ["9.0", "2.5", ""]
    assert get_column(tables["scores"], "note") == ["", "1 unfinished left out", "unfinished"]
    assert list(tables["settings"][0]) == ["group", "lr"]
    assert list(tables["time"][0].values())[1:] == ["4.0", "5", "15", "0.25", "0.5", "1.0"]
    points = {
        (r["axis"], r["x"]): r["IQM return"]
        for r in tables["training-curves"]
        if "0.1" in r["group"]
    }
    assert points["world steps", "10.0"] == "-7.0"
    assert points["world steps", "30.0"] == points["training seconds", "6.0"] == "2.5"
    assert len(tables["runs"]) == 7


def test_sweep_report_uses_the_sweep_metric_and_mode(tmp_path):
    sweep = shutil.copytree(STORED_DIRECTORY / "sweep-1", tmp_path / "sweep")
    stored = json.loads((sweep / "sweep.json").read_text())
    stored["sweep"] |= {"metric": "tasks.a.b.progress", "mode": "min"}
    del stored["sweep"]["scheduler"], stored["sweep"]["stages"]
    (sweep / "sweep.json").write_text(json.dumps(stored))
    for point, (lr, score) in enumerate([(0.001, 0.5), (0.1, 0.25)]):
        for seed in (1, 2):
            final_metrics = {"evaluation": {"tasks": {"a.b": {"progress": score * seed}}}}
            trial = sweep / "trials" / f"point-{point}-seed-{seed}"
            write_run(trial, [0, 1], final_metrics=final_metrics, lr=lr, seed=seed)
    result = write_report(sweep, output_path=tmp_path / "report.html")
    assert (result.path, result.summary) == (tmp_path / "report.html", "4 runs")
    table = result.tables["parameters"]
    assert table.header[1:3] == ["lr", "IQM tasks.a.b.progress"]
    assert [row[1:3] for row in table.rows] == [[0.1, 0.375], [0.001, 0.75]]
    assert (result.files_directory / "parameters.csv").read_text() == table.to_csv()


def test_report_accepts_stored_runs_and_their_checkpoints(tmp_path):
    runs = [STORED_DIRECTORY / name for name in ("format-1", "format-2", "format-2-nmmo")]
    checkpoint = next((runs[0] / "checkpoints").iterdir())
    tables = run_report(tmp_path, checkpoint, runs[1] / "best", runs[2])
    locations = [
        run for name in tables if name.endswith("runs") for run in get_column(tables[name], "run")
    ]
    assert sorted(locations) == sorted(map(str, runs))
    assert "(simulated)" in (tmp_path / "report.html").read_text()


def test_user_supplied_text_is_escaped(browser, tmp_path):
    final_metrics = {"rating": {HOSTILE: {"rating": 3, "uncertainty": 1}}}
    final_metrics["tasks"] = {HOSTILE: {"completion_rate": 0.5, "progress": 1, "attempts": 2}}
    write_run(
        tmp_path / "a",
        [1, 2],
        final_metrics=final_metrics,
        name=HOSTILE,
        gamma=HOSTILE,
        env={"id": HOSTILE},
    )
    write_run(tmp_path / "b", [1, 1], name="_\x01é日本</svg>", env={"id": HOSTILE})
    tables = run_report(tmp_path, tmp_path / "a", tmp_path / "b")
    assert tables["ratings"][0]["player"] == tables["tasks"][0]["task"] == f"'{HOSTILE}"
    assert (tables["ratings"][0]["rating"], tables["tasks"][0]["completion_rate"]) == ("3.0", "0.5")
    for name in ("training-curves", "scores", "time"):
        texts = set(
            ElementTree.parse(tmp_path / "report-files" / f"{name}.svg").getroot().itertext()
        )
        assert {HOSTILE, "_ é日本</svg>"} <= texts

    browser.open(tmp_path / "report.html")
    assert browser.find_element("h2").text == browser.find_element("td").text == HOSTILE
    assert browser.execute_script("return document.querySelectorAll('img, script').length") == 0
    assert browser.find_element("svg").size["height"] > 200
    links = browser.execute_script("return [...document.links].map(link => link.pathname)")
    assert sorted(links) == sorted(map(str, (tmp_path / "report-files").iterdir()))
    assert browser.get_console_errors() == []


def test_invalid_arguments_are_rejected_and_write_nothing(tmp_path):
    def run_invalid_report(*arguments):
        result = invoke_cli("report", "--out", tmp_path / "report.html", *arguments)
        assert (result.exit_code, list(tmp_path.glob("report*"))) == (2, [])
        return result.output

    with pytest.raises(ConfigError, match="directories is empty"):
        write_report([], output_path=tmp_path / "report.html")
    assert "holds no run" in run_invalid_report(tmp_path)
    assert "not a directory" in run_invalid_report(tmp_path / "nothing")
    run = write_run(tmp_path / "run", [1.5])
    assert "Did you mean return?" in run_invalid_report(run, "--metric", "retrun")
    (run / "metrics.jsonl").write_text("{nonsense}\n")
    assert "cannot read metrics.jsonl" in run_invalid_report(run)
