"""Encoders from observations to feature vectors."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from warband.common.errors import ConfigError
from warband.envs.base import Arrays
from warband.envs.specs import GroupSpec
from warband.policies.networks.layers import create_mlp, init_orthogonal

# Scaled numbers are clipped to this magnitude, so that a large count stays in the trained range.
MAX_SCALED_VALUE = 3


class ObservationEncoder(nn.Module):
    """Concatenates all parts of an observation into one vector of width `size` per row.

    Each image passes through its own convolutions. The other parts are only flattened.
    """

    def __init__(self, spec: GroupSpec, conv_layers: Sequence[tuple[int, int, int]]):
        """`conv_layers` has the filter count, kernel size and stride of each convolution."""
        super().__init__()
        parts = spec.obs_parts
        self.image_names = [name for name, part in parts.items() if part.image]
        self.image_encoders = nn.ModuleList()
        self.size = sum(part.size for part in parts.values() if not part.image)
        for name in self.image_names:
            encoder, output_size = _create_cnn(parts[name].shape, conv_layers)
            self.image_encoders.append(encoder)
            self.size += output_size

    def forward(self, obs: dict[str, Tensor]) -> Tensor:
        """Return `[rows, size]` features for the `[rows, ...]` parts of `obs`."""
        # The feature maps are channels-last in memory, so this order flattens without a copy.
        feature_maps = {
            name: encoder(obs[name]).permute(0, 2, 3, 1)
            for name, encoder in zip(self.image_names, self.image_encoders, strict=True)
        }
        parts = [part.unsqueeze(-1).flatten(1).float() for part in (obs | feature_maps).values()]
        return parts[0] if len(parts) == 1 else torch.cat(parts, dim=1)


def _create_cnn(
    image_shape: tuple[int, ...], conv_layers: Sequence[tuple[int, int, int]]
) -> tuple[nn.Sequential, int]:
    """Return the convolutions for an image of `image_shape`, and the size of their output."""
    channels, height, width = image_shape
    layers = nn.Sequential()
    for filter_count, kernel_size, stride in conv_layers:
        layers.append(init_orthogonal(nn.Conv2d(channels, filter_count, kernel_size, stride)))
        layers.append(nn.ReLU(inplace=True))
        channels = filter_count
        height = (height - kernel_size) // stride + 1
        width = (width - kernel_size) // stride + 1
        if min(height, width) < 1:
            raise ConfigError(
                f"network.conv leaves nothing of an image of shape {image_shape}."
                " Use smaller kernels or strides."
            )
    return layers, channels * height * width


class ColumnEncoder(nn.Module):
    """Converts a table's integer columns to scaled numbers, followed by category encodings."""

    scales: Tensor

    def __init__(
        self, record: np.dtype, typical_values: Mapping[str, int], category_encodings: Arrays
    ):
        """
        Args:
            record: A structured dtype whose fields name the columns.
            typical_values: The divisor of each numeric column. Other columns are scaled to 0.
            category_encodings: A `[categories, width]` lookup table for each categorical column.
        """
        super().__init__()
        names = record.names or ()
        scales = [1 / typical_values[name] if name in typical_values else 0 for name in names]
        self.register_buffer("scales", torch.tensor(scales), persistent=False)
        self.category_columns = {name: names.index(name) for name in category_encodings}
        for name, table in category_encodings.items():
            self.register_buffer(name, torch.tensor(table, dtype=torch.float32), persistent=False)
        self.size = len(names) + sum(table.shape[1] for table in category_encodings.values())

    def forward(self, table: Tensor) -> Tensor:
        """Return `[..., size]` features for a `[..., columns]` `table`."""
        categories = [
            nn.functional.embedding(table[..., column].int(), getattr(self, name))
            for name, column in self.category_columns.items()
        ]
        numbers = (table * self.scales).clamp_(-MAX_SCALED_VALUE, MAX_SCALED_VALUE)
        return torch.cat([numbers, *categories], dim=-1)


class SetEncoder(nn.Module):
    """Embeds each element of a set, and pools the embeddings.

    An element is present if its first column is not 0. Element i has a pooling weight proportional
    to 1 / (i + 1), so a set should list its most relevant elements first.
    """

    def __init__(self, columns: ColumnEncoder, width: int, activation: str):
        super().__init__()
        self.columns = columns
        self.layers = create_mlp(columns.size, [width], activation)

    def forward(self, table: Tensor) -> tuple[Tensor, Tensor]:
        """Encode a `[rows, elements, columns]` `table`.

        Returns:
            The `[rows, elements, width]` embeddings, and their `[rows, width]` weighted mean.
        """
        # Flattened first: an in-place activation of a view would cost a copy in the backward pass.
        embeddings = self.layers(self.columns(table.flatten(0, 1))).unflatten(0, table.shape[:2])
        weights = (table[..., 0] != 0) / torch.arange(1, table.shape[1] + 1, device=table.device)
        weights /= weights.sum(dim=1, keepdim=True).clamp(min=1)
        return embeddings, torch.bmm(weights[:, None], embeddings).squeeze(1)
