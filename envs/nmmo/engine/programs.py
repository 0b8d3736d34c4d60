"""Compiles declared tasks to arrays. Each goal becomes a list of instructions in postfix order."""

from collections.abc import Iterator, Sequence
from enum import IntEnum
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from warband.envs.nmmo import game, goals
from warband.envs.nmmo.options import NmmoOptions
from warband.envs.nmmo.tasks import TaskSettings

if TYPE_CHECKING:
    Op: Any
else:
    Op = IntEnum("Op", [*goals.PREDICATES, "Number", "NOT", *goals.OPERATORS.values()])
NUMBER_OP = Op.Number.value  # predicates have lower opcodes, and operators higher ones

PLAIN_TASK, ONGOING_TASK, HOLD_DURATION_TASK = range(3)
TASK_TYPES = {
    "Task": PLAIN_TASK,
    "OngoingTask": ONGOING_TASK,
    "HoldDurationTask": HOLD_DURATION_TASK,
}

# A selector denotes a set of players. Its `value` is a player id for `BY_ID`, and an offset from
# the assignee's team index for `TEAM`.
ASSIGNEE, BY_ID, TEAM, OTHER_TEAMS = range(4)
SELECTOR = np.dtype([("type", "i8"), ("value", "i8"), ("leaders_only", "?")], align=True)
# `enum_value` is the argument named in `ENUM_ARGUMENTS`, and `amount` that in `AMOUNT_ARGUMENTS`.
INSTRUCTION = np.dtype(
    [("op", "i8"), ("subject", SELECTOR), ("target", SELECTOR)]
    + [(name, "i8") for name in ("enum_value", "level", "agent_count", "row", "col")]
    + [(name, "f8") for name in ("amount", "progress_bonus", "seize_bonus")],
    align=True,
)
# A task's instructions are `instructions[start:end]`.
TASK = np.dtype(
    [(name, "i8") for name in ("start", "end", "type", "hold_duration", "assignee_count")]
    + [("reward_multiplier", "f8")]
)

AMOUNT_ARGUMENTS = (
    "num_tick",
    "num_ticks",
    "dist",
    "experience",
    "N",
    "amount",
    "space",
    "quantity",
)
ENUM_ARGUMENTS: dict[str, dict[str, int]] = {
    "tile_type": dict(game.Material.__members__),
    "item": dict(game.Item.__members__),
    "event": dict(game.Event.__members__),
    "skill": {name: index for index, name in enumerate(game.SKILLS)},
    "combat_style": {name: index for index, name in enumerate(game.STYLES)},
    "status": {"dead": 0, "alive": 1},
    "agent_type": {"npc": 0, "player": 1},
}


class CompiledTasks(NamedTuple):
    tasks: np.ndarray  # TASK
    instructions: np.ndarray  # INSTRUCTION


def compile_tasks(tasks: Sequence[TaskSettings], options: NmmoOptions) -> CompiledTasks:
    """Compile `tasks`. A task's id is its index in `tasks`."""
    task_rows: list[tuple[Any, ...]] = []
    instructions: list[tuple[Any, ...]] = []
    for task in tasks:
        start = len(instructions)
        instructions += _compile_goal(goals.parse_goal(task.goal), options)
        assignee_count = options.team_size if task.reward_to == "team" else 1
        task_rows.append(
            (
                start,
                len(instructions),
                TASK_TYPES[task.kind],
                task.hold_duration or 0,
                assignee_count,
                task.reward_multiplier,
            )
        )
    return CompiledTasks(np.array(task_rows, TASK), np.array(instructions, INSTRUCTION))


def _compile_goal(goal: goals.Goal, options: NmmoOptions) -> Iterator[tuple[Any, ...]]:
    if isinstance(goal, goals.Operation):
        for operand in goal.operands:
            yield from _compile_goal(operand, options)
        yield _compile_call(goals.Call(goal.operator, None, {}), options)
    elif isinstance(goal, goals.Call):
        yield _compile_call(goal, options)
    else:
        yield _compile_call(goals.Call("Number", None, {"amount": goal}), options)


def _compile_call(call: goals.Call, options: NmmoOptions) -> tuple[Any, ...]:
    """Return the fields of an `INSTRUCTION`. Omitted arguments take nmmo's defaults."""
    arguments: dict[str, Any] = call.arguments
    row, col = arguments.get("row", 0), arguments.get("col", 0)
    if call.predicate in ("SeizeCenter", "SeizeQuadCenter"):
        row, col = options.map_spec.get_landmark_position(arguments.get("quadrant", "center"))
    enum_values = (
        values[arguments[name]] for name, values in ENUM_ARGUMENTS.items() if name in arguments
    )
    amounts = (arguments[name] for name in AMOUNT_ARGUMENTS if name in arguments)
    return (
        Op[call.predicate],
        _compile_selector(call.subject),
        _compile_selector(arguments.get("target", arguments.get("target_protect"))),
        next(enum_values, 0),
        arguments.get("level", 0),
        arguments.get("num_agent", 1),
        row,
        col,
        next(amounts, options.episode_ticks),
        arguments.get("progress_bonus", 0.4 if call.predicate == "SeizeTile" else 0.3),
        arguments.get("seize_bonus", 0.3),
    )


def _compile_selector(selector: goals.Value | None) -> tuple[int, int, bool]:
    """Return the fields of a `SELECTOR`."""
    if selector is None or selector == "me":
        return ASSIGNEE, 0, False
    if not isinstance(selector, str):
        return BY_ID, int(selector), False
    team_offset = goals.get_team_offset(selector)
    if team_offset is None:
        return OTHER_TEAMS, 0, "leader" in selector
    return TEAM, team_offset, "leader" in selector
