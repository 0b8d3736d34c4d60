"""Evaluates every task in a batch of worlds after a tick, and computes the rewards."""

from typing import NamedTuple

import numpy as np

from warband.envs.jit import jit_cached, jit_noinline
from warband.envs.nmmo.engine import predicates
from warband.envs.nmmo.engine.predicates import COUNTS_EVENTS, TaskContext
from warband.envs.nmmo.engine.programs import (
    HOLD_DURATION_TASK,
    NUMBER_OP,
    ONGOING_TASK,
    CompiledTasks,
    Op,
)
from warband.envs.nmmo.engine.records import MAX_PLAYERS, Record, World, WorldBatch
from warband.envs.nmmo.engine.ticks import get_world

NO_TASK = -1
NO_EVENT = -1
ATTEMPT = np.dtype(
    [
        ("start_tick", "i4"),
        ("streak", "i4"),
        ("progress", "f8"),
        ("max_progress", "f8"),
        ("completed", "?"),
    ],
    align=True,
)


class TaskState(NamedTuple):
    """`[worlds, players, ...]` arrays. A team's attempt is stored at its leader's agent index.

    The field names, and those of `ATTEMPT`, are checkpoint keys.
    """

    assigned_task_ids: np.ndarray  # [..., task slots]; NO_TASK in an empty slot
    attempts: np.ndarray  # [..., task slots] ATTEMPT
    event_counts: np.ndarray  # [..., task slots, instructions], since the attempt started
    progress: np.ndarray  # the mean over the player's tasks


class ScratchBuffers(NamedTuple):
    """Preallocated working memory. The last two fields form a linked list for each player."""

    stack: np.ndarray  # of the postfix evaluation
    last_event: np.ndarray  # by agent index: the index of its last event, or NO_EVENT
    previous_event: np.ndarray  # by event index: the same player's previous event, or NO_EVENT


@jit_cached
def score_tasks(
    batch: WorldBatch,
    compiled_tasks: CompiledTasks,
    state: TaskState,
    scratch: ScratchBuffers,
    rewards: np.ndarray,
) -> None:
    """Update `state` from the last tick, and add to `rewards`, which is `[worlds, players]`."""
    for world_index in range(len(rewards)):
        world = get_world(batch, world_index)
        players = batch.players[world_index]
        task_ids = state.assigned_task_ids[world_index]
        link_events(world, scratch)
        state.progress[world_index] = 0
        for agent_index in range(len(task_ids)):
            for slot in range(task_ids.shape[1]):
                if task_ids[agent_index, slot] == NO_TASK:
                    continue
                task = compiled_tasks.tasks[task_ids[agent_index, slot]]
                assignee_end = agent_index + task.assignee_count
                acting_count, living_count = count_players(players[agent_index:assignee_end])
                is_first_assignee = agent_index % task.assignee_count == 0
                if not (is_first_assignee and acting_count):
                    continue
                attempt = state.attempts[world_index, agent_index, slot]
                reward = 0.0
                if task.type == ONGOING_TASK or not attempt.completed:
                    context = TaskContext(
                        world,
                        players,
                        batch.seize_targets[world_index],
                        living_count == 0,
                        int(attempt.start_tick),
                        agent_index,
                        task.assignee_count,
                    )
                    instructions = compiled_tasks.instructions[task.start : task.end]
                    event_counts = state.event_counts[world_index, agent_index, slot]
                    goal_value = evaluate_goal(context, instructions, event_counts, scratch)
                    reward = update_attempt(attempt, task, goal_value)
                for assignee in range(agent_index, assignee_end):
                    if players[assignee].id:
                        # Death loses gold and position, which must not cancel earlier rewards.
                        if players[assignee].health > 0 or reward > 0:
                            rewards[world_index, assignee] += reward * task.reward_multiplier
                        task_count = count_tasks(task_ids[assignee])
                        state.progress[world_index, assignee] += attempt.progress / task_count


