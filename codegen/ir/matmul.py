"""The call of the matmul kernel and its 8-bit operands, which both lowering and rewrites build."""

from .build import operand, tabulate, tile
from .dtypes import DType
from .poly import Shape
from .scalars import reinterpret
from .tensors import Call, Tensor


def matmul_call(a: Tensor, b: Tensor, extents: Shape, shape: Shape) -> Tensor:
    """`a` seen as [batch, m, k] times the transpose of `b` seen as [batch, n, k], seen as `shape`."""
    batch, m, n, k = extents
    hooks = {"a": operand(a, batch, m, k, rereads=True), "b": operand(b, batch, n, k, rereads=True)}
    settings = {"batch": batch, "m": m, "n": n, "k": k}
    call = Call("matmul", hooks, settings, tile(batch, m, n), multiplies=a.dtype)
    return call.result("out", shape, a.dtype.accumulator)


def less_128(x: Tensor) -> Tensor:
    """A uint8 tensor as int8, the only whole type that tensor cores multiply."""
    return tabulate(x.shape, DType.INT8, lambda index: reinterpret(x.at(index) ^ 128, DType.UINT8, DType.INT8))
