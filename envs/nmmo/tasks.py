"""Task declarations, their assignees and their encodings. They are independent of the backend."""

import hashlib
import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from math import log
from typing import Annotated, Any, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field, field_validator, model_validator

from warband.common.options import Float, Int, Options
from warband.envs.nmmo import goals

MAX_FLOAT16 = 65504

TaskFactory = Callable[[], Sequence[Any]]  # returns new nmmo `Task` objects


class TaskSettings(Options):
    """One element of `env.tasks`. docs/tasks.md describes the fields."""

    goal: str
    name: str | None = Field(default=None, min_length=1, max_length=goals.MAX_CHARACTERS)
    kind: Literal["Task", "OngoingTask", "HoldDurationTask"] = "Task"
    hold_duration: Int | None = Field(default=None, ge=1, le=goals.MAX_COUNT)
    reward_to: Literal["agent", "team", "leader"] = "agent"
    reward_multiplier: Float = 1.0
    agents: tuple[Int, ...] | None = Field(default=None, min_length=1)
    teams: tuple[Int, ...] | None = Field(default=None, min_length=1)
    weight: Float = Field(default=1.0, gt=0, le=1e9)
    held_out: bool = False
    embedding: tuple[Annotated[Float, Field(ge=-MAX_FLOAT16, le=MAX_FLOAT16)], ...] | None = None

    @field_validator("goal")
    @classmethod
    def _check_goal_syntax(cls, text: str) -> str:
        goals.parse_goal(text)
        return text

    @model_validator(mode="after")
    def _check_field_combinations(self) -> Self:
        if (self.kind == "HoldDurationTask") != (self.hold_duration is not None):
            raise ValueError("hold_duration must be set if and only if kind is HoldDurationTask")
        if self.agents and (self.teams or self.reward_to != "agent"):
            raise ValueError("agents requires reward_to: agent, and cannot be combined with teams")
        return self

    @property
    def label(self) -> str:
        """The task's name in results."""
        return self.name or " ".join(self.goal.split())

    @property
    def calls(self) -> list[goals.Call]:
        """The predicate calls in `goal`."""
        return list(goals.iterate_calls(goals.parse_goal(self.goal)))

    def compute_encoding(self, size: int) -> np.ndarray:
        """Return `embedding` if it is set, and otherwise a float16 encoding of length `size`."""
        if self.embedding is not None:
            return np.array(self.embedding, np.float16)
        # Trained policies depend on this exact text.
        kind = f"{self.kind} hold={self.hold_duration}" if self.hold_duration else self.kind
        prefix = "avoid" if self.reward_multiplier < 0 else ""
        goal = goals.format_goal(goals.parse_goal(self.goal))
        return encode_text(f"{prefix} {self.reward_to} {kind} {goal}", size)


class Teams(NamedTuple):
    """`count` teams of `size` players.

    Team indices count from 0 and player ids from 1. A team's ids are consecutive, and its first
    player is its leader.
    """

    count: int  # type: ignore[assignment]
    size: int

    def get_members(self, team_index: int) -> tuple[int, ...]:
        """Return the player ids of team `team_index` modulo `count`."""
        leader_id = team_index % self.count * self.size + 1
        return tuple(range(leader_id, leader_id + self.size))

    def get_team_index(self, player_id: int) -> int:
        return (player_id - 1) // self.size

    def get_assignees(self, task: TaskSettings, team_index: int) -> list[tuple[int, ...]]:
        """Return the player ids that share each copy of `task` in one team."""
        members = self.get_members(team_index)
        if task.teams is not None and team_index not in task.teams:
            return []
        if task.reward_to == "agent":
            return [(member,) for member in members if not task.agents or member in task.agents]
        return [members if task.reward_to == "team" else members[:1]]

    def resolve_selector(
        self, selector: goals.Value | None, assignee: tuple[int, ...]
    ) -> tuple[int, ...]:
        """Return the player ids that `selector`, such as `left_team`, denotes for `assignee`."""
        if selector is None or selector == "me":
            return assignee
        if not isinstance(selector, str):
            return (int(selector),)
        assignee_team = self.get_team_index(assignee[0])
        team_offset = goals.get_team_offset(selector)
        if team_offset is None:
            team_indices = [index for index in range(self.count) if index != assignee_team]
        else:
            team_indices = [assignee_team + team_offset]
        member_count = 1 if "leader" in selector else self.size
        return tuple(
            member for index in team_indices for member in self.get_members(index)[:member_count]
        )


