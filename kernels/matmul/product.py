"""One call of `matmul`, as its kernels' launchers take it."""

from collections.abc import Container
from dataclasses import dataclass
from functools import cached_property

import torch

from ..core.dense import Operand, load_dense, load_dense_e4m3, loader, storer
from ..core.dots import DOTS, Dot
from ..core.launch import Extent, Hook, Recorder, TensorRef, capacity
from ..core.tma import suits_tma
from .norms import FoldedNorm
from .tiles import Problem


@dataclass(frozen=True)
class Product:
    a: Operand
    b: Operand
    out: Operand
    residual: TensorRef | None
    extents: tuple[Extent, Extent, Extent, Extent]
    """The batch, `m`, `n` and `k`."""
    dot: str
    epilogue: Hook
    shrink: int
    """The epilogue makes one column of each so many."""
    parts: int
    """How many stretches of the inner axis each have a result of their own."""
    norm: FoldedNorm | None
    moments: TensorRef | None
    """Where to store those of the result's rows."""

    @cached_property
    def matrices(self) -> tuple[tuple[Operand, Extent], ...]:
        """`a`, `b` and `out`, each with the length of its rows."""
        _, _, n, k = self.extents
        return (self.a, k), (self.b, k), (self.out, n if self.shrink == 1 else capacity(n) // self.shrink)

    @cached_property
    def hooks(self) -> tuple[Hook, Hook, Hook, Hook]:
        """The loaders of `a` and `b`, the epilogue, and the storer."""
        (_, m, n, k), load = self.extents, load_dense_e4m3 if self.dot == "fp8" else load_dense
        store = storer(self.out, m, self.matrices[2][1])
        return loader(self.a, m, k, load), loader(self.b, n, k, load), self.epilogue, store

    @property
    def folds_norm(self) -> bool:
        return self.norm is not None or self.moments is not None

    @property
    def kinds(self) -> list[str]:
        """What else tells its problem from another's, for tuning."""
        return ["norm"] * self.folds_norm + [f"{self.parts} parts"] * (self.parts > 1)

    def moved_by_tma(self, recorder: Recorder) -> list[bool]:
        """For each of the `matrices`, whether TMA can move it, and that is worth it."""
        pairs = zip(self.matrices, _tma_types(DOTS[self.dot]), strict=True)
        a, b, out = (self.extents[0] == 1 and suits_tma(recorder, *matrix, dtypes) for matrix, dtypes in pairs)
        return [a, b, out and self.parts == 1]

    def problem(self, tma_operands: int) -> Problem:
        (load_a, load_b, _, store), how, k = self.hooks, DOTS[self.dot], self.extents[3]
        batch, m, n, depth = map(capacity, self.extents)
        return Problem(
            *(batch, m, n, depth),
            dot=how,
            a_bytes=max(how.bytes, load_a.widest),
            b_bytes=max(how.bytes, load_b.element_bytes),
            tma_operands=tma_operands,
            out_bytes=max(1, store.widest // self.shrink),
            streams=len(self.epilogue.streams),
            has_residual=self.residual is not None,
            is_hooked=isinstance(self.a, Hook),
            loads_singly=isinstance(self.a, Hook) and isinstance(k, int) and k % 32 > 0,
            parts=self.parts,
            folds_norm=self.folds_norm,
        )


def _tma_types(how: Dot) -> tuple[Container[torch.dtype], ...]:
    """Those in which it is worth moving `a`, `b` and `out`."""
    if how.bytes == 1:
        codes = torch.int8, torch.uint8
        return codes, codes, (*codes, torch.float16, torch.bfloat16)
    return ([how.storage] * (how.bytes == 2),) * 3
