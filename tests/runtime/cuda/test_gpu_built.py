"""Running the machine code that a package has stored."""

import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
import triton

import onnx2triton
from support import assert_close, normal, parse
from support.models import import_package

pytestmark = pytest.mark.gpu

LAYER = parse(
    "(float[batch,length,256] x) => (y) { a = MatMul(x, w)  b = Softmax(a)  c = MatMul(b, w)  y = Neg(c) }",
    w=normal(256, 256) / 16,
)
RANGES = {"batch": range(1, 5), "length": range(100, 600)}


def build_here(model, ranges=None):
    onnx2triton.build(model.folder, "sm_{}{}".format(*torch.cuda.get_device_capability()), ranges)


def afresh(model, **options):
    """A new import has loaded no kernel."""
    return import_package(model.folder).load(**options)


def test_stored_code_gives_the_same_bits_and_compiles_nothing(build, monkeypatch):
    model = build(LAYER, precision="fp16")
    inputs = [normal(*sizes, 256) for sizes in ((1, 100), (3, 171), (4, 599), (2, 257))]
    expected = [*map(model, inputs)]
    build_here(model, RANGES)
    monkeypatch.setattr(triton.knobs.compilation, "listener", lambda **_: pytest.fail("it compiled"))
    built = pickle.loads(pickle.dumps(afresh(model, jit=False)))
    for x, y in [*zip(inputs, expected, strict=True)] * 3:
        np.testing.assert_array_equal(built(x), y)
    with pytest.raises(ValueError, match=r"a call with batch=1, length=1 would have to compile .*jit=False"):
        built(normal(1, 1, 256))
    np.testing.assert_array_equal(built(inputs[0]), expected[0])


def test_a_warm_up_may_compile_without_jit(build):
    model = build(LAYER)
    model.model = afresh(model, jit=False)
    model.model.warmup(batch=1, length=9)
    model.check(normal(1, 9, 256))


def test_an_edited_kernel_is_compiled(build):
    model, x = build("(float[64] x) => (y) { y = Neg(x) }"), normal(64)
    build_here(model)
    (model.folder / "fused.py").write_text(model.text("fused.py").replace("x * -1.0", "x"))
    with pytest.raises(ValueError, match="this call would have to compile neg"):
        afresh(model, jit=False)(x)
    assert_close(afresh(model)(x), x)


def test_damaged_code_is_never_loaded(build):
    model, x = build("(float[64] x) => (y) { y = Neg(x) }"), normal(64)
    build_here(model)
    path = next(model.folder.glob("machine_code/*/*.kernel"))
    path.write_bytes(path.read_bytes()[:-20] + bytes(20))
    with pytest.raises(ValueError, match="is damaged"):
        afresh(model, jit=False)
    with pytest.warns(UserWarning, match="is damaged"):
        assert_close(afresh(model)(x), -x)


@pytest.mark.parametrize("sms", [114, 16])
def test_a_card_with_fewer_sms_takes_the_same_build(build, sms):
    weights = {"w": normal(1, 384, 8), "r": normal(1, 384, 128) / 12}
    model = build(
        parse("(float[5,2,8] x) => (y) { y = GRU<hidden_size=128, linear_before_reset=1>(x, w, r) }", **weights)
    )
    build_here(model)
    package = import_package(model.folder)
    card = package.runtime.opening.open_device("cuda")
    card.target = type(card.target)(**vars(card.target) | {"num_sms": min(sms, card.target.num_sms)})
    model.model = package.load(card, jit=False)
    model.check(normal(5, 2, 8), tolerance=1e-4)


def test_a_session_needs_no_c_compiler_and_leaves_its_code_for_the_next(tmp_path):
    program = """if True:
        import sys, numpy, onnx, onnx2triton, triton
        triton.knobs.compilation.listener = lambda **_: print("compiled")
        graph = '<ir_version: 10, opset_import: ["" : 21]> g (float[3] x) => (float[3] y) { y = Neg(x) }'
        session = onnx2triton.InferenceSession(onnx.parser.parse_model(graph).SerializeToString())
        print(session.run(None, {"x": numpy.ones(3, "f")})[0].sum())
    """

    def printed(triton_cache):
        caches = {"ONNX2TRITON_CACHE_DIR": tmp_path / "ours", "TRITON_CACHE_DIR": tmp_path / triton_cache}
        environment = os.environ | caches | {"PATH": "/nowhere", "CC": "/nowhere"}
        return set(subprocess.check_output([sys.executable, "-c", program], env=environment, text=True).split())

    assert printed("first") == {"compiled", "-3.0"}
    assert printed("second") == {"-3.0"}
