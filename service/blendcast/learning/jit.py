"""Compilation of kernels with numba."""

import contextlib
import hashlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, cast

import numba
import numpy as np
from numba.core import cgutils, types
from numba.extending import lower_builtin, register_jitable, type_callable
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Indices = NDArray[np.uint32]  # unsigned, so that numba omits its handling of negative indices

# Kernels never allocate, so reference counting is disabled: it would cost more than the arithmetic.
# Nothing calls them from C, and the C wrappers would take a third of the compile time.
OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}

# The sources that compiled code can call, relative to the root package. Only the engine calls the engine's.
LEARNING_SOURCES = ("learning/**/*.py",)
ENGINE_SOURCES = (*LEARNING_SOURCES, "engine/machine/*.py", "engine/labels.py", "engine/limits.py")


def compiled[F: Callable[..., Any]](function: F) -> F:
    """Make `function` callable from compiled code. From Python it remains an interpreted function."""
    return cast(F, register_jitable(forceinline=True, **OPTIONS)(function))


def compile_entry_point[F: Callable[..., Any]](function: F) -> F:
    """Compile `function` on its first call from Python. It runs without the GIL.

    The machine code is cached on disk until the file of `function`, or one of the sources that it can call,
    changes. If no cache directory is writable, each process compiles in memory.
    """
    dispatcher = numba.njit(nogil=True, **OPTIONS)(function)
    if not numba.config.DISABLE_JIT:
        with contextlib.suppress(RuntimeError):  # numba's error when no cache directory is writable
            dispatcher.enable_caching()
            # Numba's stamp covers only the file of `function`, not those of the functions that it calls.
            cache_file = dispatcher._cache._cache_file
            sources = (
                ENGINE_SOURCES if function.__module__.startswith("blendcast.engine") else LEARNING_SOURCES
            )
            cache_file._source_stamp = (cache_file._source_stamp, _hash_sources(sources))
    return cast(F, dispatcher)


def specialize[F: Callable[..., Any]](entry_point: F, arguments: tuple[Any, ...]) -> F:
    """Return `entry_point` compiled for the types of `arguments`, with every integer as int64.

    The result bypasses numba's type dispatch, which costs more than a small batch. So every call must pass
    the same types, by position, with arrays that are contiguous.
    """
    if numba.config.DISABLE_JIT:
        return entry_point
    dispatcher: Any = entry_point
    return cast(F, dispatcher.compile(tuple(widen_type(numba.typeof(value)) for value in arguments)))


def widen_type(numba_type: Any) -> Any:
    """Return int64 for any integer type, and otherwise `numba_type` without its literal value."""
    is_integer = isinstance(numba_type, types.Integer | types.IntEnumMember)
    return types.int64 if is_integer else numba.core.types.misc.unliteral(numba_type)


def copy_bytes(
    target: NDArray[np.uint8], target_start: int, source: NDArray[np.uint8], source_start: int, length: int
) -> None:
    """Copy `length` bytes from `source` to `target`. Compiled, it is `memcpy`, which a loop never becomes."""
    target[target_start : target_start + length] = source[source_start : source_start + length]


type_callable(copy_bytes)(
    lambda context: lambda target, target_start, source, source_start, length: types.none
)


@lower_builtin(copy_bytes, types.Array, types.Integer, types.Array, types.Integer, types.Integer)  # type: ignore[untyped-decorator]
def _lower_copy_bytes(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    def get_pointer(position: int) -> Any:
        array = context.make_array(signature.args[position])(context, builder, arguments[position])
        return builder.gep(array.data, [arguments[position + 1]])

    length = context.cast(builder, arguments[4], signature.args[4], types.int64)
    cgutils.raw_memcpy(builder, get_pointer(0), get_pointer(2), length, 1)
    return context.get_dummy_value()


@cache
def _hash_sources(patterns: tuple[str, ...]) -> bytes:
    digest = hashlib.blake2b(digest_size=16)
    for pattern in patterns:
        for path in sorted(Path(__file__).parent.parent.glob(pattern)):
            digest.update(path.read_bytes())
    return digest.digest()
