"""The algebra builds no dividend that overflows a kernel's 32-bit indices while every tensor is small."""

import numpy as np
import pytest

from support import normal, parse


@pytest.mark.parametrize("dims", ["n,32,h,w", "3,32,31,47"])
@pytest.mark.parametrize("parts", [2, 8])
def test_a_shuffle_of_a_flattened_picture(build, dims, parts):
    graph = f"(float[{dims}] x) => (y) {{ a = Reshape(x, apart)  b = Transpose(a)  y = Reshape(b, flat) }}"
    x = normal(3, 32, 31, 47)
    model = build(parse(graph, apart=[-1, parts], flat=[-1]))
    np.testing.assert_array_equal(model(x), x.reshape(-1, parts).T.ravel())
