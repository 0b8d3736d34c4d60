"""Builds nmmo's `Predicate` and `Task` objects from task declarations."""

from functools import cache
from typing import Any

from nmmo.lib import material
from nmmo.systems import item, skill
from nmmo.task import base_predicates, predicate_api, task_api
from nmmo.task.group import Group

from warband.common.import_by_name import import_callable
from warband.envs.nmmo import goals
from warband.envs.nmmo.curriculum import TaskAssignment
from warband.envs.nmmo.options import NmmoOptions

# For each argument that nmmo takes as a class, the module that defines those classes.
ARGUMENT_MODULES = {"item": item, "skill": skill, "combat_style": skill, "tile_type": material}
get_predicate_class = cache(predicate_api.make_predicate)


def build_task(assignment: TaskAssignment, options: NmmoOptions) -> Any:
    """Return the nmmo `Task` for `assignment`."""
    task, assignee = assignment
    extra_arguments = {"hold_duration": task.hold_duration} if task.hold_duration else {}
    return getattr(task_api, task.kind)(
        _build_predicate(goals.parse_goal(task.goal), assignee, options),
        assignee,
        reward_multiplier=task.reward_multiplier,
        **extra_arguments,
    )


def _build_predicate(goal: goals.Goal, assignee: tuple[int, ...], options: NmmoOptions) -> Any:
    if isinstance(goal, goals.Operation):
        operands = [_build_predicate(operand, assignee, options) for operand in goal.operands]
        return getattr(predicate_api, goal.operator)(*operands)
    if not isinstance(goal, goals.Call):
        return goal
    subject = Group(options.teams.resolve_selector(goal.subject, assignee))
    if goal.predicate in options.predicates:
        function = import_callable(options.predicates[goal.predicate])
        predicate = get_predicate_class(function)(subject, **goal.arguments)
        # nmmo caches results by name, and two custom functions may have the same `__name__`.
        predicate.name = goal.predicate + predicate.name
        return predicate

    arguments: dict[str, Any] = dict(goal.arguments)
    for name, value in goal.arguments.items():
        parameter = goals.PREDICATES[goal.predicate][name]
        if name in ARGUMENT_MODULES:
            arguments[name] = getattr(ARGUMENT_MODULES[name], str(value))
        elif parameter is goals.PLAYER_PARAMETER:
            arguments[name] = options.teams.resolve_selector(value, assignee)[0]
        elif parameter is goals.GROUP_PARAMETER:
            arguments[name] = list(options.teams.resolve_selector(value, assignee))
    return get_predicate_class(getattr(base_predicates, goal.predicate))(subject, **arguments)
