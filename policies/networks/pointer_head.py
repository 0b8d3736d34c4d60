"""Action heads that select an element of a set by attention (Vinyals et al., 2015)."""

from collections.abc import Mapping, Sequence
from math import sqrt

import torch
from torch import Tensor, nn

from warband.policies.networks.layers import ACTOR_HEAD_GAIN, create_linear


class PointerHead(nn.Module):
    """Computes the logits of all action heads, some of which point at the elements of a set.

    A pointing head has a logit for each element, the scaled dot product of a query with the
    element's key, and a last logit for selecting none. That one, and the logits of the other heads,
    come from a linear layer. No weight depends on the size of a set.
    """

    def __init__(
        self,
        input_size: int,
        key_size: int,
        head_sizes: Sequence[int],
        heads_by_set: Mapping[str, Sequence[int]],
    ):
        """
        Args:
            input_size: The width of the features.
            key_size: The width of each element's key.
            head_sizes: The number of choices of each head.
            heads_by_set: For each set's name, the indices of the heads that point at it.
        """
        super().__init__()
        self.key_size = key_size
        self.heads_by_set = heads_by_set
        pointing_heads = [head for heads in heads_by_set.values() for head in heads]
        self.queries = create_linear(
            input_size, len(pointing_heads) * key_size, ACTOR_HEAD_GAIN * sqrt(key_size)
        )
        self.categorical_sizes = [
            1 if head in pointing_heads else size for head, size in enumerate(head_sizes)
        ]
        self.categorical_head = create_linear(
            input_size, sum(self.categorical_sizes), ACTOR_HEAD_GAIN
        )

    def forward(self, features: Tensor, keys: Mapping[str, Tensor]) -> Tensor:
        """Return the concatenated logits of all heads.

        Args:
            features: `[rows, input_size]`.
            keys: `[rows, elements, key_size]` for each set.
        """
        categorical_logits = self.categorical_head(features).split(self.categorical_sizes, dim=1)
        logits_by_head = [[logits] for logits in categorical_logits]
        queries = (self.queries(features) / sqrt(self.key_size)).unflatten(1, (-1, self.key_size))
        queries_by_set = queries.split([len(heads) for heads in self.heads_by_set.values()], dim=1)
        for (name, heads), set_queries in zip(
            self.heads_by_set.items(), queries_by_set, strict=True
        ):
            scores = torch.bmm(set_queries, keys[name].transpose(1, 2))
            for head, logits in zip(heads, scores.unbind(1), strict=True):
                logits_by_head[head].insert(0, logits)
        return torch.cat([logits for parts in logits_by_head for logits in parts], dim=1)
