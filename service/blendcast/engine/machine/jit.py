"""How the state machine is compiled. This is the engine's only use of numba's extension interfaces.

An `EngineState` enters compiled code as one pointer, to a directory of its arrays. A tuple of the arrays
would be copied in every call, and would have to be inlined away at a great cost in compile time.
"""

import functools
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, cast

import numba
import numpy as np
from llvmlite import binding, ir
from numba.core import types
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.imputils import lower_getattr_generic
from numba.core.registry import CPUDispatcher
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import (
    NativeValue,
    models,
    register_model,
    typeof_impl,
    unbox,
)
from numba.np.arrayobj import populate_array

from blendcast.engine.machine.state import (
    ATTRIBUTE_DTYPES,
    DIRECTORY_INDEXES,
    SINGLE_RECORDS,
    EngineState,
)
from blendcast.learning.jit import OPTIONS, compile_entry_point, specialize, widen_type

_INT64 = ir.IntType(64)


def compiled[F: Callable[..., Any]](function: F) -> F:
    """Make `function` callable from compiled code only. It is interpreted under `NUMBA_DISABLE_JIT=1`."""
    if numba.config.DISABLE_JIT:
        return _interpret(function)
    options = OPTIONS | {"nopython": True, "no_cpython_wrapper": True, "no_rewrites": True}
    # Numba lets a function return an array only with reference counting. These views have no owner.
    options["_nrt"] = hasattr(function.__annotations__["return"], "__metadata__")
    return cast(F, _WideningDispatcher(function, targetoptions=options, pipeline_class=_DeferringCompiler))


def entry_point[F: Callable[..., Any]](function: F) -> F:
    """Make `function` callable from Python. It is compiled, or loaded from the cache, on its first call.

    Every call must pass the same types; see `specialize`.
    """
    if numba.config.DISABLE_JIT:
        return np.errstate(over="ignore")(_interpret(function))  # hashes rely on integer wraparound
    dispatcher: Any = compile_entry_point(function)
    native_function: Any = None

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        nonlocal native_function
        if native_function is None:
            native_function = specialize(dispatcher, arguments)
        return native_function(*arguments)

    return cast(F, call)


def _interpret[F: Callable[..., Any]](function: F) -> F:
    """Pass every integer as int64, as the compiled code does."""

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        return function(*[np.int64(value) if isinstance(value, np.integer) else value for value in arguments])

    return cast(F, call)


class _WideningDispatcher(CPUDispatcher):  # type: ignore[misc]
    """Passes every integer as int64, so that a function is compiled once and not for each field width."""

    def get_call_template(self, args: Any, kws: Any) -> Any:
        return super().get_call_template(
            tuple(map(widen_type, args)), {key: widen_type(kws[key]) for key in kws}
        )


class _DeferredLibrary(JITCodeLibrary):  # type: ignore[misc]
    """The LLVM IR of one function, which is optimized and compiled only as part of an entry point.

    Numba would do both for every function together with all that it calls, which takes ten times as long.
    """

    # Numba stores each function's Python environment in its machine code, which does not exist here.
    codegen = SimpleNamespace(set_env=lambda name, environment: None)

    def add_llvm_module(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout
        self._final_module.link_in(module)

    def finalize(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        return 0

    def _get_module_for_linking(self) -> Any:
        module = self._final_module.clone()
        libraries = list(dict.fromkeys(self._linking_libraries))
        for library in libraries:  # the list grows to all that this function calls
            if isinstance(library, _DeferredLibrary):
                libraries += [
                    callee for callee in dict.fromkeys(library._linking_libraries) if callee not in libraries
                ]
                module.link_in(library._final_module, preserve=True)
            else:
                module.link_in(library._get_module_for_linking(), preserve=True)
        for function in module.functions:
            if not function.is_declaration and function.linkage == binding.Linkage.external:
                function.linkage = binding.Linkage.linkonce_odr
        return module


class _DeferringCompiler(Compiler):  # type: ignore[misc]
    def compile_extra(self, function: Callable[..., Any]) -> Any:
        self.state.library = _DeferredLibrary(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)


class _StateType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="EngineState")


_STATE_TYPE = _StateType()
register_model(_StateType)(models.OpaqueModel)
typeof_impl.register(EngineState)(lambda value, context: _STATE_TYPE)


def _get_attribute_type(name: str) -> Any:
    element_type = numba.from_dtype(ATTRIBUTE_DTYPES[name])
    return element_type if name in SINGLE_RECORDS else types.Array(element_type, 1, "C")


@infer_getattr
class _StateAttributes(AttributeTemplate):  # type: ignore[misc]
    key = _StateType

    def generic_resolve(self, state_type: Any, name: str) -> Any:
        return _get_attribute_type(name) if name in ATTRIBUTE_DTYPES else None


@lower_getattr_generic(_StateType)  # type: ignore[untyped-decorator]
def _load_attribute(context: Any, builder: Any, state_type: Any, pointer: Any, name: str) -> Any:
    def load_directory_entry(column: int) -> Any:
        directory = builder.bitcast(pointer, _INT64.as_pointer())
        value = builder.load(builder.gep(directory, [_INT64(2 * DIRECTORY_INDEXES[name] + column)]))
        value.set_metadata("invariant.load", builder.module.add_metadata([]))  # only Python grows arrays
        return value

    attribute_type = _get_attribute_type(name)
    if name in SINGLE_RECORDS:
        return builder.inttoptr(load_directory_entry(0), context.get_value_type(attribute_type))
    array = context.make_array(attribute_type)(context, builder)
    item_size = _INT64(ATTRIBUTE_DTYPES[name].itemsize)
    populate_array(
        array,
        data=builder.inttoptr(load_directory_entry(0), array.data.type),
        shape=[load_directory_entry(1)],
        strides=[item_size],
        itemsize=item_size,
        meminfo=None,
    )
    return array._getvalue()


@unbox(_StateType)  # type: ignore[untyped-decorator]
def _unbox_state(state_type: Any, state: Any, context: Any) -> Any:
    address = context.pyapi.object_getattr_string(state, "address")
    pointer = context.pyapi.long_as_voidptr(address)
    context.pyapi.decref(address)
    return NativeValue(pointer)
