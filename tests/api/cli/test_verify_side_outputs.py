"""`verify` tells the results of one kernel apart."""

import pytest

from support import normal, parse

RESIDUAL = parse(
    """(float[n,8] x, float[n,8] skip) => (y, z) {
        ["residual"] total = Add(x, skip)  ["norm"] normed = Softmax(total)  ["project"] p = MatMul(normed, w)
        ["angle"] angle = Add(p, total)  ["cos"] y = Cos(angle)  ["sin"] z = Sin(angle)
    }""",
    w=normal(8, 8),
)


def test_kernels_with_several_results_match(package, run):
    pair = package(RESIDUAL)
    assert run("verify", *pair, "--json").json["matches"]
    assert len(run("inspect", pair.folder, "--json").json["launches"]) == 3


@pytest.mark.parametrize(
    ("old", "new", "node"),
    [
        ("x + skip", "x - skip", "residual"),
        ("tl.exp(", "tl.exp2(", "norm"),
        ("tl.cos(", "tl.exp(", "cos"),
        ("tl.sin(", "tl.exp(", "sin"),
    ],
)
def test_a_fault_is_traced_to_the_first_result_that_it_spoils(package, run, old, new, node):
    pair = package(RESIDUAL)
    pair.edit("fused.py", old, new)
    assert run("verify", *pair, "--json").json["culprit"]["node"]["name"] == node
