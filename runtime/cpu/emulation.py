"""Triton's interpreter, made to run ordinary `@triton.jit` kernels and to answer as a GPU does.

Triton offers its interpreter only for a whole process, and leaves out libdevice and narrow floats. So
this file leans on its private names, and the tests run it under each version that we support.
"""

import dataclasses
import functools
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
import triton.language as tl
from triton.language import core, target_info  # noqa: F401  (Triton looks for `tl` and `core` among these globals)
from triton.language.extra import libdevice
from triton.runtime import interpreter
from triton.runtime.jit import JITFunction

from ..forking import FORK_LOCK, after_fork

Ranges = list[tuple[int, int]]

_SAME_NAMES = "acos acosh asin asinh atan atanh cosh expm1 fmod log1p pow rint sinh tan tanh".split()
_LIBDEVICE = {name: getattr(np, name) for name in _SAME_NAMES} | {"sub_rn": np.subtract, "fast_dividef": np.divide}
"""The functions that kernels take from libdevice, with NumPy's for each."""

_E4M3 = torch.arange(256, dtype=torch.uint8, device="cpu").view(torch.float8_e4m3fn).float().numpy()

_builder = interpreter.interpreter_builder


def interpret(kernel: Any, programs: int, args: Sequence[Any], options: Mapping[str, Any]) -> None:
    """Run a kernel, inside `emulating()`."""
    keywords = {name: value for name, value in options.items() if name in kernel.arg_names}
    constants = {parameter.name for parameter in kernel.params if parameter.is_constexpr}
    given = dict(zip(kernel.arg_names, args, strict=False)) | keywords
    values = {name: value if name in constants else _as_argument(value) for name, value in given.items()}
    function = _interpreted(kernel.fn, kernel.src)
    _builder.set_grid_dim(programs, 1, 1)
    for program in range(programs):
        _builder.set_grid_idx(program, 0, 0)
        function(**values)


@functools.cache
def _interpreted(function: Any, source: str) -> Any:
    """The function, rewritten for the interpreter from its source as imported. The file may have changed since."""
    rewriter, code = interpreter.FunctionRewriter(function), function.__code__
    rewriter.filename, rewriter.def_file_lineno = code.co_filename, code.co_firstlineno + 1  # After its decorator.
    return rewriter._compile_and_exec(rewriter._transform_ast(source))


def _as_argument(value: Any) -> Any:
    if isinstance(value, tuple):
        return tl.tuple([_as_argument(item) for item in value])
    # The compiler makes a literal a tensor when it is unpacked; the interpreter would leave it half of each.
    return interpreter._implicit_cvt(value.value if isinstance(value, tl.constexpr) else value)


@contextmanager
def emulating() -> Iterator[Ranges]:
    """Patch Triton for interpreting. Kernels may touch only the address ranges in the list that this yields."""
    allowed: Ranges = []
    undo = ExitStack()
    try:
        with FORK_LOCK:
            after_fork(undo, ExitStack.close)
            _patch(undo, allowed)
        with np.errstate(all="ignore"), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "All-NaN")
            yield allowed
    finally:
        with FORK_LOCK:
            undo.close()


def _patch(undo: ExitStack, allowed: Ranges) -> None:
    undo.callback(interpreter._patch_lang(interpret).restore)
    ours = interpreter._LangPatchScope()
    undo.callback(ours.restore)
    _call_helpers_in_place(ours)
    _add_libdevice(ours)
    _add_narrow_floats(ours)
    _fix_arithmetic(ours)
    _fix_comparisons(ours)
    _check_accesses(ours, allowed)
    ours.set_attr(tl.tensor, "__index__", lambda self: self.handle.data.item())
    ours.set_attr(_builder, "get_all_ones_value", _all_ones)
    ours.set_attr(_builder, "options", dataclasses.replace(_builder.options, sanitize_overflow=False))
    ours.set_attr(target_info, "current_target", lambda: None)


def _all_ones(dtype: Any) -> Any:
    """Replaces Triton's function, which overflows on unsigned types."""
    return interpreter.TensorHandle(~np.zeros(1, interpreter._get_np_dtype(dtype)), dtype.scalar)


def _call_helpers_in_place(patches: Any) -> None:
    def call(function: Any, *args: Any, **kwargs: Any) -> Any:
        return _interpreted(function.fn, function.src)(*args, **kwargs)

    def as_method(function: Any) -> Callable[..., Any]:
        return lambda *args, **kwargs: call(function, *args, **kwargs)

    patches.set_attr(JITFunction, "__call__", call)
    for name, member in list(vars(tl.tensor).items()):
        if isinstance(member, JITFunction):
            patches.set_attr(tl.tensor, name, as_method(member))


