"""Tensors of more than 2^31 elements, and batches past the limits of a grid."""

import numpy as np
import pytest
import torch

from support import normal, parse

pytestmark = pytest.mark.gpu

ROWS = 2**21 + 5
"""Of 1,024 elements."""


@pytest.fixture(autouse=True)
def _free_memory():
    yield
    torch.cuda.empty_cache()


def marked(dtype):
    x = torch.zeros(ROWS, 1024, dtype=dtype, device="cuda")
    x[0, 3], x[2**20 + 1, 5], x[-1, -1] = 2, 3, 7
    return x


def test_elementwise_and_reduction(build):
    model = build(parse("(uint8[n,1024] x) => (y, z) { y = BitwiseNot(x)  z = ReduceMax(x, axes) }", axes=[1]))
    x = marked(torch.uint8)
    y, z = model(x)
    assert torch.equal(y, ~x)
    assert torch.equal(z, x.amax(1, keepdim=True))


def test_gather_from_one_and_into_one(build):
    model, x = build("(uint8[n,1024] x, int64[m] i) => (y) { y = Gather(x, i) }"), marked(torch.uint8)
    assert torch.equal(model(x, torch.arange(ROWS - 1, -1, -1, device="cuda")), x.flip(0))


def test_matmul_between_two(build):
    w = np.eye(1024, dtype=np.float16)[::-1].copy()
    graph = (
        "(float16[n,1024] x) => (y) { a = MatMul(x, w)  b = Relu(a)  c = MatMul(b, w)  d = Abs(c)  y = MatMul(d, w) }"
    )
    x = marked(torch.float16)
    with build(parse(graph, w=w)).model as model:
        assert torch.equal(model(x), x.flip(1))


def test_a_batch_of_100_000(build):
    graph = """(float[b,4,16] q, float[b,16,5] k) => (y, top, at, running, filtered) {
        scores = MatMul(q, k)  p = Softmax(scores)  v = Transpose<perm=[0,2,1]>(k)  y = MatMul(p, v)
        products = MatMul(v, k)  top, at = TopK(products, one)  running = CumSum(q, axis)  filtered = Conv(q, w)
    }"""
    model = build(parse(graph, one=[1], axis=2, w=normal(8, 4, 3)))
    model.check(np.round(4 * normal(100_000, 4, 16)) / 8, np.round(4 * normal(100_000, 16, 5)) / 8)