@jit_noinline
def count_tasks(task_ids: np.ndarray) -> int:
    """Return the number of `task_ids` that are not `NO_TASK`."""
    count = 0
    for task_id in task_ids:
        count += task_id != NO_TASK
    return count


@jit_noinline
def count_players(players: np.ndarray) -> tuple[int, int]:
    """Return how many of `players` acted on this tick, and how many are still alive."""
    acting_count = living_count = 0
    for player in players:
        acting_count += player.id != 0
        living_count += player.health > 0
    return acting_count, living_count


@jit_noinline
def link_events(world: World, scratch: ScratchBuffers) -> None:
    """Build each player's linked list of this tick's events."""
    scratch.last_event[:] = NO_EVENT
    for event_index in range(world.state.event_count):
        agent_index = world.events[event_index].ent_id - 1
        if agent_index >= 0:
            scratch.previous_event[event_index] = scratch.last_event[agent_index]
            scratch.last_event[agent_index] = event_index


@jit_noinline
def update_attempt(attempt: Record, task: Record, goal_value: float) -> float:
    """Update `attempt` from `goal_value`, and return the reward before its multiplier."""
    previous_progress = attempt.progress
    progress = goal_value
    if task.type == HOLD_DURATION_TASK:
        attempt.streak = attempt.streak + 1 if goal_value >= 1 else 0
        progress = attempt.streak / task.hold_duration
    attempt.progress = progress
    attempt.max_progress = max(attempt.max_progress, progress)
    attempt.completed = attempt.completed or progress >= 1
    if task.type == ONGOING_TASK or (task.type == HOLD_DURATION_TASK and progress >= 1):
        return progress
    return float(progress - previous_progress)


@jit_noinline
def evaluate_goal(
    context: TaskContext,
    instructions: np.ndarray,
    event_counts: np.ndarray,
    scratch: ScratchBuffers,
) -> float:
    """Execute postfix `instructions`. Each result, except a number, is clipped to [0, 1]."""
    stack = scratch.stack
    stack_size = 0
    for index, instruction in enumerate(instructions):
        if instruction.op == NUMBER_OP:
            stack[stack_size] = instruction.amount
            stack_size += 1
            continue
        if instruction.op < NUMBER_OP:
            value = evaluate_predicate(context, instruction, event_counts[index:], scratch)
            stack_size += 1
        elif instruction.op == Op.NOT:
            value = 1 - stack[stack_size - 1]
        else:
            value = apply_operator(instruction.op, stack[stack_size - 2], stack[stack_size - 1])
            stack_size -= 1
        stack[stack_size - 1] = min(max(value, 0.0), 1.0)
    return float(stack[0])


@jit_noinline
def apply_operator(op: int, left: float, right: float) -> float:
    """Combine the progress values `left` and `right` with the operator `op`."""
    if op == Op.AND:
        return min(left, right)
    if op == Op.OR:
        return max(left, right)
    if op == Op.ADD:
        return left + right
    if op == Op.SUB:
        return left - right
    return left * right


@jit_noinline
def evaluate_predicate(
    context: TaskContext, instruction: Record, event_count: np.ndarray, scratch: ScratchBuffers
) -> float:
    """Return a predicate's unclipped progress. An event-based one accumulates `event_count[0]`."""
    subject_buffer = context.world.scratch.indices
    target_buffer = context.world.scratch.indices[MAX_PLAYERS:]
    subject_count = predicates.select_players(context, instruction.subject, subject_buffer)
    subject = subject_buffer[:subject_count]
    if not COUNTS_EVENTS[instruction.op]:
        target_count = predicates.select_players(context, instruction.target, target_buffer)
        target = target_buffer[:target_count]
        return predicates.compute_state_progress(context, instruction, subject, target)
    for agent_index in subject:
        event_index = scratch.last_event[agent_index]
        while event_index != NO_EVENT:
            event = context.world.events[event_index]
            event_count[0] += predicates.get_event_increment(instruction, event)
            event_index = scratch.previous_event[event_index]
    return predicates.compute_event_progress(instruction, event_count[0])
