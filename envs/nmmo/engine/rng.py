"""NumPy's PCG64 generator (O'Neill, 2014) in a record. Its draws equal `np.random.Generator`'s."""

import numpy as np

from warband.envs.jit import jit_noinline
from warband.envs.nmmo.engine.records import Record

U64 = np.uint64
MULTIPLIER_HIGH = U64(0x2360ED051FC65DA4)
MULTIPLIER_LOW = U64(0x4385DF649FCCF645)
HALF_WORD_BITS = U64(32)
LOW_HALF_MASK = U64(2**32 - 1)


def pack_generator(generator: np.random.Generator) -> tuple[int, ...]:
    """Return the state of `generator` as the fields of a `GENERATOR` record."""
    state = generator.bit_generator.state
    words = (word for name in ("state", "inc") for word in divmod(state["state"][name], 2**64))
    return (*words, state["has_uint32"], state["uinteger"])


def unpack_generator(words: np.ndarray) -> np.random.Generator:
    """Return the generator whose state `pack_generator` stored in `words`."""
    high, low, increment_high, increment_low, has_spare, spare = words.tolist()
    bit_generator = np.random.PCG64(0)
    bit_generator.state = {
        "bit_generator": "PCG64",
        "state": {"state": high << 64 | low, "inc": increment_high << 64 | increment_low},
        "has_uint32": has_spare,
        "uinteger": spare,
    }
    return np.random.Generator(bit_generator)


@jit_noinline
def _multiply_high(a: U64, b: U64) -> U64:
    """Return the upper 64 bits of the 128-bit product `a * b`."""
    a_high, a_low = a >> HALF_WORD_BITS, a & LOW_HALF_MASK
    b_high, b_low = b >> HALF_WORD_BITS, b & LOW_HALF_MASK
    middle = a_high * b_low + (a_low * b_low >> HALF_WORD_BITS)
    carry = (a_low * b_high + (middle & LOW_HALF_MASK)) >> HALF_WORD_BITS
    return a_high * b_high + (middle >> HALF_WORD_BITS) + carry


@jit_noinline
def _next_uint64(rng: Record) -> U64:
    high = rng.high * MULTIPLIER_LOW + rng.low * MULTIPLIER_HIGH
    high += _multiply_high(rng.low, MULTIPLIER_LOW)
    rng.low = rng.low * MULTIPLIER_LOW + rng.increment_low
    rng.high = high + rng.increment_high + U64(rng.low < rng.increment_low)
    folded = rng.high ^ rng.low
    rotation = rng.high >> U64(58)
    return U64(folded >> rotation | folded << ((U64(64) - rotation) & U64(63)))


@jit_noinline
def _next_uint32(rng: Record) -> np.int64:
    if rng.has_spare:
        rng.has_spare = 0
        return np.int64(rng.spare)
    bits = _next_uint64(rng)
    rng.has_spare = 1
    rng.spare = bits >> HALF_WORD_BITS
    return np.int64(bits & LOW_HALF_MASK)


@jit_noinline
def draw_uniform(rng: Record) -> float:
    """Return a float in [0, 1)."""
    return float(_next_uint64(rng) >> U64(11)) * 2.0**-53


@jit_noinline
def draw_integer(rng: Record, low: int, high: int) -> int:
    """Return an integer in [low, high) by Lemire's (2019) method. Requires `high - low >= 2`."""
    value_count = high - low
    while True:
        product = _next_uint32(rng) * value_count
        if product % 2**32 >= 2**32 % value_count:
            return low + int(product >> 32)


@jit_noinline
def shuffle_in_place(rng: Record, values: np.ndarray) -> None:
    """Apply a Fisher-Yates shuffle to `values`, from the end, with masked rejection sampling."""
    for index in range(len(values) - 1, 0, -1):
        mask = 1
        while mask < index:
            mask = 2 * mask + 1
        swap_index = _next_uint32(rng) & mask
        while swap_index > index:
            swap_index = _next_uint32(rng) & mask
        values[index], values[swap_index] = values[swap_index], values[index]
