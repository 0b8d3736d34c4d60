"""Process-wide settings for sampling and training."""

import ctypes
import os
import platform

import torch

# glibc's parameters for mallopt.
M_TRIM_THRESHOLD = -1
M_MMAP_THRESHOLD = -3
MALLOC_OPTIONS = {M_TRIM_THRESHOLD: 2**29, M_MMAP_THRESHOLD: 2**25}  # the latter is its maximum


def configure_malloc() -> None:
    """Stop glibc from releasing each minibatch's buffers, whose pages would then fault in again."""
    if platform.libc_ver()[0] == "glibc":
        for option, size in MALLOC_OPTIONS.items():
            ctypes.CDLL(None).mallopt(option, size)


def set_deterministic(deterministic: bool) -> None:
    """Select or deselect torch's deterministic algorithms."""
    # `use_deterministic_algorithms` does the same, but spends seconds on importing the compiler.
    torch.set_deterministic_debug_mode("warn" if deterministic else "default")
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # cuBLAS needs it to be repeatable
    # The mode would also fill every new tensor with NaN, which only costs time.
    vars(torch.utils)["deterministic"].fill_uninitialized_memory = False
