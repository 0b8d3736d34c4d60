"""Stores stacked image observations with each frame once, and converts images for a network."""

import numpy as np
import torch
from torch import Tensor

from warband.envs.specs import ArraySpec


def allocate_buffer(spec: ArraySpec, step_count: int, batch_shape: tuple[int, ...]) -> np.ndarray:
    """Return zeros for `step_count` observations of `batch_shape`, which is `(worlds, agents)`."""
    if not spec.stacked:
        return np.zeros((step_count, *batch_shape, *spec.shape), spec.dtype)
    depth, *frame_shape = spec.shape
    return np.zeros((depth - 1 + step_count, *batch_shape, *frame_shape), spec.dtype)


def write_observation(spec: ArraySpec, buffer: np.ndarray, t: int, obs: np.ndarray) -> None:
    """Write `obs` as step `t` of `buffer`. After step 0, only a stack's newest frame is stored."""
    if not spec.stacked:
        buffer[t] = obs
    elif t:
        buffer[spec.shape[0] - 1 + t] = obs[:, :, -1]
    else:
        buffer[: spec.shape[0]] = np.moveaxis(obs, 2, 0)


def restack_frames(spec: ArraySpec, buffer: Tensor, first: np.ndarray) -> Tensor:
    """Return the `[time, worlds, agents, ...]` observations that were written to `buffer`.

    `first` marks the starts of agent episodes. A stack has zeros for the frames before a start.
    """
    if not spec.stacked:
        return buffer
    depth, step_count = spec.shape[0], len(first)
    stacks = torch.stack([buffer[i : i + step_count] for i in range(depth)], dim=3)
    for age in range(min(depth - 1, step_count)):
        start_step, world, agent = np.nonzero(first[: step_count - age])
        stacks[start_step + age, world, agent, : depth - 1 - age] = 0
    return stacks


def normalize_images(images: Tensor) -> Tensor:
    """Convert channels-first bytes to channels-last floats from 0 to 1.

    Convolutions run faster in that layout, and stacking is the fastest way to produce it.
    """
    return torch.stack(images.unbind(1), dim=3).float().div_(255)
