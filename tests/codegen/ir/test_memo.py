"""The size algebra remembers its proofs for as long as they hold, and no longer."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextvars import Context

from onnx2triton.codegen.ir import bounds
from onnx2triton.codegen.ir.bounds import at_most
from onnx2triton.codegen.ir.dtypes import DType
from onnx2triton.codegen.ir.memo import memoizing
from onnx2triton.codegen.ir.scalars import less, number
from onnx2triton.codegen.ir.sizes import Dim, Index, Knowledge, Quotient, floordiv
from onnx2triton.codegen.lower.scope import Scope


def test_each_thread_proves_a_fact_once(monkeypatch):
    n, proofs, prove = Dim("n", Knowledge()).size, [], bounds._prove
    monkeypatch.setattr(bounds, "_prove", lambda size, steps: proofs.append(size) or prove(size, steps))
    with memoizing(), ThreadPoolExecutor(1) as other:
        half = Quotient(n, 2).size
        assert at_most(half, n) and at_most(half + 1, n + 1)
        assert proofs.count(n - half) == 1
        assert other.submit(Context().run, at_most, half, n).result()
        assert proofs.count(n - half) == 2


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


def test_what_an_example_shows_to_be_false_takes_no_proof(monkeypatch):
    n = Dim("n", Knowledge()).size
    place = Index("i", floordiv(n + 1, 2)).size
    assert at_most(2 * place, n - 1)
    monkeypatch.setattr(bounds, "_prove", None)
    assert not at_most(2 * place + 1, n - 1) and not at_most(1, place)


@memoizing()
def test_zeros_of_either_sign_stay_apart():
    x = number(Dim("n", Knowledge()).size, DType.FLOAT32)
    assert x * 0.0 is not x * -0.0
