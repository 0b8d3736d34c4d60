"""Parses and validates goals: expressions over nmmo's predicates and operators.

A goal's text is parsed into data, and is never executed.
"""

import ast
from collections.abc import Collection, Iterator
from functools import lru_cache
from typing import NamedTuple

from warband.common.options import suggest_name
from warband.envs.nmmo import game

MAX_CHARACTERS = 2000
MAX_COUNT = 2**15 - 1  # nmmo's tables are int16
LEADER_SELECTORS = ("my_team_leader", "left_team_leader", "right_team_leader")
PLAYER_SELECTORS = ("me", *LEADER_SELECTORS)
GROUP_SELECTORS = (
    *PLAYER_SELECTORS,
    "my_team",
    "left_team",
    "right_team",
    "all_foes",
    "all_foe_leaders",
)
TEAM_OFFSETS = {"my": 0, "left": 1, "right": -1}  # as in nmmo, left is the next team index
OPERATORS = {ast.BitAnd: "AND", ast.BitOr: "OR", ast.Add: "ADD", ast.Sub: "SUB", ast.Mult: "MUL"}

Value = int | float | str


class Parameter(NamedTuple):
    """A predicate's parameter, which accepts one of `names`, or a number from `low` to `high`."""

    names: tuple[str, ...] = ()
    low: float = 1
    high: float = 0
    required: bool = True


COUNT_PARAMETER = Parameter(high=MAX_COUNT)
LEVEL_PARAMETER = Parameter(high=game.MAX_LEVEL)
AGENT_COUNT_PARAMETER = Parameter(high=MAX_COUNT)
COORDINATE_PARAMETER = Parameter(low=0, high=MAX_COUNT)
BONUS_PARAMETER = Parameter(low=0.0, high=1.0, required=False)
ITEM_PARAMETER = Parameter(tuple(game.Item.__members__))
SKILL_PARAMETER = Parameter(game.SKILLS)
STYLE_PARAMETER = Parameter(game.STYLES)
PLAYER_PARAMETER = Parameter(PLAYER_SELECTORS, high=MAX_COUNT)
GROUP_PARAMETER = Parameter(GROUP_SELECTORS, high=MAX_COUNT)
ITEM_PARAMETERS = {"item": ITEM_PARAMETER, "level": LEVEL_PARAMETER, "quantity": COUNT_PARAMETER}

PREDICATES: dict[str, dict[str, Parameter]] = {
    "Success": {},
    "TickGE": {"num_tick": COUNT_PARAMETER._replace(required=False)},
    "CanSeeTile": {"tile_type": Parameter(tuple(game.Material.__members__))},
    "StayAlive": {},
    "AllDead": {},
    "CheckAgentStatus": {"target": GROUP_PARAMETER, "status": Parameter(("alive", "dead"))},
    "OccupyTile": {"row": COORDINATE_PARAMETER, "col": COORDINATE_PARAMETER},
    "CanSeeAgent": {"target": PLAYER_PARAMETER},
    "CanSeeGroup": {"target": GROUP_PARAMETER},
    "DistanceTraveled": {"dist": COUNT_PARAMETER},
    "AttainSkill": {
        "skill": SKILL_PARAMETER,
        "level": LEVEL_PARAMETER,
        "num_agent": AGENT_COUNT_PARAMETER,
    },
    "GainExperience": {
        "skill": SKILL_PARAMETER,
        "experience": COUNT_PARAMETER,
        "num_agent": AGENT_COUNT_PARAMETER,
    },
    "CountEvent": {"event": Parameter(tuple(game.Event.__members__)), "N": COUNT_PARAMETER},
    "ScoreHit": {"combat_style": STYLE_PARAMETER, "N": COUNT_PARAMETER},
    "DefeatEntity": {
        "agent_type": Parameter(("player", "npc")),
        "level": Parameter(low=0, high=15),  # NPCs on the large map exceed `game.MAX_LEVEL`
        "num_agent": COUNT_PARAMETER,
    },
    **{
        name: {"amount": COUNT_PARAMETER}
        for name in ("HoardGold", "EarnGold", "SpendGold", "MakeProfit")
    },
    "InventorySpaceGE": {"space": Parameter(low=0, high=game.INVENTORY_CAPACITY)},
    "EquipItem": {
        "item": ITEM_PARAMETER,
        "level": LEVEL_PARAMETER,
        "num_agent": AGENT_COUNT_PARAMETER,
    },
    "FullyArmed": {
        "combat_style": STYLE_PARAMETER,
        "level": LEVEL_PARAMETER,
        "num_agent": AGENT_COUNT_PARAMETER,
    },
    **dict.fromkeys(
        ("OwnItem", "ConsumeItem", "HarvestItem", "ListItem", "BuyItem"), ITEM_PARAMETERS
    ),
    "FireAmmo": ITEM_PARAMETERS | {"item": Parameter(("Whetstone", "Arrow", "Runes"))},
    "ProgressTowardCenter": {},
    "AllMembersWithinRange": {"dist": COUNT_PARAMETER},
    "SeizeTile": {
        "row": COORDINATE_PARAMETER,
        "col": COORDINATE_PARAMETER,
        "num_ticks": COUNT_PARAMETER,
        "progress_bonus": BONUS_PARAMETER,
        "seize_bonus": BONUS_PARAMETER,
    },
    "SeizeCenter": {"num_ticks": COUNT_PARAMETER, "progress_bonus": BONUS_PARAMETER},
    "SeizeQuadCenter": {
        "num_ticks": COUNT_PARAMETER,
        "quadrant": Parameter(tuple(game.QUADRANTS)),
        "progress_bonus": BONUS_PARAMETER,
    },
    "ProtectLeader": {"target_protect": PLAYER_PARAMETER, "target_destroy": GROUP_PARAMETER},
}


