"""All-reduce among the learners that share a batch, so that they compute one learner's update."""

from typing import NamedTuple

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor


class Moments(NamedTuple):
    mean: Tensor
    variance: Tensor


class AllReduceGroup:
    """Sums tensors over all learners.

    Every learner must make the same calls in the same order, even if it has no rows.

    Args:
        is_distributed: Whether to use torch's default process group. If not, sums change nothing.
    """

    def __init__(self, is_distributed: bool = False):
        self.is_distributed = is_distributed

    def sum(self, tensor: Tensor) -> Tensor:
        """Sum `tensor` over all learners in place, and return it.

        Raises:
            ConnectionError: Another learner cannot be reached.
        """
        if self.is_distributed:
            try:
                dist.all_reduce(tensor)
            except RuntimeError as error:
                raise ConnectionError(f"all_reduce among the learners failed: {error}") from error
        return tensor

    def compute_moments(self, rows: Tensor) -> Moments | None:
        """Return the moments of all learners' `rows` along axis 0, or None if there are no rows."""
        if not self.is_distributed:
            mean = rows.mean(dim=0)
            return Moments(mean, (rows - mean).square().mean(dim=0)) if len(rows) else None
        row_count = int(self.sum(rows.new_tensor(len(rows), dtype=torch.int64)))
        if not row_count:
            return None
        mean = self.sum(rows.sum(dim=0)) / row_count
        return Moments(mean, self.sum((rows - mean).square().sum(dim=0)) / row_count)


SINGLE_PROCESS = AllReduceGroup()


class BatchPartition(NamedTuple):
    """One learner's part of a batch."""

    group: AllReduceGroup
    world_indices: np.ndarray  # the global index of each of this learner's worlds
    total_world_count: int
