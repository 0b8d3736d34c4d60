"""The interface of scripted players, and the scripts that every environment has."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from warband.envs.base import Arrays
from warband.envs.specs import GroupSpec


class ScriptInput(NamedTuple):
    """A script's `turn` argument: one row for each of its living agents, over all worlds."""

    spec: GroupSpec
    obs: Arrays  # with the keys of `spec.obs_parts`
    action_mask: np.ndarray
    noise: np.ndarray  # [rows, spec.action_size] in (0, 1), from the player's own random stream
    briefing: Any = None  # the group's entry in `BatchEnv.script_metadata`


class Script(NamedTuple):
    """A scripted player."""

    # Takes a `ScriptInput` and the player's options, and returns `[rows, action_size]` actions.
    compute_actions: Callable[..., np.ndarray]
    description: str


def sample_random_actions(turn: ScriptInput) -> np.ndarray:
    """Return uniformly distributed legal actions, as a function of `turn.noise`."""
    if turn.spec.bounds:
        low, high = np.array(turn.spec.bounds, np.float32).T
        return np.asarray(low + turn.noise * (high - low))
    head_masks = np.split(turn.action_mask, np.cumsum(turn.spec.heads)[:-1], axis=1)
    actions = []
    for head, mask in enumerate(head_masks):
        cumulative_counts = mask.cumsum(axis=1)
        thresholds = turn.noise[:, head, None] * cumulative_counts[:, -1:]
        actions.append((cumulative_counts > thresholds).argmax(axis=1))
    return np.stack(actions, axis=1)


COMMON_SCRIPTS = {"Random": Script(sample_random_actions, "Takes a random legal action")}
