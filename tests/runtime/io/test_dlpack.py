"""Arrays that offer only DLPack. `tests/interop` has CuPy's and JAX's own."""

import numpy as np
import pytest
import torch

from support import RunsOn, assert_close, normal
from support.devices import input_addresses

NEGATE = "(float[m, n] x) => (y) { y = Neg(x) }"


class Foreign:
    def __init__(self, array):
        self.array, self.__dlpack_device__ = array, array.__dlpack_device__

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)


class Unversioned(Foreign):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__(stream=stream)


class Copyable(Foreign):
    def copy(self):
        return Foreign(self.array.copy())


@pytest.mark.parametrize("kind", [Foreign, Unversioned])
def test_a_dense_array_is_not_copied(build, kind):
    model = build(NEGATE).model
    x, addresses = torch.tensor(normal(3, 5), device=model.device), input_addresses(model)
    assert_close(model(kind(x)).cpu().numpy(), -normal(3, 5), tolerance=0)
    assert addresses == [x.data_ptr()]


@pytest.mark.parametrize("view", [np.s_[::-1], np.s_[:, ::-2], np.s_[:1, ::2], np.s_[:0, ::-1]], ids=str)
def test_a_strided_or_reversed_view_is_copied(build, view):
    x = normal(3, 5)[view]
    assert_close(build(NEGATE)(Copyable(x)).cpu().numpy(), -x, tolerance=0)


@pytest.mark.parametrize("kind", [Foreign, Unversioned])
def test_a_reversed_view_that_cannot_copy_itself_is_named(build, kind):
    with pytest.raises(TypeError, match=r"'x' cannot be taken through DLPack: it has a negative stride"):
        build(NEGATE)(kind(normal(3, 5)[::-1]))


def test_a_call_waits_before_it_gives_an_array_back(build):
    graph = "(seq(float[n]) rows, int64[1] i) => (y) { x = ConcatFromSequence<axis=0>(rows)  y = Gather(x, i) }"
    model, events = build(graph).model, []
    device, rows = RunsOn.device_of(model), [Foreign(normal(3)), Foreign(normal(3, seed=1))]
    play, wait = device.play, device.wait
    device.play = lambda *args: (events.append("play"), play(*args))[1]
    device.wait = lambda: (events.append("wait"), wait())
    assert model(rows, [4]).item() == normal(3, seed=1)[1]
    assert events[-1] == "wait"
    with pytest.raises(IndexError):
        model(rows, [6])
    assert events[-1] == "wait"


def test_half_of_the_protocol_is_named(build):
    array = Foreign(normal(3, 5))
    del array.__dlpack_device__
    with pytest.raises(TypeError, match=r"'x' cannot be taken through DLPack: it has no __dlpack_device__"):
        build(NEGATE)(array)
