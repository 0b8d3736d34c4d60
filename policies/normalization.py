"""Running statistics that standardize inputs or values. They are saved with the weights."""

from typing import Self

import torch
from torch import Tensor, nn

from warband.policies.algorithms.all_reduce import SINGLE_PROCESS, AllReduceGroup


class RunningMeanStd(nn.Module):
    """The mean and variance of all batches so far. Before the first update, it is the identity."""

    mean: Tensor
    variance: Tensor
    std: Tensor
    weight: Tensor  # the decayed number of batches

    def __init__(self, shape: tuple[int, ...], decay: float, epsilon: float):
        """
        Args:
            shape: The shape of one sample.
            decay: The weight of a batch relative to the next batch.
            epsilon: Added to the variance before the square root is taken.
        """
        super().__init__()
        self.decay = decay
        self.epsilon = epsilon
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("variance", torch.ones(shape))
        self.register_buffer("std", torch.ones(shape))
        self.register_buffer("weight", torch.zeros(()))

    @classmethod
    def for_values(cls) -> Self:
        """Create a normalizer for returns. They grow as the policy improves, so old ones decay."""
        return cls((), decay=0.99, epsilon=1e-4)

    @classmethod
    def for_inputs(cls, shape: tuple[int, ...]) -> Self:
        """Create a normalizer for inputs. Its large epsilon bounds a nearly constant feature."""
        return cls(shape, decay=1.0, epsilon=1e-2)

    def update(self, batch: Tensor, all_reduce_group: AllReduceGroup = SINGLE_PROCESS) -> None:
        """Add one batch: the `[samples, *shape]` `batch` of every learner in `all_reduce_group`."""
        moments = all_reduce_group.compute_moments(batch)
        if not moments:
            return
        mean_shift = moments.mean - self.mean
        fraction = 1 / self.weight.mul_(self.decay).add_(1)
        previous_term = (1 - fraction) * (self.variance + fraction * mean_shift**2)
        self.variance.copy_(previous_term + fraction * moments.variance)
        self.mean.add_(fraction * mean_shift)
        self.std.copy_((self.variance + self.epsilon).sqrt())

    def normalize(self, values: Tensor) -> Tensor:
        """Return `(values - mean) / std`."""
        return (values - self.mean).div_(self.std)

    def denormalize(self, values: Tensor) -> Tensor:
        """Return `values * std + mean`."""
        return values * self.std + self.mean
