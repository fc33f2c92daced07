"""Where a list is taken, an iterator does as well, though it can be read only once."""

import numpy as np
import pytest

from onnx2triton import InferenceSession, backend
from support import assert_close, normal, parse

pytestmark = pytest.mark.usefixtures("cache")

X = normal(2)
PLAIN = parse("(float[2] x) => (y, z) { y = Neg(x)  z = Abs(x) }")
BOUND = parse("(float[2] x, int64[1] axes) => (y, z) { y = Neg(x)  u = Abs(x)  z = Unsqueeze(u, axes) }")


@pytest.mark.parametrize("kind", [iter, np.array, dict.fromkeys])
def test_the_names_of_outputs(build, kind):
    for model in (build(PLAIN).model, InferenceSession(PLAIN.SerializeToString(), device="cpu")):
        assert_close(model.run(kind(["z", "y"]), {"x": X}), [abs(X), -X])
        assert_close(model.run(kind([]), {"x": X}), [-X, abs(X)])
        with pytest.raises(ValueError, match=r"no output .*nothing"):
            model.run(kind(["y", "nothing"]), {"x": X})


def test_the_names_of_outputs_where_an_input_is_bound():
    session = InferenceSession(BOUND.SerializeToString(), device="cpu")
    assert_close(session.run(iter(["z"]), {"x": X, "axes": np.array([0])}), [abs(X)[None]])


def test_providers_and_their_options():
    with pytest.raises(ValueError, match="no device 'cuda:99'"):
        providers, options = iter(["CUDAExecutionProvider"]), iter([{"device_id": 99}])
        InferenceSession(PLAIN.SerializeToString(), None, providers, options, device="cuda")


def test_the_backends_inputs():
    assert_close([*backend.prepare(PLAIN).run(iter([X]))], [-X, abs(X)])