def check_task(
    task: TaskSettings, teams: Teams, map_side: int, custom_predicates: list[str]
) -> None:
    """Raise `ValueError` if `task` is invalid for `teams`, or for a map of `map_side` tiles."""
    _check_range("agents", task.agents or (), 1, teams.count * teams.size)
    _check_range("teams", task.teams or (), 0, teams.count - 1)
    assignee = teams.get_members(0)[: teams.size if task.reward_to == "team" else 1]
    for call in task.calls:
        goals.check_call(call, custom_predicates)
        parameters = {"subject": goals.GROUP_PARAMETER}
        if call.predicate not in custom_predicates:
            parameters |= goals.PREDICATES[call.predicate]
        for name, value in (call.arguments | {"subject": call.subject or "me"}).items():
            parameter = parameters.get(name)
            if parameter is goals.COORDINATE_PARAMETER:
                _check_range(name, (int(value),), 0, map_side - 1)
            is_single_player = parameter is goals.PLAYER_PARAMETER
            if is_single_player or parameter is goals.GROUP_PARAMETER:
                _check_selector(name, value, teams, assignee, is_single_player)
        subject_count = len(teams.resolve_selector(call.subject, assignee))
        if parameters.get("num_agent") is goals.AGENT_COUNT_PARAMETER:
            _check_range("num_agent", (int(call.arguments["num_agent"]),), 1, subject_count)
        if call.predicate == "ProgressTowardCenter" and subject_count > 1:
            raise ValueError(
                f"the subject of ProgressTowardCenter has {subject_count} players;"
                " nmmo supports only one."
            )


def _check_selector(
    name: str,
    selector: goals.Value,
    teams: Teams,
    assignee: tuple[int, ...],
    is_single_player: bool,
) -> None:
    if teams.count == 1 and str(selector).startswith(("left", "right", "all")):
        raise ValueError(f"{name}={selector} requires at least two teams.")
    player_ids = teams.resolve_selector(selector, assignee)
    _check_range(name, player_ids, 1, teams.count * teams.size)
    if is_single_player and len(player_ids) > 1:
        raise ValueError(
            f"{name}={selector} selects {len(player_ids)} players; it must be one player."
        )


def _check_range(name: str, values: tuple[int, ...], low: int, high: int) -> None:
    for value in values:
        if not low <= value <= high:
            raise ValueError(f"{name}={value} must be from {low} to {high}.")


@lru_cache(maxsize=100_000)
def encode_text(text: str, size: int) -> np.ndarray:
    """Return the sum of a fixed random vector for each word, so similar texts encode similarly.

    A number scales a vector that belongs to the preceding word. The complete text adds a vector
    too, which distinguishes `A & ~B` from `B & ~A`.
    """
    terms = [_hash_to_vector(text, size) / 2]
    last_word = ""
    for token in re.findall(r"[A-Za-z]\w*|\d+\.?\d*", text):
        if token[0].isdigit():
            terms.append(_hash_to_vector(f"{last_word}=", size) * log(1 + float(token)) / 3)
        else:
            terms.append(_hash_to_vector(token, size))
            last_word = token
    return np.asarray(np.sum(terms, axis=0) / len(terms) ** 0.5, np.float16)


def _hash_to_vector(word: str, size: int) -> np.ndarray:
    # Not an RNG, because trained policies need the same vector from every NumPy version.
    return np.frombuffer(hashlib.shake_128(word.encode()).digest(size), np.uint8) % 2 * 2.0 - 1
