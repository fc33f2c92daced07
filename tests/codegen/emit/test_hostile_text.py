"""A model's text stays text, and its names may be any of ours."""

import itertools
import re
import shlex

import numpy as np
import onnx
import pytest

import onnx2triton
from support import assert_close, normal, parse
from support.models import onnxruntime_run

HOSTILE = '\'"""\n\r\\N{x}\x1b]0;title\x07\x9b\u202e\u2028 /../<b>\n;raise SystemExit # \\'
INPUTS = normal(5, 4), normal(5, 5), np.array([1, 0, 1])


def model():
    """It has a kernel, hooks, a checked index, checks on dims, and three recorders."""
    graph = """(float[n,4] a, float[m,k] b, int64[j] c) => (y, z) {
        h = MatMul(a, w)  g = Add(h, a)  t = Transpose(g)  s = MatMul(a, t)  u = Add(s, b)  p = Softmax(u)
        o = MatMul(p, a)  e = Softmax<axis=0>(o)  y = Gather(e, c)  f = NonZero(c)  r = Cast<to=1>(f)
        d = ReduceSum(r)  i = Mul(d, b)  q = Gather(i, f)  z = ReduceMax(q, axes)
    }"""
    return parse(graph, w=normal(4, 4), axes=[-1])


def renamed(values, dims):
    proto = model()
    for value in (*proto.graph.input, *proto.graph.output, *proto.graph.initializer):
        value.name = values(value.name)
    for node in proto.graph.node:
        node.input[:], node.output[:] = [*map(values, node.input)], [*map(values, node.output)]
        node.name = node.output[0]
    for dim in itertools.chain(*(value.type.tensor_type.shape.dim for value in proto.graph.input)):
        if dim.dim_param:
            dim.dim_param = dims(dim.dim_param)
    return proto


def assert_right(compiled):
    assert_close(list(compiled(*INPUTS)), onnxruntime_run(model(), dict(zip("abc", INPUTS, strict=True))))


def test_text_never_becomes_code_a_path_or_a_terminal_escape(build):
    proto = renamed(HOSTILE.__add__, HOSTILE.__add__)
    proto.doc_string = proto.producer_name = proto.graph.name = proto.graph.node[0].doc_string = HOSTILE
    proto.metadata_props.add(key=HOSTILE, value=HOSTILE)
    compiled = build(proto)
    assert_right(compiled)
    metadata = compiled.model.get_modelmeta()
    assert (metadata.description, metadata.custom_metadata_map) == (HOSTILE, {HOSTILE: HOSTILE})
    assert [path.name for path in compiled.folder.parent.iterdir()] == [compiled.folder.name]
    for name in ("__init__.py", "model.py", "fused.py", "manifest.json"):
        assert re.fullmatch(rb"[ -~\n]*", (compiled.folder / name).read_bytes())
    for inputs in [(INPUTS[0], normal(3, 3), INPUTS[2]), (*INPUTS[:2], np.array([9])), INPUTS[:2], (1, 2, 3)]:
        with pytest.raises((ValueError, IndexError, TypeError)) as caught:
            compiled(*inputs)
        assert str(caught.value).isprintable()


@pytest.mark.parametrize(
    "names",
    [
        "scores acc tile __metadata__ recorder weights device torch fused matmul fetch x_ptr out_ptr lambda None",
        "sizes_2 forward_2 sizes_3 forward row col batch index start mask rows args tl INDEX",
    ],
    ids=["ours", "loops"],
)
def test_names_may_be_our_own(build, names):
    first, second, *others = names.split()
    # Trailing dots keep the values apart in the file, though not in Python.
    values = dict(zip("bawcyzhgtsupoefrdiq", itertools.cycle([first, second, *others])))
    unique = {key: name + "." * (place // len(names.split())) for place, (key, name) in enumerate(values.items())}
    dims = dict(zip("nmkj", names.split(), strict=False))
    assert_right(build(renamed(lambda name: unique.get(name, name), dims.get)))


@pytest.mark.parametrize("name", ["scores", "acc", "tile"])
def test_an_input_may_be_named_as_the_tile_that_a_hook_is_given(build, name):
    compiled = build(f"""(float[5,4] x, float[5,5] {name}) => (y, z) {{
        t = Transpose(x)  s = MatMul(x, t)  u = Add(s, {name})  p = Softmax(u)  y = MatMul(p, x)
        h = MatMul({name}, {name})  z = Sub({name}, h)
    }}""")
    assert "attention" in compiled.launchers
    compiled.check(*INPUTS[:2])


def test_weights_whose_names_differ_only_in_what_is_dropped(build):
    names = ["__metadata__", "metadata", "é", "è", "?", "?.3", "x" * 300 + "a", "x" * 300 + "b"]
    proto = parse("(float[4] x) => (y) { y = Sum(x) }", **{name: normal(4, seed=n) for n, name in enumerate(names)})
    proto.graph.node[0].input.extend(names)
    build(proto).check(normal(4))


@pytest.mark.parametrize(("op_type", "domain"), [(HOSTILE, ""), (HOSTILE, HOSTILE), ("Neg", "")], ids=range(3))
def test_a_refusal_cannot_drive_the_terminal(tmp_path, op_type, domain):
    proto = parse("(float[2] x) => (y) {}")
    inputs = ["x"] if op_type == HOSTILE else [HOSTILE]
    proto.graph.node.append(onnx.helper.make_node(op_type, inputs, ["y"], HOSTILE, domain=domain))
    with pytest.raises(onnx2triton.CompileError, match="SystemExit") as caught:
        onnx2triton.compile(proto, tmp_path / "pkg")
    assert all(map(str.isprintable, str(caught.value).split("\n")))


def test_a_suggested_flag_is_one_word_to_a_shell(tmp_path):
    proto = parse("(float[1,n] x, int64[1] axes) => (y) { y = Squeeze(x, axes) }")
    proto.graph.input[1].name = proto.graph.node[0].input[1] = "a; b $(c)"
    with pytest.raises(onnx2triton.CompileError) as caught:
        onnx2triton.compile(proto, tmp_path / "pkg")
    assert shlex.split(str(caught.value).partition("--const")[2]) == ["a; b $(c)=JSON"]
