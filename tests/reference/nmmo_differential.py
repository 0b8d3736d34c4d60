"""Steps both backends with the same actions, and reports the first tick and field that differ."""

from collections import Counter
from dataclasses import fields
from functools import partial

import numpy as np
from nmmo_reference import choose_actions

from warband.envs import make
from warband.envs.nmmo import game, goals, layout
from warband.envs.nmmo.baselines import SCRIPTS
from warband.envs.nmmo.features import create_noop_action

SCRIPT_NAMES = (
    "Carver",
    "Melee",
    "Fisher",
    "Range",
    "Prospector",
    "Mage",
    "Herbalist",
    "Alchemist",
)
FLOAT_TOLERANCE = 1e-6  # the backends may sum rewards in different orders


def choose_scripted_actions(env, step, rng, noise_fraction=0.0, noise_source=choose_actions):
    """Cycle agents through `SCRIPT_NAMES`. Take `noise_fraction` of heads from `noise_source`."""
    actions = np.zeros((*step.alive.shape, len(layout.HEAD)), int)
    for script_index, name in enumerate(SCRIPT_NAMES):
        agent_mask = np.zeros_like(step.alive)
        agent_mask[:, script_index :: len(SCRIPT_NAMES)] = True
        actions += choose_actions(env, step, rng, SCRIPTS[name].compute_actions, agent_mask)
    is_noise = rng.random(actions.shape) < noise_fraction
    return np.where(is_noise, noise_source(env, step, rng), actions)


def sample_unmasked_actions(env, step, rng):
    """Ignore the masks. Half the choices are below 3, so that pointers often select a valid row."""
    choices = rng.integers(env.spec.heads, size=(*step.alive.shape, len(layout.HEAD)))
    return np.where(rng.random(choices.shape) < 0.5, choices % 3, choices)


# An action source maps `(env, step, rng)` to actions.
ACTION_SOURCES = {
    "random": choose_actions,
    "scripted": choose_scripted_actions,
    "mixed": partial(choose_scripted_actions, noise_fraction=0.15),
    "invalid": partial(
        choose_scripted_actions, noise_fraction=0.25, noise_source=sample_unmasked_actions
    ),
}


def create_policy_action_source(policy):
    return lambda env, step, rng: policy(step)


def find_first_difference(name, engine, upstream):
    """Describe the first difference between two arrays or nested dicts, or return None."""
    if isinstance(engine, dict) and isinstance(upstream, dict) and engine.keys() == upstream.keys():
        differences = (
            find_first_difference(f"{name}.{key}", engine[key], upstream[key]) for key in engine
        )
        return next(filter(None, differences), None)
    if engine is None and upstream is None:
        return None
    if not (isinstance(engine, np.ndarray) and np.shape(engine) == np.shape(upstream)):
        return f"{name}: engine {engine}, upstream {upstream}"
    if engine.tobytes() == upstream.tobytes():
        return None
    if engine.dtype.names:
        columns = [{key: table[key] for key in table.dtype.names} for table in (engine, upstream)]
        return find_first_difference(name, *columns)
    if engine.dtype.kind == "f" and engine.itemsize > 2:
        differs = ~np.isclose(engine, upstream, rtol=0, atol=FLOAT_TOLERANCE)
    else:
        differs = engine != upstream
    if not differs.any():
        return None
    index = tuple(np.argwhere(differs)[0].tolist())
    return f"{name} at {index}: engine {engine[index]}, upstream {upstream[index]}"


def _collect_comparable_state(env, step):
    """Return the last tick's results, the backend's tables and `step`, as nested dicts."""
    tables = env.backend.get_tables()._asdict()
    # nmmo's tables grow on demand, so trailing free rows are dropped.
    for name in ("entities", "items"):
        row_count = np.nonzero(tables[name]["id"])[1].max(initial=0) + 1
        tables[name] = tables[name][:, :row_count]
    group_step = step.groups["players"]
    step_fields = {field.name: getattr(group_step, field.name) for field in fields(group_step)}
    if attempts := step_fields["attempts"]:
        order = np.lexsort([attempts[key] for key in ("task", "agent", "world")])
        step_fields["attempts"] = {key: values[order] for key, values in attempts.items()}
    tick_results = {}
    if tick := env.last_tick:
        events = [rows[:count] for rows, count in zip(tick.events, tick.event_counts, strict=True)]
        tick_results = {"events": np.concatenate(events), "players": tick.players}
    return tick_results | tables | {"step": step_fields}


