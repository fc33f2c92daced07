"""The bounds are six standard errors wide, so that an unseeded test fails by chance less than once in a million."""

import math

import numpy as np
import pytest

from support import normal, parse

COUNT = 20_011


def assert_distributed(samples, cdf):
    """Kolmogorov and Smirnov's test."""
    levels = np.array([cdf(value) for value in np.sort(samples.astype(np.float64), axis=None)])
    assert np.abs(levels - np.linspace(0, 1, samples.size)).max() < 3.2 / math.sqrt(samples.size)


def assert_uncorrelated(*series):
    assert np.abs(np.corrcoef(series) - np.eye(len(series))).max() < 6 / math.sqrt(len(series[0]))


def assert_frequent(hits, chance):
    assert np.all(np.abs(hits.mean(-1) - chance) <= 6 * np.sqrt(chance * (1 - chance) / hits.shape[-1]))


@pytest.mark.parametrize(("name", "code"), [("float", 1), ("double", 11), ("float16", 10)])
def test_uniform_and_normal_distributions(build, name, code):
    model = build(f"""(int8[n] like) => ({name}[n] unit, {name}[n] bell, {name}[7, 999] wide, {name}[7, 999] shifted) {{
        unit = RandomUniformLike <dtype = {code}> (like)
        bell = RandomNormalLike (unit)
        wide = RandomUniform <dtype = {code}, shape = [7, 999], low = -3.0, high = 5.0> ()
        shifted = RandomNormal <dtype = {code}, shape = [7, 999], mean = 10.0, scale = 2.0> ()
    }}""")
    unit, bell, wide, shifted = model(np.zeros(COUNT, np.int8))
    assert unit.min() >= 0 and unit.max() < 1
    assert_distributed(unit, lambda x: x)
    assert_distributed(wide, lambda x: (x + 3) / 8)
    assert_distributed(bell, lambda x: (1 + math.erf(x / math.sqrt(2))) / 2)
    assert_distributed(shifted, lambda x: (1 + math.erf((x - 10) / math.sqrt(8))) / 2)
    assert_uncorrelated(unit, np.roll(unit, 1), bell, np.abs(bell))


def test_a_seed_repeats_a_run_and_all_else_is_independent(build):
    graph = """(float[n] x) => (float[n] a, float[n] b, float[n] c, float[n] d) {
        a = RandomUniformLike <seed = 1.0> (x)
        b = RandomUniformLike <seed = 1.0> (x)
        c = RandomUniformLike (x)
        d = RandomUniformLike (x)
    }"""
    model, x = build(graph), np.zeros(COUNT, np.float32)
    runs = [model(x) for _ in range(4)] + [build(graph)(x)]
    for run in runs:
        np.testing.assert_array_equal(run[:2], runs[0][:2])
    assert_uncorrelated(*runs[0][:2], *(series for run in runs for series in run[2:]))


def test_only_seeded_noise_is_folded_and_to_the_same_values(build):
    nodes = """=> (float[300] y, float[300] z) {
        seeded = RandomUniformLike <seed = 5.0> (w)
        y = Add (w, seeded)
        fresh = RandomUniformLike (w)
        z = Add (w, fresh)
    }"""
    folded, computed = build(parse(f"() {nodes}", w=normal(300))), build(f"(float[300] w) {nodes}")
    assert [model.text("fused.py").count("random_bits(") for model in (folded, computed)] == [1, 2]
    np.testing.assert_array_equal(folded()[0], computed(normal(300))[0])
    assert not np.array_equal(folded()[1], folded()[1])


def test_every_reader_of_a_draw_sees_the_same_one(build):
    model = build("""() => (float[] ramp, int64 count, float coin) {
        coin = RandomUniform <shape: ints = [], low = 1.0, high = 1000.0> ()
        count = Cast <to = 7> (coin)
        axes = Constant <value_ints = [0]> ()
        shape = Unsqueeze (count, axes)
        ramp = ConstantOfShape (shape)
    }""")
    runs = [model() for _ in range(5)]
    assert all(len(ramp) == count == int(coin) for ramp, count, coin in runs)
    assert len({int(count) for _, count, _ in runs}) > 1


def test_bernoulli_follows_its_chances(build):
    chances = np.array([0, 0.01, 0.5, 0.9, 1], np.float32)
    model = build("(float[m, n] p) => (bool[m, n] y) { y = Bernoulli <dtype = 9> (p) }")
    assert_frequent(model(np.tile(chances[:, None], COUNT)), chances)


def test_multinomial_follows_its_logits(build):
    model = build("(float[b, c] x) => (int32[b, 9001] y) { y = Multinomial <sample_size = 9001> (x) }")
    chances = np.array([[0.1, 0, 0.6, 0.25, 0.05], [0, 0, 0, 1, 0], [0.2] * 5])
    with np.errstate(divide="ignore"):
        drawn = model((np.log(chances) + np.array([[0], [500], [-500]])).astype(np.float32))
    assert (drawn.dtype, drawn.shape) == (np.int32, (3, 9001))
    assert_frequent(drawn[:, None] == np.arange(5)[:, None], chances)


def test_dropout_drops_and_rescales_only_in_training(build):
    model = build(
        "(float[n] x, float ratio, bool on) => (float[n] y, bool[n] mask) { y, mask = Dropout (x, ratio, on) }"
    )
    x = normal(COUNT)
    y, mask = model(x, 0.3, True)
    assert_frequent(mask, 0.7)
    np.testing.assert_allclose(y, x * mask / 0.7, rtol=1e-5)
    y, mask = model(x, 0.3, False)
    np.testing.assert_array_equal(y, x)
    assert mask.all()


def test_dropout_in_inference_costs_nothing(build):
    model = build(parse("(float[n] x) => (float[n] y) { d = Dropout <ratio = 0.2> (x) y = Neg (d) }", 7))
    model.check(normal(50))
    assert "entropy" not in model.text("model.py")
