"""A call's fast path trusts what earlier inputs were like, and must still see another layout."""

import pytest
import torch


@pytest.mark.parametrize("rows", ["4", "n"])
def test_a_strided_input_after_dense_ones_is_made_dense(build, rows):
    model = build(f"(float[{rows}, 1, 4] x) => (y) {{ y = Neg(x) }}")
    x = torch.arange(32.0, device=model.model.device).reshape(8, 1, 4)
    for each in x[:4], x[4:], x[::2], x[:4].transpose(0, 2), x[:1].expand(4, 1, 4), x[:4, 0][:, None], x[:4]:
        assert torch.equal(model(each), -each)
