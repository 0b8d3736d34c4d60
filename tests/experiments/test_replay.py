"""Replays: the recorded scenes against the simulators, and the pages in a real browser."""

import csv
import io
import json
import shutil
from collections import Counter
from itertools import pairwise
from statistics import fmean

import av
import gymnasium
import numpy as np
import pytest
from browser import HOSTILE
from cli_runner import TESTS_DIRECTORY, invoke_cli
from PIL import Image

from warband.common.errors import ConfigError
from warband.envs import make
from warband.envs.base import derive_world_seeds
from warband.envs.nmmo import game, layout
from warband.envs.rendering import video
from warband.envs.rendering.scene import NO_VALUE
from warband.experiments.loading import load_config_setup
from warband.experiments.replay import record_replay, render_replay_page
from warband.policies.evaluation import (
    evaluate_population,
    record_episode,
    record_population_episode,
)

STORED_RUN = TESTS_DIRECTORY / "stored" / "format-2"
PLAYER_COUNT = 16
NMMO_OVERRIDES = [
    "env.map_size=small",
    "env.held_out_maps=2",
    f"env.players={PLAYER_COUNT}",
    "env.horizon=60",
    "env.team_size=2",
    "env.tasks=[{name: '<b>stay', goal: TickGE(num_tick=50)}]",
    f"population=[{{scripted: Melee, name: '{HOSTILE}'}}, Carver]",
]


def record_from_config(source, overrides, episode=0):
    """Return the recording of one episode, and the evaluation setup that played it."""
    setup = load_config_setup(source, overrides)
    recording = record_population_episode(
        setup.population, setup.policies, episode, setup.seed, 1000
    )
    return recording, setup


def run_watch_command(*arguments):
    result = invoke_cli("watch", *arguments)
    assert result.exit_code == 0, result.output
    return result.output


def open_recording(browser, recording, path):
    path.write_text(render_replay_page(recording, "caption"), encoding="utf-8")
    browser.open_replay(path)


@pytest.fixture(scope="module")
def nmmo_episode():
    return record_from_config("nmmo-eval", NMMO_OVERRIDES)


