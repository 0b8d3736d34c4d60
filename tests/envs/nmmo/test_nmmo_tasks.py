"""Tests declared tasks, and compares them with equivalent nmmo tasks in `nmmo.Env`."""

import inspect
import re

import numpy as np
import pytest

pytest.importorskip("nmmo")

from nmmo.lib import material
from nmmo.lib.team_helper import TeamHelper
from nmmo.systems import item, skill
from nmmo.task import base_predicates
from nmmo.task.group import Group
from nmmo.task.predicate_api import make_predicate
from nmmo.task.task_api import HoldDurationTask, OngoingTask, make_same_task
from nmmo.task.task_spec import VALID_TARGET, TaskSpec, make_task_from_spec
from nmmo_differential import format_call
from nmmo_helpers import choose_mixed_actions
from nmmo_reference import ReferenceEnv, choose_actions, create_noop_actions, make_small_env

from warband.common.errors import ConfigError
from warband.envs.nmmo import game, goals
from warband.envs.nmmo.curriculum import Curriculum
from warband.envs.nmmo.layout import HEAD
from warband.envs.nmmo.options import NmmoOptions
from warband.envs.nmmo.tasks import TaskSettings, Teams
from warband.tune_configs import load_settings

EAT = "CountEvent(event=EAT_FOOD, N=4)"
DRINK = "CountEvent(event=DRINK_WATER, N=9)"
PLAYER_IDS = range(1, 17)
TEAMS = {team: [4 * team + 1 + index for index in range(4)] for team in range(4)}


def set_health(env, player_id, health):
    entities = env.backend.get_tables().entities  # a view of the engine's table
    entities["health"][entities["id"] == player_id] = health


def step_noop(env):
    return env.step(create_noop_actions(env))


def create_event_tasks(create_task):
    """Return `create_task(eat, drink)` for each player, given nmmo's forms of EAT and DRINK."""
    count_event = make_predicate(base_predicates.CountEvent)
    return [
        create_task(
            count_event(Group(player_id), event="EAT_FOOD", N=4),
            count_event(Group(player_id), event="DRINK_WATER", N=9),
        )
        for player_id in PLAYER_IDS
    ]


def create_spec_tasks(predicate_name, reward_to="agent", **arguments):
    spec = TaskSpec(getattr(base_predicates, predicate_name), arguments, reward_to=reward_to)
    return make_task_from_spec(TEAMS, [spec] * len(TEAMS))


def create_equivalent_tasks():
    """Return pairs of a declaration and the equivalent list of nmmo tasks."""
    return [
        (
            {"goal": f"{EAT} & {DRINK}"},
            create_event_tasks(lambda eat, drink: (eat & drink).create_task()),
        ),
        (
            {"goal": f"{EAT} | {DRINK}"},
            create_event_tasks(lambda eat, drink: (eat | drink).create_task()),
        ),
        (
            {"goal": f"0.3 * {EAT} + ~{DRINK} * 0.5 - 0.1", "reward_multiplier": 2},
            create_event_tasks(
                lambda eat, drink: (0.3 * eat + ~drink * 0.5 - 0.1).create_task(reward_multiplier=2)
            ),
        ),
        (
            {"goal": f"1 - {EAT}", "kind": "OngoingTask"},
            create_event_tasks(lambda eat, drink: (~eat).create_task(OngoingTask)),
        ),
        (
            {"goal": "CanSeeTile(tile_type=Fish)", "kind": "HoldDurationTask", "hold_duration": 9},
            make_same_task(
                base_predicates.CanSeeTile,
                PLAYER_IDS,
                {"tile_type": material.Fish},
                HoldDurationTask,
                {"hold_duration": 9},
            ),
        ),
        (
            {"goal": EAT, "reward_to": "team"},
            create_spec_tasks("CountEvent", "team", event="EAT_FOOD", N=4),
        ),
        (
            {"goal": "AllDead(subject=left_team)", "reward_to": "team"},
            create_spec_tasks("AllDead", "team", target="left_team"),
        ),
        (
            {"goal": "CanSeeAgent(target=right_team_leader)"},
            create_spec_tasks("CanSeeAgent", target="right_team_leader"),
        ),
        (
            {"goal": "CanSeeGroup(target=left_team)"},
            create_spec_tasks("CanSeeGroup", target="left_team"),
        ),
        (
            {"goal": "DistanceTraveled(dist=60)", "reward_to": "team"},
            create_spec_tasks("DistanceTraveled", "team", dist=60),
        ),
        (
            {"goal": "OwnItem(item=Arrow, level=1, quantity=9)"},
            create_spec_tasks("OwnItem", item=item.Arrow, level=1, quantity=9),
        ),
        (
            {
                "goal": "GainExperience(skill=Melee, experience=99, num_agent=1)",
                "teams": [2],
                "reward_to": "leader",
            },
            make_same_task(
                base_predicates.GainExperience,
                [9],
                {"skill": skill.Melee, "experience": 99, "num_agent": 1},
            ),
        ),
        (
            {"goal": "TickGE(num_tick=9)", "agents": [2, 7]},
            make_same_task(base_predicates.TickGE, [2, 7], {"num_tick": 9}),
        ),
    ]


