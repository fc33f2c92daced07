import numpy as np
import pytest

from support import assert_close, normal, parse


def parameters(*shape):
    named = {name: normal(*shape, seed=seed) for seed, name in enumerate(["gain", "shift", "mean"], 1)}
    return {**named, "variance": np.exp(normal(*shape))}


@pytest.mark.parametrize(
    "node",
    [
        "InstanceNormalization<epsilon=0.01>(x, gain, shift)",
        "GroupNormalization<num_groups=3>(x, gain, shift)",
        "BatchNormalization(x, gain, shift, mean, variance)",
        "MeanVarianceNormalization(x)",
        "LpNormalization<axis=1>(x)",
        "LpNormalization<axis=-2, p=1>(x)",
        "LRN<size=5, alpha=0.3, bias=2.0>(x)",
        "Hardmax<axis=2>(x)",
    ],
)
def test_each_is_one_launch_with_dynamic_dims(build, node):
    model = build(parse(f"(float[n,6,h,w] x) => (y) {{ y = {node} }}", **parameters(6)))
    model.check(normal(3, 6, 19, 23) + 1)
    assert model(normal(0, 6, 2, 2)).shape == (0, 6, 2, 2)
    assert len(model.launchers) == 1


def test_group_norm_had_a_scale_for_each_group_at_opset_18(build):
    graph = "(float[n,6,t] x) => (y) { y = GroupNormalization<num_groups=2>(x, gain, shift) }"
    x, named = normal(3, 6, 11), parameters(2)
    groups = x.reshape(3, 2, 33)
    standard = (groups - groups.mean(2, keepdims=True)) / np.sqrt(groups.var(2, keepdims=True) + 1e-5)
    expected = standard * named["gain"][:, None] + named["shift"][:, None]
    assert_close(build(parse(graph, opset=18, **named))(x), expected.reshape(x.shape))


@pytest.mark.parametrize(
    ("opset", "results", "attribute"), [(15, "y, a, b", ", training_mode=1"), (9, "y, a, b, c, d", "")]
)
def test_batch_norm_in_training(build, opset, results, attribute):
    node = f"{results} = BatchNormalization<momentum=0.75{attribute}>(x, gain, shift, mean, variance)"
    x, named = normal(4, 5, 37), parameters(5)
    mean, variance = x.mean((0, 2)), x.var((0, 2))
    y = (x - mean[:, None]) / np.sqrt(variance[:, None] + 1e-5) * named["gain"][:, None] + named["shift"][:, None]
    expected = [y, named["mean"] * 0.75 + mean / 4, named["variance"] * 0.75 + variance / 4, mean, variance]
    model = build(parse(f"(float[n,5,t] x) => ({results}) {{ {node} }}", opset=opset, **named))
    for actual, wanted in zip(model(x), expected, strict=False):
        assert_close(actual, wanted)


def test_batch_norm_with_statistics_for_each_place_at_opset_7(build):
    graph = "(float[n,3,7] x) => (y) { y = BatchNormalization<spatial=0>(x, gain, shift, mean, variance) }"
    build(parse(graph, opset=7, **parameters(3, 7))).check(normal(2, 3, 7))


def test_hardmax_saw_a_matrix_before_opset_13_and_takes_the_first_of_a_tie(build):
    build(parse("(float[n,3,t] x) => (y) { y = Hardmax(x) }", opset=11)).check(normal(9, 3, 5).round())


def test_lrn_of_even_size_looks_further_ahead_than_behind(build):
    model = build("(float[1,3,1] x) => (y) { y = LRN<size=2, alpha=2.0, beta=1.0, bias=0.0>(x) }")
    assert_close(model(np.array([[[1], [2], [3]]], np.float32)).ravel(), np.float32([1 / 5, 2 / 13, 3 / 9]))


def test_a_zero_vector_normalizes_to_zero(build):
    y = build("(float[2,2] x) => (y) { y = LpNormalization(x) }")(np.float32([[0, 0], [3, -4]]))
    assert_close(y, np.float32([[0, 0], [0.6, -0.8]]))
