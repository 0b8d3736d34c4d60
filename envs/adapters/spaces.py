"""Conversion between Gymnasium's spaces and a group's specs and arrays."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space, spaces

from warband.common.errors import ConfigError
from warband.envs.specs import UNBOUNDED, ArraySpec, GroupSpec

ACTION_MASK_KEY = "action_mask"
MIN_IMAGE_SIDE = 36  # the smallest input of the default convolutions
MAX_CHOICES = 1_000_000  # of a discrete space; each needs an element in a one-hot vector or a mask

KeyPath = tuple[Any, ...]


class ObservationLeaf(NamedTuple):
    """One array of a possibly nested observation."""

    path: KeyPath  # the keys from the root of the observation
    spec: ArraySpec
    convert: Callable[[Any], Any]

    def read_array(self, observation: Any) -> Any:
        """Return this leaf of `observation`, converted. Raise ValueError if its shape is wrong."""
        for key in self.path:
            observation = observation[key]
        array = self.convert(observation)
        if array.shape != self.spec.shape and not array.size == self.spec.size == 1:
            raise ValueError(f"unexpected shape {np.shape(observation)}")
        return array


def get_observation_leaves(
    space: Space[Any], flatten_frame_stacks: bool
) -> dict[str, ObservationLeaf]:
    """Return the leaves of `space` with the keys of `GroupSpec.obs_parts`, except the mask.

    Args:
        flatten_frame_stacks: Treat a uint8 box with four axes as floats, and not as an image.
    """
    max_image_axes = 3 if flatten_frame_stacks else 4
    leaves = {
        ".".join(map(str, leaf.path)) or "obs": leaf
        for leaf in _iterate_leaves(space, (), max_image_axes)
        if leaf.path[:1] != (ACTION_MASK_KEY,)
    }
    if not leaves:
        raise ConfigError(f"the observation space {space} has no array to observe")
    return leaves


def _iterate_leaves(
    space: Space[Any], path: KeyPath, max_image_axes: int
) -> Iterator[ObservationLeaf]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        subspaces = space.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)
        for key, subspace in subspaces:
            yield from _iterate_leaves(subspace, (*path, key), max_image_axes)
    elif isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        sizes, starts = _get_sizes_and_starts(space)
        offsets = sizes.cumsum() - sizes
        encode = partial(_encode_one_hot, sizes=sizes, starts=starts, offsets=offsets)
        yield ObservationLeaf(path, ArraySpec(shape=(sizes.sum(),)), encode)
    elif isinstance(space, spaces.Box) and (spec := _get_image_spec(space, max_image_axes)):
        yield ObservationLeaf(path, spec, _to_channels_first)
    elif isinstance(space, spaces.Box | spaces.MultiBinary):
        yield ObservationLeaf(path, ArraySpec(shape=space.shape or (1,)), np.asarray)
    else:
        location = f" at {'.'.join(map(str, path))}" if path else ""
        raise ConfigError(
            f"{type(space).__name__} observations{location} are not supported."
            " Use Box, Discrete, MultiDiscrete, MultiBinary, or a Dict or Tuple of them"
        )


def _get_image_spec(space: spaces.Box, max_axes: int) -> ArraySpec | None:
    """Return the spec of `space` as a channels-first image, or None if it is not an image."""
    if space.dtype != np.uint8 or not 2 <= len(space.shape) <= max_axes or space.high.max() != 255:
        return None
    shape = _to_channels_first(space.low).shape
    if min(shape[1:]) < MIN_IMAGE_SIDE:
        return None
    return ArraySpec(shape=shape, dtype="uint8", image=True)


def _to_channels_first(image: Any) -> np.ndarray:
    array = np.atleast_3d(image)
    if array.shape[-1] < array.shape[-3]:
        array = np.moveaxis(array, -1, -3)
    return array.reshape(-1, *array.shape[-2:])  # a stack's frames become further channels


def _get_sizes_and_starts(
    space: spaces.Discrete[Any] | spaces.MultiDiscrete,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the number of choices and the first value of each dimension of `space`."""
    sizes = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).astype(int)
    if sizes.sum() > MAX_CHOICES:
        raise ConfigError(f"{space} has {sizes.sum():,} choices; the maximum is {MAX_CHOICES:,}")
    return sizes, np.ravel(space.start).astype(int)


