"""A small file cannot make the compiler do a great deal."""

import numpy as np
import onnx
import pytest

import onnx2triton
from onnx2triton import CompileError
from onnx2triton.codegen import limits
from onnx2triton.codegen.rewrite import fold
from support import normal, parse


def nested_functions(depth, calls):
    """Each function calls the one before `calls` times."""

    def function(level):
        callee = f"local.f{level - 1}" if level else "Neg"
        body = " ".join(f"v{call + 1} = {callee}(v{call})" for call in range(calls))
        return f'<domain: "local", opset_import: ["" : 21, "local" : 1]> f{level} (v0) => (v{calls}) {{ {body} }}'

    return onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["" : 21, "local" : 1]>
        graph (float[n] x) => (y) {{ y = local.f{depth - 1}(x) }} {" ".join(map(function, range(depth)))}""")


def with_huge_sparse_tensor():
    model, tensor = parse("(float[1] x) => (y) { y = Add(x, w) }"), onnx.numpy_helper.from_array
    sparse = onnx.helper.make_sparse_tensor(tensor(np.float32([1]), "w"), tensor(np.int64([0])), [2**32])
    model.graph.sparse_initializer.append(sparse)
    return model


HUGE = "huge = Expand(one, long)  most = ReduceMax(huge)"


def test_nesting_up_to_the_limit_works(build):
    assert build(nested_functions(24, 1))(np.float32([1, 2])).tolist() == [-1, -2]


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (nested_functions(25, 1), "nest more than 24 deep"),
        (nested_functions(2000, 1), "nest more than 24 deep"),
        (nested_functions(12, 10), r"1,111,111,111,111 nodes.*200,000"),
        (parse(f"(float{[1] * 33} x) => (y) {{ y = Neg(x) }}"), "input 'x' has rank 33"),
        (parse("(float[1] x) => (y) { y = Reshape(x, shape) }", shape=[1] * 33), "Reshape.*rank 33"),
        (
            parse("(float[1] x) => (y) { shape = Expand(one, long)  y = Reshape(x, shape) }", one=1, long=[10**12]),
            "Reshape.*16,384",
        ),
        (with_huge_sparse_tensor(), "sparse tensor 'w'.*17,179,869,184 bytes.*268,4"),
        (parse(f"(float[1] x) => (y) {{ {HUGE}  y = Unsqueeze(x, most) }}", one=1, long=[10**12]), "33,554,432"),
    ],
    ids=["nesting", "deep", "nodes", "input", "rank", "list", "sparse", "axes"],
)
def test_a_model_past_a_limit_is_refused(build, model, cause):
    with pytest.raises(CompileError, match=cause):
        build(model)


@pytest.mark.parametrize(
    ("shape", "nodes", "cause"),
    [
        (f"{2**40},{2**40}", "y = Neg(x)", "input 'x' has shape"),
        (f"{2**40},n", "y = Size(x)", "input 'x' has shape"),
        (f"{2**22},n", "twice = Concat<axis=0>(x, x)  y = Size(twice)", "output 'twice' has shape"),
        ("1,n", "y = Tile(x, long)", "Tile.*output 'y' has shape"),
        ("1,n", "t = Transpose(x)  y = MatMul(t, x)", "MatMul"),
        ("1,1,2,2", f"y = MaxPool<kernel_shape={[2**40] * 2}, pads={[2**39] * 4}>(x)", "a size does not fit"),
    ],
)
def test_more_elements_than_an_int64_counts_are_refused(build, shape, nodes, cause):
    model = parse(f"(float[{shape}] x) => (y) {{ {nodes} }}", long=[2**20, 2**20])
    with pytest.raises(CompileError, match=rf"{cause}.*2\*\*63 - 1 elements"):
        build(model, dims={"n": 2**40} if "n" in shape else None)


def test_each_call_of_a_function_counts_for_its_bytes(build, monkeypatch):
    monkeypatch.setattr(limits, "MAX_EXPANDED_BYTES", 0)
    model = nested_functions(3, 20)
    model.functions[0].node[0].doc_string = "." * 10_000
    with pytest.raises(CompileError, match="function 'f0' the file expands"):
        build(model)


def test_a_terabyte_of_constants_is_never_made(build):
    graph = """(float[4] x) => (y) {
        huge = ConstantOfShape<value=float[1] {2}>(shape)  scaled = Mul(huge, w)  row = Gather(scaled, zero)
        y = Add(x, row)
    }"""
    x, w = normal(4), normal(4, seed=1)
    np.testing.assert_allclose(build(parse(graph, shape=[2**36, 4], w=w, zero=0))(x), x + 2 * w, rtol=1e-6)


def test_a_size_from_a_terabyte_is_left_to_run_time(tmp_path):
    graph = f"(float[1] x) => (y) {{ {HUGE}  y = Expand(x, most) }}"
    onnx2triton.compile(parse(graph, one=1, long=[10**12]), tmp_path / "pkg")
    assert "device.read(" in (tmp_path / "pkg/model.py").read_text()


def test_one_weight_is_folded_in_only_so_many_ways(build, monkeypatch):
    monkeypatch.setattr(fold, "MAX_FOLDED_BYTES", 0)
    nodes = " ".join(f"w{n} = Elu<alpha={n}.0>(w)  v{n + 1} = Add(v{n}, w{n})" for n in range(20))
    compiled = build(parse(f"(float[4096] v0) => (v20) {{ {nodes} }}", w=normal(4096)))
    compiled.check(normal(4096, seed=1))
    assert (compiled.folder / "weights.safetensors").stat().st_size < 4 * normal(4096).nbytes