def test_declared_task_rewards_match_nmmo_for_living_players(tmp_path):
    declarations, task_lists = zip(*create_equivalent_tasks(), strict=True)
    declarations = [task | {"name": str(index)} for index, task in enumerate(declarations)]
    env = make_small_env(team_size=4, horizon=120, seed=2, tasks=declarations)
    reference = ReferenceEnv(env, tmp_path)
    reference.reset(make_task_fn=lambda: [task for tasks in task_lists for task in tasks])
    rng = np.random.default_rng(0)
    step = env.reset()
    rewarded_indices = set()
    while not len(step.episodes.get("world", ())):
        actions = choose_mixed_actions(env, step, rng)
        rewards, terminated, _ = reference.step(step, actions)
        step = env.step(actions)
        for player_id, has_died in terminated.items():
            if not has_died:
                assert step.reward[0, player_id - 1] == pytest.approx(rewards[player_id], abs=1e-5)
        for index, tasks in enumerate(task_lists):
            if any(task.reward_signal_count for task in tasks):
                rewarded_indices.add(index)
    assert rewarded_indices == set(range(len(task_lists)))


def test_predicate_signatures_match_nmmo():
    functions = {
        name: value
        for name, value in vars(base_predicates).items()
        if inspect.isfunction(value) and name[0].isupper()
    }
    assert goals.PREDICATES.keys() == functions.keys()
    for predicate, parameters in goals.PREDICATES.items():
        _game_state, _subject, *others = inspect.signature(functions[predicate]).parameters.values()
        expected = {other.name: other.default is other.empty for other in others}
        assert {name: parameter.required for name, parameter in parameters.items()} == expected


def get_boundary_value(name, parameter, use_maximum):
    """Return the first or last valid value. Those that depend on the world are fixed."""
    if name == "num_agent":
        return 1
    if name in ("row", "col"):
        return 30
    values = parameter.names or (parameter.low, parameter.high)
    return values[-1] if use_maximum else values[0]


def test_every_predicate_runs_with_boundary_arguments():
    tasks = []
    for predicate, parameters in goals.PREDICATES.items():
        for reward_to in ("agent", "team"):
            arguments = {
                name: get_boundary_value(name, parameter, use_maximum=reward_to == "team")
                for name, parameter in parameters.items()
            }
            task = {"goal": format_call(predicate, arguments), "kind": "OngoingTask"}
            if (predicate, reward_to) != ("ProgressTowardCenter", "team"):
                tasks.append(task | {"reward_to": reward_to, "name": predicate + reward_to})
    env = make_small_env(players=8, team_size=2, horizon=45, tasks=tasks)
    rng = np.random.default_rng(0)
    step = env.reset()
    reported_names = set()
    for _ in range(45):
        step = env.step(choose_actions(env, step, rng))
        assert np.isfinite(step.reward).all()
        reported_names |= set(step.attempts.get("task", ()))
    assert reported_names == {task["name"] for task in tasks}


def test_selectors_match_nmmo():
    for team_index, members in TEAMS.items():
        for selector in VALID_TARGET:
            expected = np.ravel(TeamHelper(TEAMS).get_target_agent(team_index, selector)).tolist()
            assert list(Teams(4, 4).resolve_selector(selector, (members[2],))) == expected


def test_seizing_centre_completes_task():
    env = make_small_env(players=1, systems=[], tasks=["SeizeCenter(num_ticks=3)"])
    step = env.reset()
    total_reward = 0
    for _ in range(40):
        row_sign, col_sign = np.sign(step.obs["status"][0, 0, 1:3]).tolist()
        actions = create_noop_actions(env)
        if row_sign or col_sign:
            actions[..., HEAD.move] = game.MOVES.index((row_sign, 0) if row_sign else (0, col_sign))
        step = env.step(actions)
        total_reward += step.reward[0, 0]
    assert total_reward == pytest.approx(1)