def test_smac_recording_covers_reset_to_final_step():
    overrides = ["env.id=smac/2s3z", "population=[FocusFire]"]
    recording, setup = record_from_config("smac", overrides, episode=3)
    outcome = recording.outcome
    episodes = evaluate_population(setup.population, {}, range(5), setup.seed).episodes["allies"]
    row = episodes["world"].tolist().index(3)
    assert outcome == {key: episodes[key][row] for key in outcome} != {}
    first, *_, last = scenes = list(recording.iterate_scenes())
    assert len(scenes) == outcome["length"] + 1

    env = make("smac/2s3z", seed=setup.seed, first_world=3)
    env.reset()
    assert first.x == pytest.approx(env.units["x"][0], abs=0.01)
    assert first.y == pytest.approx(32 - env.units["y"][0], abs=0.01)
    assert set(first.health) == set(first.shield) == {100}
    type_names = [recording.scene_spec.sprite_types[index].name for index in first.sprite_type]
    assert Counter(type_names) == {"Stalker": 4, "Zealot": 6}
    death_counts = (last.health == 0).reshape(2, 5).sum(axis=1).tolist()
    assert death_counts == [outcome["dead_allies"], outcome["dead_enemies"]]
    assert 5 in death_counts
    for previous, scene in pairwise(scenes):
        damaged_slots = np.flatnonzero(scene.details["Health"] < previous.details["Health"])
        assert set(damaged_slots) <= set(scene.target)
        attackers = np.flatnonzero(scene.target != NO_VALUE)
        assert (attackers // 5 != scene.target[attackers] // 5).all()


def test_nmmo_scenes_match_observations(nmmo_episode):
    recording, setup = nmmo_episode
    scenes = list(recording.iterate_scenes())
    observations = []

    def log_observations(method):
        def call(*arguments):
            step = method(*arguments)
            observations.append((step.obs, step.alive[0]))
            return step

        return call

    env = setup.settings.env.make(range(1), setup.seed)
    env.reset = log_observations(env.reset)
    env.step = log_observations(env.step)
    record_episode(env, setup.population.create_controllers(range(1), None), 0, setup.seed, 1000)
    # The last observation is that of the next episode.
    for scene, (obs, alive) in zip(scenes[:-1], observations[:-1], strict=True):
        is_living_player = (scene.sprite_type == 0) & (scene.health > 0)
        assert (is_living_player[:PLAYER_COUNT] == alive).all()
        for agent in np.flatnonzero(alive):
            own_entity = layout.as_records(obs["entities"], layout.SEEN)[0, agent, 0]
            for name in ("Health", "Food", "Water", "Gold"):
                assert scene.details[name][agent] == own_entity[name.lower()]
            item_count = (obs["inventory"][0, agent, :, 0] > 0).sum()
            assert scene.details["Inventory"][agent].count("\n") == item_count
            tile = scene.tiles.reshape(33, 33)[int(scene.y[agent]), int(scene.x[agent])]
            assert tile == obs["tiles"][0, agent, game.VISION_RADIUS, game.VISION_RADIUS]
    assert "<b>stay\t50%\n" in scenes[25].details["Tasks"]
    line_types = {line for scene in scenes for line in scene.line_type[scene.target != NO_VALUE]}
    assert line_types == {0}  # melee


def test_nmmo_scenes_are_equal_on_both_backends(nmmo_episode):
    pytest.importorskip("nmmo")
    engine, _ = nmmo_episode
    upstream, _ = record_from_config("nmmo-eval", [*NMMO_OVERRIDES, "env.backend=upstream"])
    for actual, expected in zip(engine.iterate_scenes(), upstream.iterate_scenes(), strict=True):
        np.testing.assert_equal(tuple(actual), tuple(expected))


def test_nmmo_combat_damage_has_attack_line_within_range():
    recording, _ = record_from_config("nmmo-eval", ["env.horizon=100", "env.held_out_maps=2"])
    line_types = set()
    for previous, scene in pairwise(recording.iterate_scenes()):
        has_resources = np.minimum(previous.details["Food"], previous.details["Water"]) > 10
        damaged_slots = np.flatnonzero(has_resources & (scene.health < previous.health))
        assert set(damaged_slots) <= set(scene.target)
        attackers = np.flatnonzero(scene.target != NO_VALUE)
        for coordinate in (scene.x, scene.y):
            distances = abs(coordinate[attackers] - coordinate[scene.target[attackers]])
            assert (distances <= game.ATTACK_RANGE + 2).all()  # both may have moved since
        line_types |= set(scene.line_type[attackers])
    assert line_types == {0, 1, 2, 3}


def test_page_plays_pauses_seeks_and_escapes_text(browser, nmmo_episode, tmp_path):
    recording, _ = nmmo_episode
    scenes = list(recording.iterate_scenes())
    open_recording(browser, recording, tmp_path / "nmmo.html")
    browser.wait_until(lambda: browser.get_text("#step") != "0 / 60")

    for step in (40, 25):  # forwards, and then backwards
        browser.seek_to_step(step)
        assert browser.execute_script("return viewer.current.x") == scenes[step].x.tolist()
        assert browser.execute_script("return viewer.current.tiles") == scenes[step].tiles.tolist()
    assert browser.get_text("#play") == "Play"

    scene = scenes[25]
    is_present = scene.sprite_type != NO_VALUE
    occupancy = Counter(zip(scene.x[is_present], scene.y[is_present], strict=True))
    agent = next(
        index
        for index in range(PLAYER_COUNT)
        if scene.details["Inventory"][index] and occupancy[scene.x[index], scene.y[index]] == 1
    )
    details = " ".join(browser.click_sprite(agent).split())
    assert f"Player {agent + 1} " in details
    assert f"Food {scene.details['Food'][agent]} " in details
    assert scene.details["Inventory"][agent].split("\t")[0] in details
    assert "<b>stay 50%" in details
    assert HOSTILE in browser.get_text("#owners")
    browser.find_element("#color-scheme").send_keys("team")
    browser.wait_until(lambda: "Team 7" in browser.get_text("#owners"))

    browser.find_element("#speed").send_keys("16")
    browser.find_element("#play").click()
    browser.wait_until(lambda: browser.get_text("#step") == "60 / 60")
    browser.wait_until(lambda: browser.get_text("#play") == "Play")
    assert browser.get_console_errors() == []


def test_page_draws_each_unit_in_its_player_color(browser, tmp_path):
    run_directory = shutil.copytree(STORED_RUN, tmp_path / HOSTILE)
    run_watch_command(run_directory, "--out", tmp_path / "battle.html")
    browser.open_replay(tmp_path / "battle.html")
    browser.seek_to_step(0)
    assert HOSTILE in browser.get_text("#caption")
    assert browser.get_text("h1") == "smac/3m (simulated)"
    screenshot = browser.find_element("#screen").screenshot_as_png
    image = Image.open(io.BytesIO(screenshot)).convert("RGB")
    radius, points = browser.execute_script("return [0.375 * viewer.scale, viewer.points]")
    colors = [image.getpixel((round(x - 0.7 * radius), round(y))) for x, y in points]
    assert sorted(Counter(colors).values()) == [1, 1, 1, 3]
    assert browser.get_console_errors() == []


def test_image_recording_matches_gymnasium_render(browser, tmp_path):
    recording, setup = record_from_config(
        "default", ["env.id=gym/CartPole-v1", "population=[Random]"]
    )
    reference = gymnasium.make("CartPole-v1", render_mode="rgb_array")
    reference.reset(seed=derive_world_seeds(setup.seed, 0, 1)[0])
    length = int(recording.outcome["length"])
    first, last = recording.render_images([0, length])
    assert np.array_equal(first, reference.render())
    assert len(recording.frames) == length + 1
    assert not np.array_equal(first, last)

    open_recording(browser, recording, tmp_path / "cartpole.html")
    browser.seek_to_step(length)
    script = "return viewer.image.complete && viewer.image.src.split(',')[1]"
    expected = recording.to_page_data()["frames"][-1]
    browser.wait_until(lambda: browser.execute_script(script) == expected)
    assert browser.get_console_errors() == []


@pytest.mark.parametrize(
    ("env_id", "max_steps", "image_count"),
    [("pathfinding", 5, 11), ("atari/pong", 30, 31), ("pettingzoo/mpe2.simple_spread_v4", 4, 5)],
)
def test_mp4_and_gif_show_same_episode(env_id, max_steps, image_count, tmp_path, monkeypatch):
    overrides = [f"env.id={env_id}", "population=[Random]"]
    output = run_watch_command(
        "default", *overrides, "--steps", max_steps, "--out", tmp_path / "a.mp4"
    )
    assert f"truncated after {max_steps} steps" in output
    with av.open(tmp_path / "a.mp4") as container:
        frames = [frame.to_ndarray(format="rgb24") for frame in container.decode()]
    assert len(frames) == image_count
    last_frame = frames[-1].astype(int)
    assert np.abs(frames[0] - last_frame).max() > 50

    monkeypatch.setattr(video, "MAX_GIF_IMAGES", 3)
    result = record_replay(
        "default", overrides, output_path=tmp_path / "a.GIF", max_steps=max_steps
    )
    assert (result.steps, result.statistics) == (max_steps, {})
    with Image.open(result.path) as gif:
        assert gif.n_frames == 3
        gif.seek(2)
        last_image = np.asarray(gif.convert("RGB"))
    height, width, _ = last_image.shape
    assert np.abs(last_frame[:height, :width] - last_image).mean() < 4


def test_atari_render_matches_observation():
    env = make("atari/breakout", seed=4, sticky_actions=0.25)
    rng = np.random.default_rng(0)
    env.frame_callback = lambda: None
    env.reset()
    for _ in range(60):
        observed = env.step(rng.integers(4, size=(1, 1, 1))).obs[0, 0, -1]
        rendered = Image.fromarray(env.render()).convert("L").resize((84, 84), Image.Resampling.BOX)
        assert np.abs(np.asarray(rendered, int) - observed)[75:].max() < 60  # the paddle's rows


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([STORED_RUN, "--out", "a.avi"], "must end in .html or .gif or .mp4"),
        ([STORED_RUN, "--out", "/dev/null/a.html"], "cannot write"),
        ([STORED_RUN, "lr=1"], "lr has no effect"),
        (["smac-5m6m"], "population=[Random]"),
        (
            ["smac-5m6m", "env.id=toy_envs:RandomLifecycleEnv", "population=[Random]"],
            "renders no images",
        ),
        (["nowhere"], "nowhere is not a "),
    ],
)
def test_watch_rejects_invalid_arguments(arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = invoke_cli("watch", *arguments)
    assert result.exit_code == 2
    assert message in result.output
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("episode", -1),
        ("episode", 10_000_001),
        ("episode", 1.5),
        ("max_steps", 0),
        ("max_steps", 100_001),
        ("max_steps", True),
        ("max_steps", "5"),
    ],
)
def test_record_replay_rejects_invalid_integer(name, value, tmp_path):
    with pytest.raises(ConfigError, match=f"{name}={value!r} must be an integer from"):
        record_replay(STORED_RUN, output_path=tmp_path / "a.html", **{name: value})


