"""Garbage collector control, which shortens the import of Ray and torch in every actor."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def disable_gc() -> Iterator[None]:
    """Disable garbage collection inside the block.

    Collections take about a third of the import time of Ray and torch, and free nothing.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if not gc.get_freeze_count():
            # This pair of calls moves all objects to the oldest generation.
            gc.freeze()
            gc.unfreeze()
        if was_enabled:
            gc.enable()
