"""Neural MMO's terrain generator: layers of simplex noise, with weights that vary over the map."""

from math import floor, sqrt

import numpy as np

from warband.envs.jit import jit_cached, jit_inline
from warband.envs.nmmo.game import BORDER, MapSize

# Ken Perlin's reference permutation, and his gradients without their third component.
PERMUTATION = np.frombuffer(
    bytes.fromhex(
        "97a0895b5a0f830dc95f6035c2e907e18c24671e458e086325f0150a17be0694"
        "f778ea4b001ac53e5efcdbcb75230b2039b12158ed953857ae147d88aba844af"
        "4aa547868b301ba64d929ee7536fe57a3cd385e6dc695c29372ef528f4668f36"
        "41193fa101d85049d14c84bbd05912a9c8c4878274bc9f56a4646dc6adba0340"
        "34d9e2fa7c7b05ca2693767eff5255d4cfce3be32f103a11b6bd1c2adfb7aad5"
        "77f898022c9aa346dd99659ba72bac09811627fd13626c6e4f71e0e8b2b97068"
        "daf661e4fb22f2c1eed2900cbfb3a2f1513391ebf90eef6b31c0d61fb5c76a9d"
        "b854ccb07379322d7f0496fe8aeccd5dde72431d1848f38d80c34e42d73d9cb4"
    ),
    np.uint8,
).astype(np.int64)
GRADIENTS = np.array(
    [[1, -1, 1, -1, 1, -1, 1, -1, 0, 0, 0, 0], [1, 1, -1, -1, 0, 0, 0, 0, 1, -1, 1, -1]]
)
SKEW = (sqrt(3) - 1) / 2
UNSKEW = (3 - sqrt(3)) / 6
TILES_PER_LAYER = 8


@jit_inline
def compute_simplex_noise(x: float, y: float) -> float:
    """Return Perlin's (2001) 2D simplex noise: a sum over the enclosing triangle's corners."""
    skew = (x + y) * SKEW
    i, j = floor(x + skew), floor(y + skew)
    x, y = x - (i - (i + j) * UNSKEW), y - (j - (i + j) * UNSKEW)
    total = 0.0
    for di, dj in ((0, 0), (int(x > y), int(x <= y)), (1, 1)):
        dx, dy = x - di + (di + dj) * UNSKEW, y - dj + (di + dj) * UNSKEW
        gradient_index = PERMUTATION[(i + di + PERMUTATION[(j + dj) % 256]) % 256] % 12
        falloff = max(0.5 - dx * dx - dy * dy, 0.0)
        dot_product = GRADIENTS[0, gradient_index] * dx + GRADIENTS[1, gradient_index] * dy
        total += falloff**4 * dot_product
    return 70 * total


@jit_cached
def fill_with_noise(layer: np.ndarray, left: int, top: int, frequency: float) -> None:
    """Fill `layer` with simplex noise, sampled from (`left`, `top`) in steps of `frequency`."""
    for row in range(len(layer)):
        for col in range(len(layer)):
            layer[row, col] = compute_simplex_noise(left + frequency * col, top + frequency * row)


def generate_heights(size: MapSize, seed: int, blend: float) -> np.ndarray:
    """Return `[side, side]` heights in [0, 1]. A larger `blend` mixes more layers at each tile."""

    def generate_layer(layer_index: int, frequency: float) -> np.ndarray:
        values = np.empty((size.side, size.side))
        fill_with_noise(values, seed * size.side, layer_index * size.side, frequency)
        return values

    layer_count = size.playable_side // TILES_PER_LAYER
    octave_count = size.playable_side.bit_length() - 1
    axis_distance = np.abs(np.arange(size.side) - size.side // 2)
    centre_distance = np.maximum.outer(axis_distance, axis_distance)
    depth = size.playable_side // 2 - centre_distance

    # A tile's offset into `weights` depends on its depth near the edge of the map, and on
    # low-frequency patches near the centre.
    depth_offset = (layer_count - 1 - depth // (TILES_PER_LAYER // 2)).clip(min=0)
    octaves = [
        generate_layer(octave, 2.0 ** (octave + 2 - octave_count)) / 2**octave
        for octave in range(octave_count - 3)
    ]
    patches = np.sum(octaves, axis=0)
    patches -= patches.min()
    patch_offset = (layer_count * patches / patches.max() - 1e-12).astype(int) - 1
    edge_fraction = (centre_distance / (size.side // 2 - BORDER - 2)).clip(max=1)
    weights = np.exp(-np.square(np.linspace(-1, 1, 2 * layer_count - 1) / blend))

    weighted_sum = np.zeros(depth.shape)
    moments = np.zeros(2)
    frequencies = np.logspace(-3, min(-3, 4 - octave_count), layer_count, base=2)
    for layer_index, frequency in enumerate(frequencies):
        layer = generate_layer(layer_index, frequency)
        edge_index = np.where(depth < 0, 0, depth_offset + layer_index)
        centre_index = patch_offset + layer_index
        weight_index = edge_fraction * edge_index + (1 - edge_fraction) * centre_index
        weighted_sum += weights[weight_index.astype(int)] * layer
        moments += layer.mean(), np.square(layer).mean()
    noise_std = sqrt(moments[1] / layer_count - (moments[0] / layer_count) ** 2)
    return np.asarray(0.5 + (noise_std * weighted_sum / weighted_sum.std()).clip(-1, 1) / 2)
