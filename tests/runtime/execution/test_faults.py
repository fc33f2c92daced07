"""A bad index in any gather or scatter is an error, whether its segment is launched, captured or replayed."""

import numpy as np
import pytest

from support import normal

NODES = {
    "Gather": ("y = Gather(x, i)", "n"),
    "fused Gather": ("g = Gather(x, i)  y = Softmax(g)", "n"),
    "GatherElements": ("y = GatherElements(x, i)", "n,3"),
    "GatherND": ("y = GatherND(x, i)", "n,1"),
    "ScatterElements": ('y = ScatterElements<reduction="max">(x, i, u)', "n,3"),
    "ScatterND": ("y = ScatterND(x, i, u)", "n,1"),
}


@pytest.mark.parametrize("name", NODES)
def test_every_use_of_an_executable_raises_and_the_next_call_works(build, name):
    nodes, shape = NODES[name]
    model = build(f"(float[5,3] x, int64[{shape}] i, float[n,3] u) => (y) {{ {nodes} }}")

    def inputs(last):
        rows = np.array([0, last])
        return normal(5, 3), rows if shape == "n" else np.tile(rows[:, None], int(shape[-1])), normal(2, 3)

    for bad in (5, -6, 2**40, -(2**63)):
        with pytest.raises(IndexError, match=f"{name.split()[-1]}.*index {bad} is out of range"):
            model(*inputs(bad))
        model.check(*inputs(-1))
