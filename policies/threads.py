"""Controls the number of torch's CPU threads."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def use_torch_threads(count: int) -> Iterator[None]:
    """Run the block with `count` intra-op threads.

    Floating-point results depend on the thread count, so work in the driver process uses the count
    that an actor would have.
    """
    previous_count = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(previous_count)