def test_replay_episode_matches_evaluation_csv_row(tmp_path, capsys):
    csv_path = tmp_path / "episodes.csv"
    evaluation = invoke_cli("eval", STORED_RUN, "--episodes", 6, "--json", "--csv", csv_path)
    summary = json.loads(evaluation.stdout)
    rows = list(csv.DictReader(csv_path.read_text().splitlines()))
    assert [row["episode"] for row in rows] == list("012345")
    expected = {
        "win": summary["win_rate"],
        "return": summary["return"],
        "length": summary["length"],
        "players.Random.lifetime": summary["players"]["Random"]["lifetime"],
    }
    means = {key: fmean(float(row[key]) for row in rows) for key in expected}
    assert means == pytest.approx(expected)

    episode_return, length = float(rows[1]["return"]), int(rows[1]["length"])
    output = run_watch_command(STORED_RUN, "--episode", 1, "--out", tmp_path / "a.html")
    assert f"return {episode_return:.5g}, length {length}" in output

    result = record_replay(
        STORED_RUN, "eval.episodes=6", output_path=tmp_path / "b.html", episode=1
    )
    assert (result.path, result.episode, result.steps) == (tmp_path / "b.html", 1, length)
    assert result.statistics["return"] == pytest.approx(episode_return)
    assert result.path.read_bytes() == (tmp_path / "a.html").read_bytes()
    assert capsys.readouterr() == ("", "")