def _encode_one_hot(
    value: Any, sizes: np.ndarray, starts: np.ndarray, offsets: np.ndarray
) -> np.ndarray:
    indices = np.ravel(value) - starts
    if np.size(value) != len(sizes) or ((indices < 0) | (indices >= sizes)).any():
        raise ValueError(f"unexpected value {value}")
    one_hot = np.zeros(offsets[-1] + sizes[-1], np.float32)
    one_hot[offsets + indices] = 1
    return one_hot


class ActionCodec:
    """Converts actions to members of an action `space`, and reads its masks.

    Attributes:
        heads: `GroupSpec.heads` for a discrete space.
        bounds: `GroupSpec.bounds` for a continuous space.
        starts: The first value of each head, or 0 for all.
    """

    heads: tuple[int, ...] = ()
    bounds: tuple[tuple[float, float], ...] = ()

    def __init__(self, space: Space[Any]):
        self.space = space
        self.starts: Any = 0
        if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            sizes, self.starts = _get_sizes_and_starts(space)
            self.heads = tuple(sizes.tolist())
        elif isinstance(space, spaces.MultiBinary):
            self.heads = (2,) * int(np.prod(space.shape))
        elif isinstance(space, spaces.Box) and np.issubdtype(space.dtype, np.floating):
            bounds = np.stack([space.low.ravel(), space.high.ravel()], axis=1, dtype=float)
            self.bounds = tuple(map(tuple, bounds.clip(-UNBOUNDED, UNBOUNDED).tolist()))
        else:
            space_name = "Integer Box" if isinstance(space, spaces.Box) else type(space).__name__
            raise ConfigError(
                f"{space_name} actions are not supported."
                " Use Discrete, MultiDiscrete, MultiBinary or a Box of floats"
            )

    def decode(self, actions: np.ndarray) -> Any:
        """Convert `[worlds, agents, action_size]` to members of the space, by world and agent."""
        space = self.space
        values = (actions + self.starts).reshape(actions.shape[:2] + (space.shape or ()))
        if isinstance(space, spaces.Box):  # rounding to the dtype may cross a bound
            return values.astype(space.dtype).clip(space.low, space.high)
        return values.tolist() if isinstance(space, spaces.Discrete) else values.astype(space.dtype)

    def read_mask(self, observation: Any, info: Any) -> Any:
        """Return the `[sum(heads)]` mask in `observation` or `info`, or True if there is none."""
        if not self.heads:
            return True
        mask = observation.get(ACTION_MASK_KEY) if isinstance(observation, dict) else None
        if mask is None:
            mask = info.get(ACTION_MASK_KEY)
        if mask is None:
            return True
        mask = np.hstack(mask) if isinstance(mask, tuple | list) else np.ravel(mask)
        if len(mask) != sum(self.heads):
            raise ValueError(
                f"{ACTION_MASK_KEY} has {len(mask)} entries for {sum(self.heads)} choices"
            )
        return mask


def create_box_space(spec: ArraySpec) -> spaces.Box:
    """Return a box with the shape of `spec`, and the full range of its dtype."""
    dtype = np.dtype(spec.dtype)
    if dtype.kind in "iu":
        return spaces.Box(np.iinfo(dtype).min, np.iinfo(dtype).max, spec.shape, dtype.type)
    low, high = (0, 1) if dtype.kind == "b" else (-np.inf, np.inf)
    return spaces.Box(low, high, spec.shape, dtype.type)


def create_observation_space(spec: GroupSpec) -> Space[Any]:
    """Return the observation space of one agent of the group."""
    parts: dict[str, Space[Any]] = {
        name: create_box_space(part) for name, part in spec.obs_parts.items()
    }
    return spaces.Dict(parts) if isinstance(spec.obs, dict) else parts["obs"]


def create_action_space(spec: GroupSpec) -> Space[Any]:
    """Return the action space of one agent of the group."""
    if spec.bounds:
        return spaces.Box(*np.array(spec.bounds, np.float32).T)
    heads = list(spec.heads)
    return spaces.Discrete(heads[0]) if len(heads) == 1 else spaces.MultiDiscrete(heads)