def compare_backends(action_source, tick_count, seed=0, **options):
    """Run both backends for `tick_count` ticks, and return a `Counter` of what was covered.

    Raises:
        AssertionError: At the first difference.
    """
    engine_env = make("nmmo", backend="engine", seed=seed, **options)
    upstream_env = make("nmmo", backend="upstream", seed=seed, **options)
    engine_step, upstream_step = engine_env.reset(), upstream_env.reset()
    rng = np.random.default_rng(seed)
    coverage = Counter()
    for step_index in range(tick_count + 1):
        engine_state = _collect_comparable_state(engine_env, engine_step)
        upstream_state = _collect_comparable_state(upstream_env, upstream_step)
        if difference := find_first_difference("", engine_state, upstream_state):
            raise AssertionError(
                f"step {step_index} (tick {upstream_state['tick'].tolist()}) of seed {seed}"
                f" differs in {difference.lstrip('.')}"
            )
        _count_outcomes(coverage, upstream_state, upstream_step)
        if step_index < tick_count:
            actions = action_source(upstream_env, upstream_step, rng)
            _count_actions(coverage, actions[upstream_step.alive], upstream_env.spec.heads)
            engine_step, upstream_step = engine_env.step(actions), upstream_env.step(actions)
    return coverage


def _count_actions(coverage, actions, head_sizes):
    use_counts = (actions != create_noop_action(head_sizes)).sum(axis=0).tolist()
    for name, use_count in zip(layout.Heads._fields, use_counts, strict=True):
        coverage[f"head {name}"] += use_count
    coverage["agent steps"] += len(actions)


def _count_outcomes(coverage, state, step):
    coverage["episodes"] += len(step.episodes.get("world", ()))
    coverage["full-length episodes"] += int(np.sum(step.episodes.get("length", 0) == 1024))
    if "events" in state:
        coverage.update(game.Event(code).name for code in state["events"]["event"].tolist())
    type_ids = set(state["items"]["type_id"].ravel().tolist()) - {0}
    coverage.update(game.Item(type_id).name for type_id in type_ids)
    if attempts := step.attempts:
        labels = attempts["task"][attempts["progress"] > 0]
        coverage.update(f"progress in {label}" for label in labels)


def format_call(predicate, arguments):
    """Return the goal that calls `predicate` with the keyword `arguments`."""
    return f"{predicate}({', '.join(f'{name}={value}' for name, value in arguments.items())})"


def create_predicate_tasks(reward_to):
    """Return a task for each predicate, with easily satisfied arguments, and some combinations."""
    item_arguments = {"level": 1, "quantity": 5}
    arguments = {
        "TickGE": {"num_tick": 70},
        "CanSeeTile": {"tile_type": "Ocean"},
        "AllDead": {"subject": "left_team"},
        "CheckAgentStatus": {"target": "all_foes", "status": "dead"},
        "OccupyTile": {"row": 32, "col": 32},
        "CanSeeAgent": {"target": "right_team_leader"},
        "CanSeeGroup": {"target": "all_foe_leaders"},
        "DistanceTraveled": {"dist": 40},
        "AttainSkill": {"skill": "Carving", "level": 3, "num_agent": 1},
        "GainExperience": {"skill": "Melee", "experience": 150, "num_agent": 1},
        "CountEvent": {"event": "EAT_FOOD", "N": 30, "subject": "right_team"},
        "ScoreHit": {"combat_style": "Range", "N": 20},
        "DefeatEntity": {"agent_type": "npc", "level": 1, "num_agent": 3},
        **{name: {"amount": 9} for name in ("HoardGold", "EarnGold", "SpendGold", "MakeProfit")},
        "InventorySpaceGE": {"space": 10},
        "EquipItem": {"item": "Hat", "level": 1, "num_agent": 1},
        "FullyArmed": {"combat_style": "Melee", "level": 1, "num_agent": 1},
        **{
            name: {"item": "Arrow", **item_arguments}
            for name in ("OwnItem", "HarvestItem", "ListItem")
        },
        **{name: {"item": "Potion", **item_arguments} for name in ("ConsumeItem", "BuyItem")},
        "FireAmmo": {"item": "Arrow", **item_arguments},
        "ProgressTowardCenter": {"subject": "my_team_leader"},
        "AllMembersWithinRange": {"dist": 3, "subject": "all_foe_leaders"},
        "SeizeTile": {"row": 31, "col": 32, "num_ticks": 30, "seize_bonus": 0.1},
        "SeizeCenter": {"num_ticks": 30},
        "SeizeQuadCenter": {"num_ticks": 30, "quadrant": "second", "progress_bonus": 0.5},
        "ProtectLeader": {"target_protect": "left_team_leader", "target_destroy": 1},
    }
    calls = {name: format_call(name, arguments.get(name, {})) for name in goals.PREDICATES}
    compound_goal = "(0.4 * {HoardGold} + ~{CanSeeTile} * 0.5 - 0.1) & ({TickGE} | {ScoreHit})"
    tasks = [{"name": name, "goal": goal, "kind": "OngoingTask"} for name, goal in calls.items()]
    tasks += [
        {"name": "compound", "goal": compound_goal.format(**calls), "reward_multiplier": -2},
        {
            "name": "hold",
            "goal": calls["CanSeeGroup"],
            "kind": "HoldDurationTask",
            "hold_duration": 9,
        },
    ]
    individual_tasks = [
        {"name": "individual", "goal": calls["HarvestItem"]},
        {"name": "leader", "goal": "StayAlive", "reward_to": "leader"},
    ]
    return [task | {"reward_to": reward_to} for task in tasks] + individual_tasks