def _add_libdevice(patches: Any) -> None:
    def apply(function: Any, *args: Any) -> Any:
        semantic = interpreter.interpreter_semantic
        first, *others = map(semantic.to_tensor, args)
        if others:
            first, others[0] = semantic.broadcast_impl_value(first, others[0])
        result = function(*(each.handle.data for each in (first, *others)))
        return tl.tensor(interpreter.TensorHandle(result, first.dtype), first.type)

    for name, function in _LIBDEVICE.items():
        patches.set_attr(libdevice, name, functools.partial(apply, function))


def _add_narrow_floats(patches: Any) -> None:
    """Kernels only load, convert, multiply and store bfloat16, and only load and multiply float8."""
    cast, dot = _builder.cast_impl, _builder.create_dot

    def widened(value: Any) -> Any:
        if value.dtype.scalar == tl.float8e4nv:
            return interpreter.TensorHandle(_E4M3[value.data], tl.float32)
        if value.dtype.scalar != tl.bfloat16:
            return value
        return interpreter.TensorHandle((value.data.astype(np.uint32) << 16).view(np.float32), tl.float32)

    def convert(value: Any, to: Any, *_: Any) -> Any:
        if to.scalar != tl.bfloat16:
            return cast(widened(value), to)
        real = widened(value).data.astype(np.float32)
        bits = real.view(np.uint32)
        nearest_even = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
        return interpreter.TensorHandle(np.where(np.isnan(real), 0x7FC0, nearest_even).astype(np.uint16), tl.bfloat16)

    patches.set_attr(_builder, "cast_impl", convert)
    patches.set_attr(_builder, "create_fp_to_fp", convert)
    patches.set_attr(_builder, "create_dot", lambda a, b, *rest: dot(widened(a), widened(b), *rest))


def _fix_arithmetic(patches: Any) -> None:
    """Triton rounds a fused multiply-add twice, and up to 3.7 it keeps a NaN that `tl.maximum` should drop."""

    def fma(x: Any, y: Any, z: Any) -> Any:
        return interpreter.TensorHandle(_fma(x.data, y.data, z.data), z.dtype)

    patches.set_attr(_builder, "create_fma", fma)
    patches.set_attr(_builder, "create_maxnumf", lambda x, y: _builder.binary_op(x, y, np.fmax))


def _fma(x: Any, y: Any, z: Any) -> Any:
    """A float64 holds a product of float32s. An inexact sum is made odd, so that it cannot pass for a tie."""
    product = x.astype(np.float64) * y
    total = product + z
    of_z = total - product
    error = (product - (total - of_z)) + (z - of_z)  # Knuth's two-sum.
    needs_step = (np.abs(error) > 0) & (total.view(np.int64) % 2 == 0) & (z.dtype != np.float64)
    return np.where(needs_step, np.nextafter(total, error * np.inf), total).astype(z.dtype)


def _fix_comparisons(patches: Any) -> None:
    """Triton gives a comparison its operands' type, so a scalar result stops being a bool when it is broadcast."""
    operate = _builder.binary_op

    def binary_op(left: Any, right: Any, operation: Any) -> Any:
        result = operate(left, right, operation)
        return interpreter.TensorHandle(result.data, tl.int1) if result.data.dtype == bool else result

    patches.set_attr(_builder, "binary_op", binary_op)


def _check_accesses(patches: Any, allowed: Ranges) -> None:
    load, store = _builder.create_masked_load, _builder.create_masked_store
    update, swap = _builder.create_atomic_rmw, _builder.create_atomic_cas

    def check(pointers: Any, mask: Any) -> None:
        live = pointers.data[np.broadcast_to(mask, pointers.data.shape).astype(bool, copy=False)]
        if not live.size:
            return
        first, last = int(live.min()), int(live.max())
        if any(start <= first and last < end for start, end in allowed):
            return
        # The lanes of a concatenation's load lie in several tensors.
        if not np.any([(start <= live) & (live < end) for start, end in allowed], axis=0).all():
            raise RuntimeError("a kernel touched memory outside its tensors")

    def checked_load(pointers: Any, mask: Any, *rest: Any, **options: Any) -> Any:
        check(pointers, mask.data)
        return load(pointers, mask, *rest, **options)

    def checked_store(pointers: Any, value: Any, mask: Any, *rest: Any, **options: Any) -> Any:
        check(pointers, mask.data)
        return store(pointers, value, mask, *rest, **options)

    def checked_update(operation: Any, pointers: Any, value: Any, mask: Any, *rest: Any) -> Any:
        check(pointers, mask.data)
        return update(operation, pointers, value, mask, *rest)

    def checked_swap(pointers: Any, *rest: Any) -> Any:
        check(pointers, True)
        return swap(pointers, *rest)

    patches.set_attr(_builder, "create_atomic_rmw", checked_update)
    patches.set_attr(_builder, "create_atomic_cas", checked_swap)
    patches.set_attr(_builder, "create_masked_load", checked_load)
    patches.set_attr(_builder, "create_masked_store", checked_store)
