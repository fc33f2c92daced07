"""The files that `scale.py` compiles: long graphs, heavy weights, and small files that ask for too much."""

import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx
from onnx.helper import make_node

Nodes = list[onnx.NodeProto]
_HEADER = '<ir_version: 10, opset_import: ["" : 21, "local" : 1, "com.microsoft" : 1]>'


def _chain(count: int) -> Nodes:
    """Arithmetic, with a softmax and a product now and then."""
    steps = [("Add", "bias"), ("Tanh",), ("Mul", "bias"), ("Relu",)] * 4 + [("Softmax",), ("MatMul", "matrix")]
    chosen = (steps[place % len(steps)] for place in range(count))
    return [make_node(op, [f"v{place}", *rest], [f"v{place + 1}"]) for place, (op, *rest) in enumerate(chosen)]


def _ladder(count: int) -> Nodes:
    """Each value is read twice, so there are 2^(count / 3) paths through it."""
    return [
        node
        for rung in range(count // 3)
        for node in (
            make_node("Sigmoid", [f"v{rung}"], [f"left{rung}"]),
            make_node("Mul", [f"v{rung}", "bias"], [f"right{rung}"]),
            make_node("Add", [f"left{rung}", f"right{rung}"], [f"v{rung + 1}"]),
        )
    ]


def _fan(count: int) -> Nodes:
    """Every branch reads the input, and one node adds them all up."""
    branches = [f"branch{place}" for place in range(count - 1)]
    nodes = [make_node("Elu", ["v0"], [name], alpha=float(place)) for place, name in enumerate(branches)]
    return [*nodes, make_node("Sum", branches, ["total"])]


GRAPHS: dict[str, Callable[[int], Nodes]] = {"chain": _chain, "ladder": _ladder, "fan": _fan}


def save_graph(path: Path, kind: str, count: int) -> None:
    model, random = onnx.parser.parse_model(f"{_HEADER} graph (float[n,64] v0) => () {{}}"), np.random.default_rng(0)
    model.graph.node.extend(GRAPHS[kind](count))
    model.graph.output.add(name=model.graph.node[-1].output[0])
    for name, shape in (("bias", [64]), ("matrix", [64, 64])):
        model.graph.initializer.append(onnx.numpy_helper.from_array(random.random(shape, np.float32), name))
    onnx.save(model, path)


def _decoder() -> tuple[str, dict[str, Sequence[int]]]:
    """Five layers of Llama 7B, whose products are transposed and merged, between its two tables."""
    width, inner, words, layers = 4096, 11008, 32000, 5
    layer = """q# = MatMul(h#, wq#)  k# = MatMul(h#, wk#)  v# = MatMul(h#, wv#)  t# = Transpose(k#)  s# = MatMul(q#, t#)
        p# = Softmax(s#)  a# = MatMul(p#, v#)  o# = MatMul(a#, wo#)  r# = Add(o#, h#)  g# = MatMul(r#, wg#)
        u# = MatMul(r#, wu#)  e# = Relu(g#)  m# = Mul(e#, u#)  h@ = MatMul(m#, wd#) """
    shapes = dict.fromkeys("qkvo", (width, width)) | dict.fromkeys("gu", (width, inner)) | {"d": (inner, width)}
    body = "".join(layer.replace("#", str(number)).replace("@", str(number + 1)) for number in range(layers))
    weights: dict[str, Sequence[int]] = {"table": (words, width), "head": (width, words)}
    weights |= {f"w{role}{number}": shape for number in range(layers) for role, shape in shapes.items()}
    return f"(int64[n] ids) => (y) {{ h0 = Gather(table, ids) {body} y = MatMul(h{layers}, head) }}", weights


def _packed() -> tuple[str, dict[str, Sequence[int]]]:
    """A chain of products by 4-bit weights. A name that starts with "packed" is of uint8."""
    width, block, layers = 8192, 32, 120
    node = f"h@ = com.microsoft.MatMulNBits<K={width}, N={width}, bits=4, block_size={block}>(h#, packed#, scales#) "
    body = "".join(node.replace("#", str(number)).replace("@", str(number + 1)) for number in range(layers))
    shapes = {"packed": (width, width // block, block // 2), "scales": (width, width // block)}
    weights: dict[str, Sequence[int]] = {f"{role}{n}": shape for n in range(layers) for role, shape in shapes.items()}
    return f"(float[n,{width}] h0) => (h{layers}) {{ {body} }}", weights


HEAVY: dict[str, tuple[str, Mapping[str, Sequence[int]]]] = {
    "decoder": _decoder(),
    "matrix": ("(float[n,25000] x) => (y) { y = MatMul(x, w) }", {"w": (25_000, 50_000)}),
    "packed": _packed(),
}


def save_heavy(path: Path, kind: str) -> int:
    """The size of its side file."""
    graph, weights = HEAVY[kind]
    model, side = onnx.parser.parse_model(f"{_HEADER} graph {graph}"), path.with_suffix(".data")
    block = np.random.default_rng(0).standard_normal(2**22, np.float32) / 64
    with side.open("wb") as file:
        for number, (name, shape) in enumerate(weights.items()):
            values = np.roll(block, number)  # Equal weights would be stored once.
            values = values.view(np.uint8) if name.startswith("packed") else values
            data_type = onnx.helper.np_dtype_to_tensor_dtype(values.dtype)
            tensor = model.graph.initializer.add(name=name, dims=shape, data_type=data_type)
            tensor.data_location = onnx.TensorProto.EXTERNAL
            tensor.external_data.add(key="location", value=side.name)
            tensor.external_data.add(key="offset", value=str(file.tell()))
            for left in range(math.prod(shape), 0, -values.size):
                file.write(values[:left].data)
    path.write_bytes(model.SerializeToString())
    return side.stat().st_size


def _functions(depth: int, calls: int) -> onnx.ModelProto:
    def function(level: int) -> str:
        callee = f"local.f{level - 1}" if level else "Neg"
        body = " ".join(f"v{call + 1} = {callee}(v{call})" for call in range(calls))
        return f'<domain: "local", opset_import: ["" : 21, "local" : 1]> f{level} (v0) => (v{calls}) {{ {body} }}'

    graph = f"graph (float[n] x) => (y) {{ y = local.f{depth - 1}(x) }}"
    return onnx.parser.parse_model(" ".join([_HEADER, graph, *map(function, range(depth))]))


def _small(body: str) -> onnx.ModelProto:
    constants = "int64[1] tera = {250000000000}, int64[1] one = {1}, int64[1] many = {33}"
    return onnx.parser.parse_model(f"{_HEADER} graph (float[1] x) => (y) <{constants}> {{ {body} }}")


def _sparse() -> onnx.ModelProto:
    model, tensor = _small("y = Add(x, w)"), onnx.numpy_helper.from_array
    sparse = onnx.helper.make_sparse_tensor(tensor(np.ones(1, np.float32), "w"), tensor(np.zeros(1, int)), [2**32])
    model.graph.sparse_initializer.append(sparse)
    return model


def _copies() -> onnx.ModelProto:
    model = _functions(3, 40)
    model.functions[0].node[0].attribute.add(name="table", s=bytes(2**20), type=onnx.AttributeProto.STRING)
    return model


GREEDY: dict[str, Callable[[], onnx.ModelProto]] = {
    "nodes": lambda: _small(" ".join(f"v{place} = Neg(x)" for place in range(200_000)) + " y = Neg(x)"),
    "calls": lambda: _functions(12, 10),
    "nesting": lambda: _functions(2000, 1),
    "rank": lambda: _small("shape = Expand(one, many)  y = Reshape(x, shape)"),
    "list": lambda: _small("shape = Expand(one, tera)  y = Reshape(x, shape)"),
    "sparse": _sparse,
    "copies": _copies,
    "terabyte": lambda: _small("huge = ConstantOfShape(tera)  sum = ReduceSum(huge)  y = Add(x, sum)"),
    "terabyte_size": lambda: _small("huge = Expand(one, tera)  size = ReduceMax(huge)  y = Expand(x, size)"),
}
