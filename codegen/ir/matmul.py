"""The call of the matmul kernel, which both lowering and rewrites build."""

from .build import operand, tile
from .poly import Shape
from .tensors import Call, Tensor


def matmul_call(a: Tensor, b: Tensor, extents: Shape, shape: Shape) -> Tensor:
    """`a` seen as [batch, m, k] times the transpose of `b` seen as [batch, n, k], seen as `shape`."""
    batch, m, n, k = extents
    hooks = {"a": operand(a, batch, m, k, rereads=True), "b": operand(b, batch, n, k, rereads=True)}
    settings = {"batch": batch, "m": m, "n": n, "k": k}
    call = Call("matmul", hooks, settings, tile(batch, m, n), multiplies=a.dtype)
    return call.result("out", shape, a.dtype.accumulator)
