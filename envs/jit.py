"""The Numba decorators with which the simulators are compiled, and their disk cache."""

import inspect
import os
from collections.abc import Callable
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any, TypeVar, cast

from filelock import FileLock
from numba import njit, types
from numba.core.caching import FunctionCache

Function = TypeVar("Function", bound=Callable[..., Any])

# Disabling Numba's runtime (`_nrt`) removes reference counting on array arguments, which costs more
# than most game rules do. `forceinline` removes the call overhead of short functions.
JIT_OPTIONS: dict[str, Any] = {"_nrt": False, "forceinline": True, "error_model": "numpy"}
# A function that Python never calls needs no wrappers, and compiles faster without them.
INTERNAL_JIT_OPTIONS: dict[str, Any] = JIT_OPTIONS | {
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
}


def jit_cached(function: Function) -> Function:
    """Compile a `function` that Python calls, and cache it on disk. It must not allocate."""
    dispatcher: Any = njit(**JIT_OPTIONS)(function)
    disk_cache = PackageCache(function)
    dispatcher._cache = disk_cache
    compile_or_load = dispatcher.compile

    def compile_with_lock(signature: Any) -> Any:
        # Of the processes that start together, one compiles and the others load its result.
        with _get_compile_lock(disk_cache.cache_path, os.getpid()):
            return compile_or_load(signature)

    dispatcher.compile = compile_with_lock
    return cast(Function, dispatcher)


def jit_inline(function: Function) -> Function:
    """Compile a short `function` that only compiled code calls, and inline it into its callers."""
    return cast(Function, njit(**INTERNAL_JIT_OPTIONS)(function))


def jit_noinline(function: Function) -> Function:
    """Compile a `function` that only compiled code calls, without forcing it inline.

    Use this for large functions, which would take minutes to compile inlined. Argument types are
    widened, because Numba would otherwise compile it for each literal and each integer width.
    """
    options: dict[str, Any] = {**INTERNAL_JIT_OPTIONS, "forceinline": False}
    dispatcher: Any = njit(**options)(function)
    get_call_template = dispatcher.get_call_template

    def get_widened_call_template(argument_types: Any, keyword_types: Any) -> Any:
        return get_call_template(tuple(map(_widen_type, argument_types)), keyword_types)

    dispatcher.get_call_template = get_widened_call_template
    return cast(Function, dispatcher)


def jit_inline_ir(function: Function) -> Function:
    """Inline `function` in Numba's intermediate representation, before type inference.

    Use this to return an array slice or a tuple of records, which a compiled call cannot.
    """
    return cast(Function, njit(inline="always")(function))


def _widen_type(numba_type: Any) -> Any:
    is_integer = isinstance(numba_type, types.Integer | types.IntEnumMember)
    return types.int64 if is_integer and numba_type != types.uint64 else types.unliteral(numba_type)


@cache
def _get_compile_lock(cache_directory: str, pid: int) -> FileLock:
    """`pid` is part of the cache key, because a forked child cannot use its parent's lock."""
    return FileLock(Path(cache_directory, "compiling.lock"))


class PackageCache(FunctionCache):
    """A disk cache that is invalidated by any change in the function's package or its parents.

    Numba's own cache checks only the function's file, so it misses a change to a callee elsewhere.
    """

    def __init__(self, function: Callable[..., Any]):
        super().__init__(function)
        self._cache_file._source_stamp = _hash_package(Path(inspect.getfile(function)).parent)


@cache
def _hash_package(directory: Path) -> bytes:
    """Return a digest of the Python files in `directory` and in its parent packages."""
    has_parent_package = (directory.parent / "__init__.py").exists()
    parent_digest = _hash_package(directory.parent) if has_parent_package else b""
    sources = b"".join(path.read_bytes() for path in sorted(directory.glob("*.py")))
    return sha256(parent_digest + sources).digest()
