"""A norm between two small products loses its launch, which takes longer than its work.

The product before it stores the moments of its rows. Those after it multiply the rows as they are, by weights that have
taken in the gain, and standardize their sums. `kernels/matmul/norms.py` has the arithmetic.

This comes after types and layouts are chosen, so it changes neither.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import ml_dtypes
import numpy as np

from ...kernels.specs import MAX_FOLDED_ROW, MOMENT_COLUMNS
from ..fuse.kernels import Kernel, in_graph_order
from ..ir.build import tabulate, weight
from ..ir.dtypes import Array, DType
from ..ir.evaluate import evaluate
from ..ir.indexing import positions
from ..ir.matmul import is_in_parts
from ..ir.norms import Norm, norm_in
from ..ir.paging import release
from ..ir.scalars import Const, Expr, const
from ..ir.sizes import Index
from ..ir.tensors import KernelCall, Result, Tensor, TileFunction, Weight, tensors_in
from ..ir.terms import substitute
from .memory import MemoryPlan
from .precision import NARROW

MAX_RESULTS = 2**20
"""A product with more wants larger tiles than can hold the moments, and a launch is little beside its time."""
MAX_WEIGHTS = 2**23
"""The same holds for a product with more of these, which are often an embedding's too, and would be stored twice."""


def fold_norms(kernels: Sequence[Kernel], memory: MemoryPlan) -> list[Kernel]:
    placed = dict(enumerate(kernels))
    writers = {tensor: place for place, kernel in placed.items() for tensor in kernel.writes}
    readers: dict[Tensor, list[int]] = defaultdict(list)
    for place, kernel in placed.items():
        for tensor in kernel.reads:
            readers[tensor].append(place)
    for place, kernel in enumerate(kernels):
        if not (fold := _Fold.of(kernel, memory)) or fold.norm.x.tensor not in writers:
            continue
        before, after = writers[fold.norm.x.tensor], readers[kernel.result]
        if not (producer := fold.storing_moments(placed[before])):
            continue
        moments = producer.side_results["moments"]
        consumers = {each: found for each in after if (found := fold.taken_into(placed[each], moments))}
        if len(consumers) == len(after):
            placed |= {before: producer, **consumers}
            del placed[place]
    return [*placed.values()]


@dataclass(frozen=True)
class _Fold:
    """A kernel that only normalizes the rows of a small matrix, for other kernels of its segment."""

    kernel: Kernel
    norm: Norm
    rows: int
    cols: int
    memory: MemoryPlan

    @staticmethod
    def of(kernel: Kernel, memory: MemoryPlan) -> "_Fold | None":
        if not kernel.reduces or kernel.result in memory.outside_arena:
            return None
        rows, cols = (variable.extent for variable in kernel.variables)
        if not (isinstance(rows, int) and isinstance(cols, int) and cols % MOMENT_COLUMNS == 0):
            return None
        if rows <= 1 or rows * cols > MAX_RESULTS or cols > MAX_FOLDED_ROW:
            return None
        norm = norm_in(kernel.values[0], kernel.variables[1])
        if not (norm and norm.epsilon >= 0):
            return None
        if not (memory.loads_densely(norm.x, kernel.variables) and memory.stores_densely(kernel)):
            return None
        return _Fold(kernel, norm, rows, cols, memory)

    def storing_moments(self, product: Kernel) -> Kernel | None:
        """The kernel that computes the norm's input, with that further result. None unless it is a plain product."""
        call = self._matmul_of(product)
        if not call or product.takes_pairs or not self._has_rows(product.variables):
            return None
        if not self.memory.stores_densely(product):
            return None
        shape = 2, self.cols // MOMENT_COLUMNS, self.rows
        moments = Tensor(shape, DType.FLOAT32, Result(call), "moments", segment=product.result.segment)
        return replace(product, side_results=product.side_results or {"moments": moments})

    def taken_into(self, product: Kernel, moments: Tensor) -> Kernel | None:
        """A reader of the norm's result, made to read its input. None unless it only multiplies that by a weight."""
        call, dtype = self._matmul_of(product), self.memory.dtype(self.norm.x.tensor)
        if not call or NARROW.get(self.memory.dots[call]) is not dtype:
            return None
        a, b = product.hooks["a"], product.hooks["b"]
        if not (self._has_rows(a.axes) and all(self.memory.loads_densely(hook.body, hook.axes) for hook in (a, b))):
            return None
        if self.kernel.result in tensors_in(b.body, *product.values) or not (weights := self._weights(b, dtype)):
            return None
        (matrix, terms), renaming = weights, dict(zip(self.kernel.variables, positions(a.axes[1:]), strict=True))
        hooks = {
            "a": replace(a, body=substitute(self.norm.x, renaming)),
            "b": replace(b, body=matrix.at(positions(b.axes[1:]))),
        }
        arguments: dict[str, Tensor | Const | str] = {
            "norm": "layer" if self.norm.centers else "rms",
            "a_moments": moments,
            "norm_terms": terms,
            "epsilon": const(self.norm.epsilon, DType.FLOAT32),
        }
        origins = in_graph_order([*self.kernel.origins, *product.origins])
        return replace(product, hooks=hooks, side_arguments=arguments, origins=origins)

    def _matmul_of(self, kernel: Kernel) -> KernelCall | None:
        call = kernel.call
        is_whole = call and call.kernel == "matmul" and not any(map(is_in_parts, call.results.values()))
        return call if is_whole and kernel.segment == self.kernel.segment else None

    def _has_rows(self, tile: Sequence[Index]) -> bool:
        return [axis.extent for axis in tile] == [1, self.rows, self.cols]

    @np.errstate(all="ignore")
    def _weights(self, b: TileFunction, dtype: DType) -> tuple[Tensor, Tensor] | None:
        """`b` with the gain, and its terms. None if it is no small weight, or if `dtype` cannot hold it that way."""
        (original,), (_, width, _) = b.sources, b.extents
        if not (isinstance(original.definition, Weight) and isinstance(width, int)):
            return None
        if width * self.rows > MAX_RESULTS or not original.numel == width * self.cols <= MAX_WEIGHTS:
            return None
        matrix = original.definition.array.reshape(width, self.cols).astype(np.float32)
        release(original.definition.array)
        exact = matrix * self._vector(self.norm.gain)
        rounded = exact.astype(dtype.numpy)
        error, size = np.linalg.norm(rounded - exact, axis=1), np.linalg.norm(exact, axis=1)
        if not np.all(error <= size * ml_dtypes.finfo(dtype.numpy).eps):
            return None
        terms = [each.sum(1, np.float64) for each in (rounded, matrix * self._vector(self.norm.shift))]
        return weight(rounded, original.name), weight(np.stack(terms, dtype=np.float32), f"{original.name}_norm")

    def _vector(self, value: Expr) -> Array:
        col = self.kernel.variables[1]
        return evaluate(tabulate([self.cols], DType.FLOAT32, lambda index: substitute(value, {col: index[0]})))
