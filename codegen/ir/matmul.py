"""The call of the matmul kernel and its 8-bit operands, which both lowering and rewrites build."""

from .build import operand, tabulate, tile
from .dtypes import DType
from .indexing import positions
from .poly import Shape, Size
from .scalars import Expr, reinterpret
from .tensors import KernelCall, Pointwise, Tensor, call_of


def matmul_call(a: Tensor, b: Tensor, extents: Shape, shape: Shape) -> Tensor:
    """`a` seen as [batch, m, k] times the transpose of `b` seen as [batch, n, k], seen as `shape`."""
    batch, m, n, k = extents
    hooks = {"a": operand(a, batch, m, k, rereads=True), "b": operand(b, batch, n, k, rereads=True)}
    settings = {"batch": batch, "m": m, "n": n, "k": k}
    call = KernelCall("matmul", hooks, settings, tile(batch, m, n), multiplies=a.dtype)
    return call.result("out", shape, a.dtype.accumulator)


def is_in_parts(tensor: Tensor) -> bool:
    """Whether it holds the parts of a product's sums along its first axis, as `rewrite/parts.py` leaves them."""
    return (call := call_of(tensor, "matmul")) is not None and "parts" in call.settings


def centered(total: Expr, a_sum: Expr, excess: Expr | None, a_zero: Expr | None, b_zero: Expr | None, k: Size) -> Expr:
    """The sum of `k` terms `(a - a_zero) * (b - b_zero)`, from the sums of `a * b` and `a`.

    `excess` is `a_zero` times the sum of `b`, which usually folds into a weight.
    """
    if b_zero is not None:
        total -= b_zero * (a_sum if a_zero is None else a_sum - a_zero * k)
    return total if excess is None else total - excess


def less_128(x: Tensor) -> Tensor:
    """A uint8 tensor as int8, the only integer type that tensor cores multiply."""
    return tabulate(x.shape, DType.INT8, lambda index: _signed(x.at(index)))


def before_less_128(tensor: Tensor) -> Tensor | None:
    """The tensor that `less_128` made this one of."""
    if isinstance(own := tensor.definition, Pointwise) and len(own.sources) == 1 and tensor.dtype is DType.INT8:
        (x,) = own.sources
        is_alike = (x.shape, x.dtype) == (tensor.shape, DType.UINT8)
        return x if is_alike and own.body is _signed(x.at(positions(own.axes))) else None
    return None


def _signed(code: Expr) -> Expr:
    return reinterpret(code ^ 128, DType.UINT8, DType.INT8)