@pytest.mark.parametrize("penalty", [0, 2.5])
def test_player_is_rewarded_on_death_tick_but_not_afterwards(penalty):
    tasks = [
        "TickGE(num_tick=100)",
        "HoardGold(amount=2)",  # on death, nmmo would subtract this task's reward of 0.5
        {"goal": "GainExperience(skill=Mage, experience=60, num_agent=1)", "agents": [1]},
        {"goal": "Success", "kind": "OngoingTask", "reward_to": "team"},
    ]
    systems = ["combat", "progression", "item", "exchange"]
    env = make_small_env(
        players=2, team_size=2, systems=systems, tasks=tasks, death_penalty=penalty
    )
    env.reset()
    for _ in range(game.SPAWN_IMMUNITY_TICKS):
        step_noop(env)
    set_health(env, 1, 1)
    # Player 1 attacks first, for 6 experience, and is then killed.
    actions = create_noop_actions(env)
    actions[..., HEAD.style] = game.STYLES.index("Mage")
    actions[..., HEAD.attack] = 1
    step = env.step(actions)
    assert step.terminated.tolist() == [[True, False]]
    assert step.reward[0, 0] == pytest.approx(0.01 + 0.1 + 1 - penalty)
    assert step.lives["return"] == pytest.approx([0.21 + 0.5 + 0.1 + 21 - penalty])
    assert step_noop(env).reward[0] == pytest.approx([0, 1.01])


def test_respawn_restarts_individual_tasks_but_not_team_tasks():
    tasks = [
        {"name": "age", "goal": "TickGE(num_tick=1000)"},
        {"name": "individual", "goal": "CountEvent(event=AGENT_CULLED, N=4)"},
        {"name": "shared", "goal": "CountEvent(event=AGENT_CULLED, N=100)", "reward_to": "team"},
    ]
    env = make_small_env(players=2, team_size=2, respawn=True, systems=[], tasks=tasks)
    env.reset()
    for _ in range(3):
        for _ in range(4):
            assert step_noop(env).reward[0] == pytest.approx([0.001, 0.001])
        set_health(env, 2, 0)
        step = step_noop(env)
        assert step.reward[0] == pytest.approx([0.011, 0.261])
    progress = dict(zip(step.attempts["task"], step.attempts["progress"], strict=True))
    assert progress == pytest.approx({"age": 0.005, "individual": 0.25, "shared": 0.03})


def test_reset_keeps_tasks_and_clears_progress():
    def collect_rewards(**reset_arguments):
        env.reset(**reset_arguments)
        return [round(float(step_noop(env).reward[0, 0]), 4) for _ in range(3)]

    env = make_small_env(players=2, horizon=10, systems=[])
    assert collect_rewards() == [0.1] * 3  # nmmo's default task
    assert collect_rewards(tasks=["TickGE(num_tick=2)"]) == collect_rewards() == [0.5, 0.5, 0]
    assert collect_rewards(tasks=[]) == collect_rewards() == [0] * 3
    custom_tasks = make_same_task(base_predicates.TickGE, [1], {"num_tick": 4})
    assert collect_rewards(make_task_fn=lambda: custom_tasks) == collect_rewards() == [0.25] * 3
    assert custom_tasks[0].progress == 0.75
    with pytest.raises(ValueError, match="Tick is not a predicate"):
        env.reset(tasks=["Tick"])
    assert collect_rewards() == [0.25] * 3
    assert collect_rewards(make_task_fn=list) == [0] * 3
    with pytest.raises(ConfigError, match="must build new tasks on each call"):
        make_small_env(worlds=2, make_task_fn=lambda: custom_tasks).reset()


def test_custom_predicates_and_embeddings_reach_rewards_and_observations():
    predicates = {"Half": lambda gs, subject, of: of / 2, "Third": lambda gs, subject, of: of / 3}
    tasks = [
        {"goal": "Half(of=1)", "agents": [1], "embedding": [1, 2]},
        {"goal": "Third(of=1)", "agents": [1, 2], "embedding": [3, 0]},
    ]
    env = make_small_env(players=3, tasks=tasks, predicates=predicates, task_size=2)
    assert env.reset().obs["task"][0].tolist() == [[2, 1], [3, 0], [0, 0]]
    step = step_noop(env)
    assert step.reward[0] == pytest.approx([5 / 6, 1 / 3, 0])
    assert step.obs["status"][0, :, 3].tolist() == [41, 33, 0]


def test_similar_tasks_have_similar_encodings():
    def encode_task(goal, **fields):
        return TaskSettings(goal=goal, **fields).compute_encoding(64).astype(float)

    encoding = encode_task(EAT)
    assert (encoding == encode_task("CountEvent(N=4,\n event='EAT_FOOD')", name="x")).all()
    similar_encoding = encode_task("CountEvent(event=EAT_FOOD, N=5)")
    unrelated_encoding = encode_task("OwnItem(item=Hat, level=1, quantity=1)")
    similar_distance = np.linalg.norm(similar_encoding - encoding)
    assert 0 < similar_distance < np.linalg.norm(unrelated_encoding - encoding) / 2
    assert (encode_task(f"{EAT} - {DRINK}") != encode_task(f"{DRINK} - {EAT}")).any()
    assert (encode_task(EAT, reward_multiplier=-1) != encoding).any()
    # Trained policies depend on these values.
    assert (encoding[:4] * 100).round().tolist() == [-140, -107, 140, 107]


