"""Custom scenarios."""

import re
from pathlib import Path

import numpy as np
import pytest
from smac_helpers import focus_fire

from warband.envs import make
from warband.envs.smac import terrain
from warband.tune_configs import ConfigError, load_settings
from warband.tune_configs.loader import dump_settings

DOCS = Path(__file__).parents[3] / "docs"


def load_scenario_settings(tmp_path, text):
    (tmp_path / "scenario.yaml").write_text(text)
    return load_settings(
        "smac", ["env.id=smac/custom", f"env.scenario={tmp_path / 'scenario.yaml'}"]
    )


def test_docs_example_runs_after_its_file_is_deleted(tmp_path):
    example = re.search(r"```yaml\n(.*?)```", (DOCS / "scenarios.md").read_text(), re.DOTALL)[1]
    settings = load_scenario_settings(tmp_path, example)
    (tmp_path / "scenario.yaml").unlink()
    (tmp_path / "config.yaml").write_text(dump_settings(settings))
    assert load_settings(tmp_path / "config.yaml") == settings
    env = settings.env.make(range(4), seed=0)
    step, deaths = env.reset(), 0
    for _ in range(120):
        step = env.step(focus_fire(step))
        deaths += step.episodes["dead_allies"].sum() + step.episodes["dead_enemies"].sum()
    assert deaths > 0


def test_inherited_scenario_matches_original_map():
    copy, original = make("smac/custom", scenario={"like": "MMM2"}), make("smac/MMM2")
    copy_step, original_step = copy.reset(), original.reset()
    for _ in range(30):
        copy_step, original_step = (
            copy.step(focus_fire(copy_step)),
            original.step(focus_fire(original_step)),
        )
        assert (copy_step.state == original_step.state).all()


def test_changed_stat_overrides_agent_stat():
    units = {"hydralisk": {"like": "hydralisk", "health": 7, "weapon": {"range": 9}}}
    scenario = {
        "like": "6h_vs_8z",
        "enemies": [{"type": "hydralisk", "at": [14, 17]}],
        "units": units,
    }
    env = make("smac/custom", scenario=scenario)
    env.reset()
    assert set(env.units[0, :6][["health", "range"]].tolist()) == {(7, 9)}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("like: 4m", "4m is not a map. Did you mean 8m"),
        ("like: 3m\nstep_limt: 5", "step_limt is not a setting. Did you mean step_limit"),
        ("like: 3m\nallies: [{type: marin, at: [9, 16]}]", "Did you mean marine"),
        ("like: 3m\nallies: [{type: marine, at: [9, 16], cuont: 2}]", "Did you mean count"),
        ("like: 3m\nallies: [{type: marine, at: [9, 2]}]", r"\[9, 2\] is not on walkable ground"),
        ("like: 3m\nallies: [{type: marine, at: [9, 16], count: 999}]", "count=999"),
        ("like: 3m\nallies: [{type: medivac, at: [9, 16]}]", "needs a unit with a weapon"),
        ("like: 3m\nterrain: feild", "Did you mean field"),
        ("like: 3m\nterrain: |\n  ......\n  .....", "5 cells in row 2"),
        ("like: 3m\nterrain: |\n  ......\n  ..x...", "'x' in row 2"),
        ("like: 3m\nunits: {big: {like: marine, radius: 9}}", "radius=9"),
        ("like: 3m\nunits: {big: {like: marine, weapon: {dmage: 1}}}", "Did you mean damage"),
        ("step_limit: 5", "allies is missing"),
        ("- marine", "must hold lines of `key: value`"),
    ],
)
def test_invalid_scenario_raises_descriptive_error(tmp_path, text, message):
    with pytest.raises(ConfigError, match=message):
        load_scenario_settings(tmp_path, text)


def test_scenario_requires_custom_id_and_spawn_room():
    for name, options in (("custom", {}), ("3m", {"scenario": {"like": "8m"}})):
        with pytest.raises(ConfigError, match="go together"):
            make(f"smac/{name}", **options)
    colossi = [{"type": "colossus", "count": 200, "at": [14, 10]}]
    with pytest.raises(ConfigError, match="no room for 200 colossus"):
        make("smac/custom", scenario={"like": "6h_vs_8z", "allies": colossi})


@pytest.mark.parametrize("seed", range(3))
def test_waypoints_follow_shortest_paths(seed):
    rows = np.random.default_rng(seed).choice(list("#....."), (16, 14))
    arrays = terrain.build_terrain(tuple(map("".join, rows)))
    passable, waypoints = arrays.passable[0], arrays.waypoints[0]
    cells, centers = np.flatnonzero(passable), np.argwhere(passable) + 0.5
    direct = np.zeros((len(cells), len(cells)), np.float32)
    terrain._compute_direct_distances(passable, centers, direct)
    expected = direct.astype(float)
    for corner in np.flatnonzero(terrain._find_corners(passable)[passable]):
        expected = np.minimum(expected, expected[:, corner, None] + expected[corner])

    selected = waypoints[np.ix_(cells, cells)]
    assert np.array_equal(selected != terrain.NO_WAYPOINT, np.isinf(direct) & np.isfinite(expected))
    starts, ends = np.nonzero(selected != terrain.NO_WAYPOINT)
    corners = np.searchsorted(cells, selected[starts, ends])
    lengths = direct[starts, corners] + expected[corners, ends]
    assert len(lengths) > 1000
    assert np.allclose(lengths, expected[starts, ends])
