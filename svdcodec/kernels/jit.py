"""How kernels are compiled and cached. This is the only module that uses numba's private API.

Kernels allocate nothing, so numba's reference counting is off. They release the GIL: callers own the threads.
"""

import os
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from llvmlite import binding
from numba import config, types
from numba.core import cgutils as cgutils
from numba.core import event
from numba.core.caching import CompileResultCacheImpl, FunctionCache, IndexDataCacheFile, UserProvidedCacheLocator
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.registry import CPUDispatcher

from svdcodec.kernels.source_digest import compute_source_digest

_HOST_LANES = 16 if binding.get_host_cpu_features().get("avx512f") else 8
FLOAT32_LANES = {"8": 8, "16": 16}.get(os.environ.get("SVDI_FLOAT32_LANES", ""), _HOST_LANES)
"""The float32 lanes of one register. No result depends on it; the variable lets tests check both widths."""
IS_BOUNDS_CHECKED = bool(config.BOUNDSCHECK)  # type: ignore[attr-defined]

_OPTIONS = {"nopython": True, "nogil": True, "_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
_CORRUPT_CACHE_ERRORS = (EOFError, pickle.UnpicklingError)


class _CompileNotice(event.Listener):
    """Tells a user at a terminal, once, why the first run is slow."""

    is_printed = False

    def on_start(self, compile_event: event.Event) -> None:
        if not self.is_printed and compile_event.data["dispatcher"].py_func.__module__.startswith("svdcodec."):
            self.is_printed = True
            if sys.stderr and sys.stderr.isatty():
                print("svdcodec: compiling for this machine; later runs start at once", file=sys.stderr)

    def on_end(self, compile_event: event.Event) -> None:
        pass


event.register("numba:compile", _CompileNotice())


class _CacheFile(IndexDataCacheFile):
    """Treats a corrupt index or data file as a cache miss, so that the next save replaces it."""

    def exists(self) -> bool:
        return os.path.exists(self._index_path)

    def _load_index(self) -> Any:
        with suppress(*_CORRUPT_CACHE_ERRORS):
            return super()._load_index()
        return {}

    def _load_data(self, name: str) -> Any:
        with suppress(*_CORRUPT_CACHE_ERRORS):
            return super()._load_data(name)
        return None


class _PrebuiltCacheLocator(UserProvidedCacheLocator):
    """Also accepts a NUMBA_CACHE_DIR that is filled but read-only, as in a container image."""

    def ensure_cache_path(self) -> None:
        if not os.path.isdir(self.get_cache_path()):
            super().ensure_cache_path()


class _CacheImpl(CompileResultCacheImpl):
    _locator_classes: Any = (_PrebuiltCacheLocator, *CompileResultCacheImpl._locator_classes)


class _KernelCache(FunctionCache):
    _impl_class = _CacheImpl

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        # numba checks only a kernel's own file, so after an upgrade it would keep stale code from the others.
        digest = compute_source_digest(Path(function.__code__.co_filename))
        variant = f"{digest}-{FLOAT32_LANES}{'-checked' * IS_BOUNDS_CHECKED}"
        self._cache_file = _CacheFile(self.cache_path, f"{self._impl.filename_base}-{variant}", variant)

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        # numba would first import all its lowering rules, and scipy. Only compiling needs them, and it loads them.
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, target_context)

    def _guard_against_spurious_io_errors(self) -> Any:
        return suppress(OSError)  # a full disk need not stop the work


class _KernelLibrary(JITCodeLibrary):
    """Runs LLVM's pipeline once. numba adds two more, to prune reference counts that kernels do not have."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self.codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass_manager, pass_builder = self.codegen._module_pass_manager()
        pass_manager.run(self._final_module, pass_builder)


class _HelperLibrary(_KernelLibrary):
    """LLVM IR that is only linked into kernels, which then optimize it and generate its machine code."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _KernelCompiler(Compiler):
    def compile_extra(self, function: Callable[..., Any]) -> Any:
        self.state.library = _KernelLibrary(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)


class _HelperCompiler(Compiler):
    def compile_extra(self, function: Callable[..., Any]) -> Any:
        self.state.library = _HelperLibrary(self.state.targetctx.codegen(), function.__qualname__)
        self.state.flags.no_compile = True
        return super().compile_extra(function)


class _MonomorphicDispatcher(CPUDispatcher):
    """Skips numba's dispatch, which takes 15 µs to type a tile. With bounds checks on, it checks the types."""

    entry_point: Callable[..., Any] | None = None

    def __call__(self, *args: Any) -> Any:
        if self.entry_point:
            return self.entry_point(*args)
        result = super().__call__(*args)
        (overload,) = self.overloads.values()
        if not IS_BOUNDS_CHECKED:
            self.entry_point = overload.entry_point  # type: ignore[attr-defined]
        return result


def kernel(function: Callable[..., Any], dispatcher_class: type[CPUDispatcher] = CPUDispatcher) -> Any:
    """Decorate a function that Python calls. It is compiled on first use and cached on disk."""
    dispatcher: Any = dispatcher_class(function, targetoptions=dict(_OPTIONS), pipeline_class=_KernelCompiler)
    with suppress(RuntimeError):  # no cache directory is writable
        dispatcher._cache = _KernelCache(function)
    return dispatcher


def monomorphic_kernel(function: Callable[..., Any]) -> Any:
    """Decorate a kernel that every caller gives the same types, down to each array's dtype, rank and layout."""
    return kernel(function, _MonomorphicDispatcher)


def is_cache_writable(dispatcher: Any) -> bool:
    directory = dispatcher.stats.cache_path
    return directory is not None and os.access(directory, os.W_OK)


def is_cached(dispatcher: Any) -> bool:
    """Return whether a kernel has been compiled from its current source, in this process or in an earlier one."""
    cache = dispatcher._cache
    return bool(dispatcher.overloads) or (isinstance(cache, _KernelCache) and cache._cache_file.exists())


def _widen_type(numba_type: Any) -> Any:
    if isinstance(numba_type, types.Tuple | types.UniTuple):
        return types.BaseTuple.from_types([_widen_type(member) for member in numba_type])
    return types.int64 if isinstance(numba_type, types.Integer) else types.unliteral(numba_type)


class _HelperDispatcher(CPUDispatcher):
    def add_overload(self, result: Any) -> None:
        # Without machine code there is no entry point, which numba needs only as a key.
        self.targetctx.insert_user_function(result.fndesc, result.fndesc, [result.library])
        self.overloads[tuple(result.signature.args)] = result._replace(entry_point=result.fndesc)

    def get_call_template(self, args: Any, kws: Any) -> Any:
        # numba would compile again for each constant and each integer width that a caller passes.
        return super().get_call_template(tuple(map(_widen_type, args)), kws)


def helper(function: Callable[..., Any], **options: bool) -> Any:
    """Decorate a function that only kernels call. Its integer arguments are int64."""
    target_options = {"no_cpython_wrapper": True} | _OPTIONS | options
    return _HelperDispatcher(function, targetoptions=target_options, pipeline_class=_HelperCompiler)


def inline(function: Callable[..., Any]) -> Any:
    """Decorate a helper that is always inlined."""
    return helper(function, forceinline=True)
