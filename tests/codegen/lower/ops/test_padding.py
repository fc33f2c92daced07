import numpy as np
import pytest

from onnx2triton import CompileError
from support import normal, parse

MODES = ["constant", "edge", "reflect", "wrap"]


def numpy_pad(x, pads, mode):
    pairs = np.reshape(pads, (2, -1)).T
    kept = x[tuple(slice(max(-b, 0), n + min(a, 0)) for (b, a), n in zip(pairs, x.shape, strict=True))]
    return np.pad(kept, np.maximum(pairs, 0), mode)


@pytest.mark.parametrize("mode", MODES)
def test_pads_at_run_time_may_crop_and_may_pass_the_axis(build, mode):
    model = build(f'(float[a,b] x, int64[4] pads) => (y) {{ y = Pad<mode="{mode}">(x, pads) }}')
    for shape, pads in [((37, 45), [2, 3, 1, 0]), ((9, 5), [-2, 11, 3, -1]), ((1, 3), [2, 0, 2, 7])]:
        x = normal(*shape)
        np.testing.assert_array_equal(model(x, np.array(pads)), numpy_pad(x, pads, mode))


@pytest.mark.parametrize("mode", MODES)
def test_fixed_pads_on_chosen_axes(build, mode):
    graph = f'(int32[n,7,40] x) => (y) {{ y = Pad<mode="{mode}">(x, pads, "", axes) }}'
    x = np.arange(3 * 7 * 40, dtype=np.int32).reshape(3, 7, 40)
    y = build(parse(graph, pads=[3, -1, 2, 4], axes=[-1, 1]))(x)
    np.testing.assert_array_equal(y, numpy_pad(x, [0, -1, 3, 0, 4, 2], mode))


def test_pads_as_attributes_around_an_empty_tensor(build):
    model = build(parse("(float[a,b] x) => (y) { y = Pad<pads=[1,2,0,3], value=1.5>(x) }", opset=7))
    model.check(normal(5, 6))
    assert model(normal(0, 1)).tolist() == [[1.5] * 6]


def test_pads_that_leave_nothing_are_refused(build):
    with pytest.raises(ValueError, match="remove no more than the whole axis"):
        build("(float[n] x, int64[2] pads) => (y) { y = Pad(x, pads) }")(normal(3), np.array([-2, -2]))
    model = build('(float[n] x, int64[2] pads) => (y) { y = Pad<mode="edge">(x, pads) }')
    for pads in ([-2, -2], [-3, 2]):
        with pytest.raises(ValueError, match="a non-empty axis to pad"):
            model(normal(3), np.array(pads))
    with pytest.raises(CompileError, match="two pads for each of"):
        build("(float[n] x, int64[3] pads) => (y) { y = Pad(x, pads) }")


def test_center_crop_pad_rounds_towards_the_front(build):
    model = build("(float[h,w,3] x, int64[2] shape) => (y) { y = CenterCropPad<axes=[0,1]>(x, shape) }")
    model.check(normal(20, 7, 3), np.array([9, 40]))


def test_triangles_and_diagonals(build):
    graph = """(float[b,r,c] x, int64 k, float[r,c] like) => (upper, lower, eye) {
        upper = Trilu(x, k)  lower = Trilu<upper=0>(x)  eye = EyeLike<k=-2, dtype=7>(like)
    }"""
    model = build(graph)
    for k in (-3, 50):
        model.check(normal(2, 33, 21), np.array(k), normal(33, 21))


def test_blocks_move_between_depth_and_space(build):
    graph = """(float[n,c,h,w] x) => (dcr, crd, deep) {
        dcr = DepthToSpace<blocksize=3>(x)  crd = DepthToSpace<blocksize=3, mode="CRD">(x)
        deep = SpaceToDepth<blocksize=2>(x)
    }"""
    model = build(graph)
    model.check(normal(2, 18, 6, 10))
    with pytest.raises(ValueError, match="a multiple of 2"):
        model(normal(2, 18, 5, 10))


def test_sequences_reverse_up_to_their_lengths(build):
    model = build("(float[t,b,5] x, int64[b] lengths) => (y) { [flip] y = ReverseSequence(x, lengths) }")
    model.check(normal(30, 4, 5), np.array([30, 1, 17, 0]))
    with pytest.raises(IndexError, match="flip"):
        model(normal(30, 1, 5), np.array([31]))
