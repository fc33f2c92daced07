import numpy as np
import pytest

from support import normal


def labels(*shape, classes):
    return np.random.default_rng(0).integers(0, classes, shape)


@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
def test_losses_weigh_and_ignore_samples(build, reduction):
    model = build(f"""(float[n, c, d] x, int64[n, d] target, float[c] w) => (float[] a, float[] b, float[n, c, d] p) {{
        scores = Abs (x)
        a = NegativeLogLikelihoodLoss <reduction = "{reduction}", ignore_index = -100> (scores, target)
        b, p = SoftmaxCrossEntropyLoss <reduction = "{reduction}", ignore_index = -100> (x, target, w)
    }}""")
    target = labels(37, 53, classes=21)
    model.check(normal(37, 21, 53), np.where(target == 3, -100, target), np.abs(normal(21)), tolerance=1e-4)


def test_a_label_out_of_range_is_an_error(build):
    model = build("(float[n, c] x, int32[n] target) => (float y) { y = SoftmaxCrossEntropyLoss (x, target) }")
    x, target = normal(9, 1500), labels(9, classes=1500).astype(np.int32)
    model.check(x, target)
    with pytest.raises(IndexError, match=r"SoftmaxCrossEntropyLoss.*1500"):
        model(x, np.full_like(target, 1500))
