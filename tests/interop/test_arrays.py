"""CuPy's and JAX's own arrays, on a GPU."""

import cupy
import jax
import numpy as np
import pytest
import torch

from support import assert_close, normal
from support.devices import input_addresses

pytestmark = pytest.mark.gpu

LIBRARIES = {
    "CuPy": (cupy, lambda array: array.data.ptr),
    "JAX": (jax.numpy, lambda array: array.unsafe_buffer_pointer()),
}
SQUARE = "(float[m, n] x) => (y) { y = Mul(x, x) }"
SPIN = "long long end = clock64() + 200000000; while (clock64() < end); y = x"


@pytest.mark.parametrize("name", LIBRARIES)
@pytest.mark.parametrize("dtype", ["float32", "float16", "int32", "uint8", "bool"])
def test_arrays_go_in_and_come_out_without_a_copy(build, name, dtype):
    library, address_of = LIBRARIES[name]
    model = build(f"({dtype.replace('float32', 'float')}[m, n] x) => (y) {{ y = Transpose(x) }}").model
    addresses = input_addresses(model)
    for rows in (3, 3, 3, 70):  # A shape that repeats is replayed from a graph.
        values = np.abs(9 * normal(rows, 5, seed=len(addresses))).round().astype(dtype)
        x = library.asarray(values)
        y = model(x)
        assert addresses[-1] == address_of(x)
        assert address_of(back := library.from_dlpack(y)) == y.data_ptr()
        assert back.tolist() == values.T.tolist()


@pytest.mark.parametrize("view", [np.s_[::-1], np.s_[:, ::-1], np.s_[:, ::2], np.s_[1:], np.s_[:0]], ids=str)
@pytest.mark.parametrize("name", LIBRARIES)
def test_views(build, name, view):
    library, _ = LIBRARIES[name]
    y = build(SQUARE)(library.asarray(normal(4, 5))[view])
    assert_close(y.cpu().numpy(), normal(4, 5)[view] ** 2, tolerance=0)


@pytest.mark.parametrize("name", LIBRARIES)
def test_a_wrong_type_is_named(build, name):
    with pytest.raises(TypeError, match="'x' must be float32, not int32"):
        build(SQUARE)(LIBRARIES[name][0].zeros((2, 2), "int32"))


def test_cupy_may_write_on_its_own_stream_before_and_after_a_call(build):
    model, slow_copy = build(SQUARE).model, cupy.ElementwiseKernel("T x", "T y", SPIN)
    with cupy.cuda.Stream(non_blocking=True), torch.cuda.stream(torch.cuda.Stream()):
        x = cupy.zeros((4, 5), "float32")
        for turn in range(6):
            values = normal(4, 5, seed=turn)
            if turn % 2:
                slow_copy(cupy.asarray(values), x)
            else:
                x.set(values)
                torch.cuda._sleep(2 * 10**8)
            y = model(x)
            x.fill(0)
            assert_close(y.cpu().numpy(), values**2, tolerance=0)