@pytest.mark.parametrize("held_out", [False, True])
def test_curriculum_samples_by_weight_and_respects_held_out(held_out):
    tasks = [
        {"name": "common", "goal": "Success", "weight": 3},
        {"name": "rare", "goal": "~Success"},
        {"name": "unseen", "goal": "TickGE(num_tick=4)", "held_out": True},
    ]
    env = make_small_env(
        players=100, horizon=2, systems=[], tasks=tasks, curriculum="weights", held_out=held_out
    )
    env.reset()
    tables = [step_noop(env).attempts for _ in range(12)][1::2]  # at the end of each episode
    names = np.concatenate([table["task"] for table in tables])
    completed = np.concatenate([table["completed"] for table in tables])
    frequencies = [np.mean(names == task["name"]) for task in tasks]
    assert frequencies == pytest.approx([0.6, 0.2, 0.2] if held_out else [0.75, 0.25, 0], abs=0.05)
    assert ("unseen" in names) == held_out
    assert (completed == (names == "common")).all()


def test_progress_curriculum_favours_improving_task():
    names = ("solved", "unsolvable", "improving")
    tasks = [{"name": name, "goal": "Success"} for name in names]
    curriculum = Curriculum(NmmoOptions(tasks=tasks, curriculum="progress"))
    rng = np.random.default_rng(0)
    assert curriculum.compute_probabilities() == pytest.approx([1 / 3] * 3)
    for attempt_index in range(200):
        for name, progress in zip(names, (1, 0, rng.random() < attempt_index / 200), strict=True):
            curriculum.record_attempt(name, progress)
    sampled_names = [
        assignment.task.name
        for _ in range(5)
        for assignment in curriculum.assign_tasks(range(128), rng)
    ]
    frequencies = [sampled_names.count(name) / len(sampled_names) for name in names]
    assert frequencies == pytest.approx([0.07, 0.07, 0.87], abs=0.04)


@pytest.mark.parametrize(
    ("task", "message"),
    [
        ("goal: 'Stayalive'", "Stayalive is not a predicate. Did you mean StayAlive?"),
        ("goal: 'OwnItem(item=Sword, level=1, quantity=1)'", "item=Sword is unknown"),
        (
            "goal: 'OwnItem(item=Hat, level=11, quantity=1)'",
            "level=11 must be an integer from 1 to 10",
        ),
        ("goal: 'OwnItem(item=Hat)'", "OwnItem is missing the arguments level, quantity"),
        ("goal: 'HoardGold(amount=0)'", "amount=0 must be an integer from 1"),
        ("goal: 'HoardGold(amount=2.5)'", "amount=2.5 must be an integer"),
        ("goal: 'HoardGold(amont=2)'", "no argument amont. Did you mean amount?"),
        ("goal: 'HoardGold(2)'", "must name each argument"),
        ("goal: 'AllDead(subject=lft_team)'", "Did you mean left_team?"),
        ("goal: 'CanSeeAgent(target=129)'", "target=129 must be from 1 to 128"),
        ("goal: 'CanSeeAgent(target=me)', reward_to: team", "must be one player"),
        ("goal: 'OccupyTile(row=160, col=0)'", "row=160 must be from 0 to 159"),
        ("goal: 'EquipItem(item=Hat, level=1, num_agent=2)'", "num_agent=2 must be from 1 to 1"),
        ("goal: Success, teams: [32]", "teams=32 must be from 0 to 31"),
        ("goal: Success, agents: [0]", "agents=0 must be from 1 to 128"),
        ("goal: Success, kind: HoldDurationTask", "if and only if kind is HoldDurationTask"),
        ("goal: Success, embedding: [1]", "has 1 numbers, but env.task_size is 64"),
        ("goal: Success, wieght: 2", "env.tasks.0.wieght is not a setting. Did you mean weight?"),
        ("name: x", "env.tasks.0.goal is missing"),
        ("goal: 'Success and Success'", "the operators are & | ~ + - *"),
        ("goal: '__import__(\"os\").getcwd()'", "the operators are"),
        ("goal: CountEvent(event=EAT_FOOD, N=4)", "YAML needs quotes"),
    ],
)
def test_invalid_task_is_rejected_with_reason(task, message):
    with pytest.raises(ConfigError, match=re.escape(message)):
        load_settings("nmmo-train", ["env.team_size=4", f"env.tasks=[{{{task}}}]"])
