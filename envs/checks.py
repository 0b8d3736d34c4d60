"""Validation of the actions that an environment receives and the steps that it returns."""

from collections.abc import Mapping

import numpy as np

from warband.common.errors import TrainingError
from warband.envs.base import Actions, BatchEnv, GroupStep, get_obs_parts
from warband.envs.specs import GroupSpec

PER_AGENT_FIELDS = ("alive", "first", "reward", "terminated", "truncated")


def get_group_actions(actions: Actions, env: BatchEnv, group: str) -> np.ndarray:
    """Return the `[worlds, agents, action_size]` actions of `group` from `env.step`'s argument.

    Raises:
        ValueError: `actions` lacks the group, or has the wrong shape or dtype.
    """
    spec = env.groups[group]
    has_group = group in actions if isinstance(actions, Mapping) else len(env.groups) == 1
    if not has_group:
        raise ValueError(f"actions must be a dict with the keys {', '.join(env.groups)}")
    group_actions = np.asarray(actions[group] if isinstance(actions, Mapping) else actions)
    expected_shape = (env.worlds, spec.agents, spec.action_size)
    dtype_kinds = "iu" if spec.heads else "iuf"
    if group_actions.shape != expected_shape or group_actions.dtype.kind not in dtype_kinds:
        raise ValueError(
            f"actions must be {'integers' if spec.heads else 'numbers'} of shape {expected_shape},"
            f" not {group_actions.dtype} of shape {group_actions.shape}"
        )
    return group_actions


def get_discrete_actions(actions: Actions, env: BatchEnv, group: str) -> np.ndarray:
    """Return a `[worlds, agents]` int64 copy of the actions of `group`, which has one head."""
    return get_group_actions(actions, env, group)[..., 0].astype(np.int64, order="C")


def check_action_range(actions: np.ndarray, action_count: int) -> np.ndarray:
    """Return `actions`, or raise ValueError if any is outside `range(action_count)`."""
    if actions.min() < 0 or actions.max() >= action_count:
        raise ValueError(f"actions must be from 0 to {action_count - 1}")
    return actions


class StepChecker:
    """Raises TrainingError for a step that would corrupt training, naming the world and agent.

    Args:
        group: The name of the group whose steps are checked.
        spec: That group's spec.
        worlds: The global indices of the worlds in the batch.
        with_state: Whether a step must have a state, if `spec` declares one.
    """

    def __init__(self, group: str, spec: GroupSpec, worlds: range, with_state: bool = True):
        self.group = group
        self.worlds = worlds
        self.with_state = with_state
        batch_shape = (len(worlds), spec.agents)
        self._obs_shapes = {name: batch_shape + part.shape for name, part in spec.obs_parts.items()}
        self._field_shapes: dict[str, tuple[int, ...]] = {
            "action_mask": (*batch_shape, sum(spec.heads)),
            **dict.fromkeys(PER_AGENT_FIELDS, batch_shape),
        }
        self._state_shape = (len(worlds), *spec.state.shape) if spec.state else None
        self._head_offsets = np.cumsum([0, *spec.heads])[:-1]

    def check(self, step: GroupStep) -> None:
        """Check the shapes, finiteness and masks of `step`. Dead agents' entries are ignored."""
        obs = get_obs_parts(step.obs)
        for name, shape in self._field_shapes.items():
            self._check_shape(name, getattr(step, name), shape)
        for name, shape in self._obs_shapes.items():
            self._check_shape(f"observation {name!r}", obs.get(name), shape)
            self.check_finite(f"observation {name!r}", obs[name], step.alive)
        if self._state_shape and (self.with_state or step.state is not None):
            self._check_shape("state", step.state, self._state_shape)
            self.check_finite("state", np.asarray(step.state), np.ones(len(self.worlds), bool))
        if len(self._head_offsets):
            self._check_action_mask(step)

    def check_finite(self, description: str, values: np.ndarray, mask: np.ndarray) -> None:
        """Check that `values` is finite where `mask` is true.

        Args:
            description: The name of `values` in the error message.
            values: `[worlds, agents, ...]`, or `[worlds, ...]` if `description` is "state".
            mask: Boolean, with the shape of the leading axes of `values`.
        """
        if values.dtype.kind != "f" or (is_finite := np.isfinite(values)).all():
            return
        mask = mask.reshape(mask.shape + (1,) * (values.ndim - mask.ndim))
        invalid_indices = np.argwhere(~is_finite & mask)
        if len(invalid_indices):
            world, *index = invalid_indices[0].tolist()
            agent = None if description == "state" else index.pop(0)
            position = f" at {index}" if index else ""
            raise self._create_error(
                world, agent, f"NaN or infinity in its {description}{position}"
            )

    def _check_action_mask(self, step: GroupStep) -> None:
        has_legal_action = np.logical_or.reduceat(step.action_mask, self._head_offsets, axis=2)
        if has_legal_action.all():
            return
        is_invalid = ~has_legal_action & step.alive[..., None]
        if is_invalid.any():
            world, agent, head = np.argwhere(is_invalid)[0].tolist()
            raise self._create_error(world, agent, f"no legal action on head {head}")

    def _check_shape(
        self, description: str, values: np.ndarray | None, expected_shape: tuple[int, ...]
    ) -> None:
        if (shape := getattr(values, "shape", None)) != expected_shape:
            raise TrainingError(
                f"the environment returned group {self.group}'s {description} in shape {shape},"
                f" and its spec says {expected_shape}."
            )

    def _create_error(self, world: int, agent: int | None, problem: str) -> TrainingError:
        subject = self.group if agent is None else f"agent {agent} of {self.group}"
        return TrainingError(f"in world {self.worlds[world]}, {subject} has {problem}.")