class Call(NamedTuple):
    predicate: str
    subject: Value | None  # None means the assignee
    arguments: dict[str, Value]


class Operation(NamedTuple):
    operator: str  # nmmo's name for it
    operands: tuple["Goal", ...]


Goal = Call | Operation | float


@lru_cache(maxsize=100_000)
def parse_goal(text: str) -> Goal:
    """Return the expression tree of `text`. `check_call` validates its predicates.

    Raises:
        ValueError: The syntax is invalid. The message is meant to follow the setting's key.
    """
    if len(text) > MAX_CHARACTERS:
        raise ValueError(f"is longer than {MAX_CHARACTERS:,} characters")
    try:
        goal = _parse_node(ast.parse(" ".join(text.split()), mode="eval").body)
    except SyntaxError as error:
        raise ValueError(
            f"is not an expression such as CountEvent(event=EAT_FOOD, N=5): {error.msg}."
            " Inside { } or [ ], YAML needs quotes around it"
        ) from None
    except RecursionError:
        raise ValueError("is nested too deeply") from None
    if not any(iterate_calls(goal)):
        raise ValueError("contains no predicate")
    return goal


def iterate_calls(goal: Goal) -> Iterator[Call]:
    """Yield the predicate calls in `goal`, from left to right."""
    if isinstance(goal, Call):
        yield goal
    elif isinstance(goal, Operation):
        for operand in goal.operands:
            yield from iterate_calls(operand)


def format_goal(goal: Goal) -> str:
    """Return the canonical text of `goal`. Task encodings depend on it."""
    if isinstance(goal, Call):
        arguments = goal.arguments | ({"subject": goal.subject} if goal.subject else {})
        argument_texts = [f"{name}={value}" for name, value in sorted(arguments.items())]
        return f"{goal.predicate}({', '.join(argument_texts)})"
    if isinstance(goal, Operation):
        return f"{goal.operator}({', '.join(map(format_goal, goal.operands))})"
    return str(goal)


def get_team_offset(selector: str) -> int | None:
    """Return the offset of the team that `selector` names, or None if it names all other teams."""
    return TEAM_OFFSETS.get(selector.partition("_")[0])


def check_call(call: Call, custom_predicates: Collection[str]) -> None:
    """Raise `ValueError` if `call` is invalid. Arguments to `custom_predicates` are not checked."""
    if call.subject is not None:
        _check_value("subject", call.subject, GROUP_PARAMETER)
    if call.predicate in custom_predicates:
        return
    if call.predicate not in PREDICATES:
        valid_names = [*PREDICATES, *custom_predicates]
        raise ValueError(
            f"{call.predicate} is not a predicate. {suggest_name(call.predicate, valid_names)}"
        )
    parameters = PREDICATES[call.predicate]
    for name, value in call.arguments.items():
        if name not in parameters:
            hint = suggest_name(name, [*parameters, "subject"])
            raise ValueError(f"{call.predicate} has no argument {name}. {hint}")
        _check_value(name, value, parameters[name])
    required_names = [name for name, parameter in parameters.items() if parameter.required]
    if missing_names := [name for name in required_names if name not in call.arguments]:
        raise ValueError(f"{call.predicate} is missing the arguments {', '.join(missing_names)}.")


def _check_value(name: str, value: Value, parameter: Parameter) -> None:
    low, high = parameter.low, parameter.high
    if parameter.names and (isinstance(value, str) or low > high):
        if value not in parameter.names:
            raise ValueError(
                f"{name}={value} is unknown. {suggest_name(str(value), parameter.names)}"
            )
    elif type(value) not in (int, type(high)) or not low <= float(value) <= high:
        expected_type = "a number" if isinstance(high, float) else "an integer"
        raise ValueError(f"{name}={value} must be {expected_type} from {low:,} to {high:,}.")


def _parse_node(node: ast.expr) -> Goal:
    match node:
        case ast.BinOp(left, operator, right) if type(operator) in OPERATORS:
            return _parse_operation(OPERATORS[type(operator)], left, right)
        case ast.UnaryOp(ast.Invert(), operand):
            return _parse_operation("NOT", operand)
        case ast.Name(name):
            return Call(name, None, {})
        case ast.Call(ast.Name(name), [], keywords) if all(keyword.arg for keyword in keywords):
            arguments = {str(keyword.arg): _parse_value(keyword.value) for keyword in keywords}
            if len(arguments) < len(keywords):
                raise ValueError(f"passes a duplicate argument to {name}")
            return Call(name, arguments.pop("subject", None), arguments)
        case ast.Call(ast.Name(name)):
            raise ValueError(f"must name each argument of {name}, as in TickGE(num_tick=100)")
    if isinstance(number := _parse_value(node), str):
        raise ValueError(f"has {number!r} where a predicate or a number is expected")
    return float(number)


def _parse_operation(operator: str, *nodes: ast.expr) -> Operation:
    operands = tuple(map(_parse_node, nodes))
    if all(isinstance(operand, float) for operand in operands):
        raise ValueError("has an operator with no predicate on either side")
    return Operation(operator, operands)


def _parse_value(node: ast.expr) -> Value:
    match node:
        case ast.Name(name) | ast.Constant(str(name)):
            return name
        case ast.Constant(int(number) | float(number)) if abs(number) < 1e18:
            return number
        case ast.UnaryOp(ast.USub(), ast.Constant(int(number) | float(number))):
            return -number
    raise ValueError(f"cannot contain {ast.unparse(node)!r}; the operators are & | ~ + - *")
