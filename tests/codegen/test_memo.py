"""The size algebra remembers its proofs for as long as they hold, and no longer."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextvars import Context

from onnx2triton.codegen.ir import bounds
from onnx2triton.codegen.ir.bounds import at_most
from onnx2triton.codegen.ir.memo import memoizing
from onnx2triton.codegen.ir.scalars import less
from onnx2triton.codegen.ir.sizes import Dim, Knowledge, floordiv
from onnx2triton.codegen.lower.scope import Scope


def test_each_thread_proves_a_fact_once(monkeypatch):
    n, proofs, prove = Dim("n", Knowledge()).size, [], bounds._prove
    monkeypatch.setattr(bounds, "_prove", lambda size, steps: proofs.append(size) or prove(size, steps))
    with memoizing(), ThreadPoolExecutor(1) as other:
        assert at_most(n, 2 * n) and at_most(n + 1, 2 * n + 1)
        assert proofs == [n]
        assert other.submit(Context().run, at_most, n, 2 * n).result()
        assert proofs == [n, n]


@memoizing()
def test_what_a_branch_learns_holds_only_inside_it():
    scope = Scope()
    n = scope.new_dim("n").size
    assert floordiv(n, 8) != 0
    with scope.nested():
        scope.require(less(n, 8), "a short axis")
        assert floordiv(n, 8) == 0
    assert floordiv(n, 8) != 0


def test_nothing_is_kept_after_a_compile():
    with memoizing():
        dim = Dim("n", Knowledge())
        assert at_most(floordiv(dim.size, 2), dim.size)
    knowledge = weakref.ref(dim.known)
    del dim
    while gc.collect():
        pass
    assert knowledge() is None
