"""`network.last_step`: features of the previous step, a form of memory without parameters.

The observation is extended with its change since the previous step, and with the previous action.
In SMAC, this shows which units are taking damage, without the cost of a recurrent layer.
"""

from collections.abc import Mapping
from itertools import accumulate

import torch
from torch import Tensor, nn

from warband.common.errors import ConfigError
from warband.envs.specs import ArraySpec, GroupSpec

LAST_STEP = "own last step"  # the name of the observation part that holds the features


class LastStep(nn.Module):
    """Computes the features and the memory for them. All tensors are `[worlds, agents, ...]`."""

    head_offsets: Tensor

    def __init__(self, spec: GroupSpec):
        super().__init__()
        if spec.has_images:
            raise ConfigError("network.last_step does not work on images.")
        self.spec = spec
        self._part_names = list(spec.obs_parts)
        self._action_width = spec.output_size
        self.size = spec.obs_size + spec.output_size  # of the features, and of the memory
        parts = spec.obs_parts | {LAST_STEP: ArraySpec(shape=(self.size,))}
        self.extended_spec = spec.model_copy(update={"obs": parts})
        head_offsets = torch.tensor(list(accumulate(spec.heads[:-1], initial=spec.obs_size)))
        self.register_buffer("head_offsets", head_offsets, persistent=False)

    def compute_features(self, obs: Mapping[str, Tensor], first: Tensor, memory: Tensor) -> Tensor:
        """Return the change of `obs` and the previous action, or zeros where `first` is true.

        `memory` is the result of `compute_memory` at the previous step.
        """
        features = self._concatenate_parts(obs).add_(memory)
        return _zero_slots(features, first)

    def compute_memory(self, obs: Mapping[str, Tensor], alive: Tensor, actions: Tensor) -> Tensor:
        """Return `-obs` and the `actions`, one-hot if discrete, or zeros where not `alive`."""
        memory = self._concatenate_parts(obs).neg_()
        if self.spec.heads:
            memory.scatter_(2, self.head_offsets + actions, 1.0)
        else:
            memory[..., self.spec.obs_size :] = actions
        return _zero_slots(memory, ~alive)

    def _concatenate_parts(self, obs: Mapping[str, Tensor]) -> Tensor:
        """Return a new float32 tensor of the flattened parts of `obs`, zero-padded to `size`."""
        parts = [obs[name].unsqueeze(3).flatten(2).float() for name in self._part_names]
        padding = parts[0].new_zeros(*parts[0].shape[:2], self._action_width)
        return torch.cat([*parts, padding], dim=2)


def _zero_slots(values: Tensor, mask: Tensor) -> Tensor:
    """Return `values` with zeros where the `[worlds, agents]` `mask` is true. May work in place."""
    if torch.compiler.is_exporting():  # an exported graph cannot have data-dependent shapes
        return values.masked_fill(mask[..., None], 0)
    # Few slots are masked, so writing only those is several times faster on a CPU.
    values.flatten(0, 1).index_fill_(0, mask.flatten().nonzero()[:, 0], 0)
    return values
