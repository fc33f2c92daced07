"""Repeated layers are one function and a loop, whatever they are called and however they are wired."""

import json
import random
import re

import numpy as np
import pytest
import safetensors.numpy

from support import normal, parse

WIDTH = 16


def stack(count, layer, inputs="", outputs="", before="", after="", **weights):
    """`layer` makes `h{j}` from `h{i}`, and may use the weights `u{i}`, `v{i}` and `b{i}`."""
    layers = [layer(i) if callable(layer) else layer for i in range(count)]
    nodes = " ".join(text.format(i=i, j=i + 1) for i, text in enumerate(layers))
    for i in range(count):
        own = {f"{name}{i}": normal(WIDTH, WIDTH, seed=2 * i + seed) / 4 for seed, name in enumerate("uv")}
        weights = own | {f"b{i}": normal(WIDTH, seed=i)} | weights
    ending = after or f"y = Identity(h{count})"
    return parse(f"(float[n,{WIDTH}] h0 {inputs}) => (y {outputs}) {{ {before} {nodes} {ending} }}", **weights)


def loops(model):
    return [int(count) for count in re.findall(r"for layer in range\((\d+)\):", model.text("model.py"))]


MLP = "p{i} = MatMul(h{i}, u{i})  q{i} = Add(p{i}, b{i})  r{i} = Relu(q{i})  s{i} = MatMul(r{i}, v{i}) "
RESIDUAL = MLP + "h{j} = Add(s{i}, h{i})"
X = normal(3, WIDTH)


def test_the_code_does_not_grow_with_the_number_of_layers(build):
    few, many = (build(stack(count, RESIDUAL)) for count in (3, 12))
    few.check(X), many.check(X)
    assert (loops(few), loops(many)) == ([3], [12])
    assert few.text("model.py").count("\n") == many.text("model.py").count("\n")


def test_attention_may_have_another_scale_in_each_layer(build):
    layer = """k{i} = MatMul(h{i}, u{i})  t{i} = Transpose(k{i})  s{i} = MatMul(h{i}, t{i})  d{i} = Div(s{i}, depth{i})
        p{i} = Softmax(d{i})  a{i} = MatMul(p{i}, h{i})  h{j} = MatMul(a{i}, v{i})"""
    model = build(stack(5, layer, **{f"depth{i}": np.float32(i + 2) for i in range(5)}))
    model.check(X)
    assert loops(model) == [5] and "score" not in model.text("fused.py")


def test_the_report_has_every_launch_with_its_layer_and_its_own_buffer(build):
    model = build(stack(4, RESIDUAL))
    assert [launch["layer"]["index"] for launch in model.launches] == [0, 0, 1, 1, 2, 2, 3, 3]
    names = [buffer["name"] for launch in model.launches for buffer in launch["writes"]]
    assert names[::2] == [names[0], f"{names[0]}[1]", f"{names[0]}[2]", f"{names[0]}[3]"] and names[-1] == "y"


def test_weights_have_one_name_in_every_layer(build):
    model = build(stack(4, RESIDUAL))
    keys = safetensors.numpy.load_file(model.folder / "weights.safetensors")
    roles = {key.split(".", 2)[2] for key in keys}
    assert len(roles) == 3 and set(keys) == {f"block.{layer}.{role}" for layer in range(4) for role in roles}


def test_orderly_names_of_the_file_are_kept(build):
    source = stack(4, RESIDUAL)
    renamed = {f"b{i}": f"net.blocks.{i + 2}.bias" for i in range(4)}
    for each in source.graph.initializer:
        each.name = renamed.get(each.name, each.name)
    for node in source.graph.node:
        node.input[:] = [renamed.get(name, name) for name in node.input]
    model = build(source)
    model.check(X)
    assert set(renamed.values()) < set(safetensors.numpy.load_file(model.folder / "weights.safetensors"))
    assert "def net_block(" in model.text("model.py")


def test_weights_that_layers_share_are_stored_once(build):
    model = build(stack(6, lambda i: RESIDUAL.replace("u{i}", f"u{i % 2}").replace("v{i}", "v0")))
    model.check(X)
    assert loops(model) == [6]
    assert len(safetensors.numpy.load_file(model.folder / "weights.safetensors")) == 2 + 1 + 6
    assert len(json.loads(model.text("manifest.json"))["weight_aliases"]) == 4 + 5


def test_a_scalar_that_differs_between_layers_is_an_argument(build):
    scales = {f"c{i}": np.float32(0.1 * (i + 3)) for i in range(5)}
    model = build(stack(5, MLP + "t{i} = Mul(s{i}, c{i})  h{j} = Add(t{i}, h{i})", **scales))
    model.check(X)
    assert loops(model) == [5] and "(0.3, 0.4, 0.5, 0.6, 0.7)" in model.text("model.py")


@pytest.mark.parametrize("codes", [np.int8, np.uint8])
def test_quantized_layers_are_alike_though_a_zero_point_happens_to_be_0_or_1(build, codes):
    def quantized(source, result, step):
        name, grid = f"{step}{{i}}", f"{step}_scale{{i}}, {step}_zero{{i}}"
        return f"{name} = QuantizeLinear({source}, {grid})  {result} = DequantizeLinear({name}, {grid}) "

    layer = quantized("h{i}", "a{i}", "in") + "d{i} = DequantizeLinear(w{i}, step)  p{i} = MatMul(a{i}, d{i}) "
    layer += quantized("p{i}", "q{i}", "mid") + "r{i} = Relu(q{i}) " + quantized("r{i}", "s{i}", "out")
    weights = {"step": np.float32(2**-6)}
    for i, zero in enumerate([3, -2, 0, 1, 5, 0]):
        weights[f"w{i}"] = (normal(WIDTH, WIDTH, seed=i) * 16).astype(np.int8)
        for step, shift in {"in": 0, "mid": 2, "out": -1}.items():
            weights[f"{step}_zero{i}"] = codes(zero + shift + 128 * (codes is np.uint8))
            weights[f"{step}_scale{i}"] = np.float32(2.0 ** -(3 + i % 3))
    model = build(stack(6, layer + "h{j} = Add(s{i}, h{i})", **weights))
    model.check(X)
    assert max(loops(model)) >= 5 and model.text("model.py").count("matmul(") <= 2


def caches(count, order=lambda ports: ports):
    layer = (
        MLP
        + """k{j} = Concat<axis=0>(past{i}, r{i})  w{j} = Concat<axis=0>(other{i}, s{i})
        g{i} = Gemm<transB=1>(s{i}, k{j})  n{i} = Shape<start=1>(g{i})  cut{i} = Slice(mask, zero, n{i}, one)
        m{i} = Mul(g{i}, cut{i})  h{j} = MatMul(m{i}, w{j})"""
    )
    inputs = [f", float[old,{WIDTH}] {name}{i}" for i in range(count) for name in ("past", "other")]
    outputs = [f", {name}{i + 1}" for i in range(count) for name in "kw"]
    return stack(
        count, layer, ", float[n,all] mask" + "".join(order(inputs)), "".join(order(outputs)), zero=[0], one=[1]
    )


def cache_feed(count, old):
    return [X / 4, normal(3, old + 3) / 64, *(normal(old, WIDTH, seed=seed) / 4 for seed in range(2 * count))]


@pytest.mark.parametrize("old", [0, 5])
def test_caches_are_lists_with_one_check_each(build, old):
    few, many = build(caches(3)), build(caches(8))
    few.check(*cache_feed(3, old)), many.check(*cache_feed(8, old))
    assert loops(many) == [8] and few.text("model.py").count("\n") == many.text("model.py").count("\n")


def test_a_cache_of_another_length_is_named(build):
    feed = cache_feed(4, 5)
    feed[6] = normal(4, WIDTH)
    with pytest.raises(ValueError, match=r"input 'past2' must have the shape of 'past0', \[5, 16\], not \[4, 16\]"):
        build(caches(4))(*feed)


@pytest.mark.parametrize("seed", range(3))
def test_caches_may_be_declared_in_any_order(build, seed):
    model = build(caches(4, lambda ports: np.random.default_rng(seed).permutation(ports)))
    model.check(*cache_feed(4, 5))
    assert loops(model) == [4]


def test_every_layers_result_may_be_an_output(build):
    model = build(stack(5, RESIDUAL, outputs=", h1, h2, h3, h4"))
    model.check(X)
    assert loops(model) == [5]


@pytest.mark.parametrize("outputs", [", h2", ", r1, h3", ", h1, h2"])
def test_only_some_layers_results_may_be_outputs(build, outputs):
    build(stack(7, RESIDUAL, outputs=outputs)).check(X)


@pytest.mark.parametrize("read", ["h5, r4", "h5, h2", "h1, h2, h3, h4, h5", "h5, r0, h0"])
def test_what_layers_leave_may_be_read_after_the_loop(build, read):
    model = build(stack(5, RESIDUAL, after=f"all = Concat<axis=0>({read})  y = MatMul(all, u0)"))
    model.check(X)
    assert loops(model) == [5]


def test_a_second_loop_may_read_what_each_layer_of_the_first_left(build):
    up = " ".join(f"t{i} = MatMul(d{i}, v{i})  d{i + 1} = Mul(t{i}, h{4 - i})" for i in range(5))
    model = build(stack(5, RESIDUAL, after=f"d0 = MatMul(h5, u0)  {up}  y = Identity(d5)"))
    model.check(X)
    assert loops(model) == [5, 5]


def test_a_layer_that_reaches_two_back_is_still_right(build):
    build(stack(7, lambda i: MLP + f"h{{j}} = Add(s{{i}}, h{max(i - 1, 0)})")).check(X)


NORMED = (
    RESIDUAL.replace("h{j} =", "t{i} =") + "  g{i} = MatMul(t{i}, v{i})  e{i} = Add(g{i}, h{i})  h{j} = Softmax(e{i})"
)


@pytest.mark.parametrize(
    ("after", "outputs"),
    [("y = Exp(h5)", ""), ("z = Exp(h5)  y = Add(z, h2)", ""), ("z = Exp(h5)  y = Add(z, h4)", ", r0, r1, r2, r3, r4")],
)
def test_a_last_layer_that_ends_differently_is_in_the_loop_too(build, after, outputs):
    model = build(stack(5, NORMED, outputs=outputs, after=after))
    model.check(X)
    assert loops(model) == [5] and "if layer < 4:" in model.text("model.py")


def test_an_odd_layer_splits_the_loop(build):
    model = build(stack(9, lambda i: RESIDUAL.replace("Relu", "Tanh" if i == 4 else "Relu")))
    model.check(X)
    assert loops(model) == [4, 4]


def test_what_all_layers_share_does_not_keep_the_first_out_of_the_loop(build):
    layer = MLP + "h{j} = Mul(s{i}, gate)"
    model = build(stack(4, layer, ", float[n,16] z", before="gate = MatMul(z, w)", w=normal(WIDTH, WIDTH)))
    model.check(X, normal(3, WIDTH, seed=1))
    assert loops(model) == [4]


def test_a_bad_index_is_blamed_on_its_own_layer(build):
    layer = MLP + "g{i} = Gather(u{i}, at{i})  h{j} = Add(s{i}, g{i})"
    source = stack(4, layer, "".join(f", int64[n] at{i}" for i in range(4)))
    for node in source.graph.node:
        node.name = node.output[0]
    model, indices = build(source), [np.array([1, 2, i]) for i in range(4)]
    model.check(X, *indices)
    assert loops(model) == [4]
    indices[2][1] = WIDTH
    with pytest.raises(IndexError, match="'g2'"):
        model(X, *indices)


def test_layers_inside_a_loop_of_the_graph_are_rolled(build):
    layers = " ".join(RESIDUAL.format(i=i, j=i + 1) for i in range(3))
    body = f"(int64 trip, bool go, float[n,16] h0) => (bool on, float[n,16] h3) {{ on = Identity(go) {layers} }}"
    weights = {
        each.name: np.frombuffer(each.raw_data, np.float32).reshape(each.dims)
        for each in stack(3, "").graph.initializer
    }
    model = build(
        parse(f'(float[n,16] x, int64 trips) => (y) {{ y = Loop<body = g {body}>(trips, "", x) }}', **weights)
    )
    model.check(X, np.array(2))
    assert loops(model) == [3]


def random_stack(seed):
    """Layers of random launches, which read their own, earlier and shared values, and whose values may be outputs."""
    dice = random.Random(seed)
    count, steps = dice.randint(2, 6), dice.randint(1, 5)
    reach = [0, 0, 0, 0, 1, 1, 2] if dice.random() < 0.2 else [0, 0, 1]

    def source(step):
        back = dice.choice(reach) if step else 1
        return dice.choice(["shared", "own", *[(back, dice.randrange(steps if back else step))] * 6])

    def spelled(source, layer):
        if isinstance(source, str):
            return {"shared": "shared", "own": f"x{layer}"}[source]
        return f"t{layer - source[0]}_{source[1]}" if layer >= source[0] else dice.choice(["x0", "x0", "shared"])

    plan = [
        ((0, step - 1) if step else (1, steps - 1), source(step), dice.choice(["Add", "Max"])) for step in range(steps)
    ]
    places = [(layer, step) for layer in range(count) for step in range(steps)][: count * steps - dice.randrange(steps)]
    nodes, weights = ["shared = MatMul(x0, w)"], {"w": normal(WIDTH, WIDTH) / 4}
    for layer, step in places:
        first, second, op = plan[step]
        at = f"{layer}_{step}"
        weights |= {
            f"w{at}": normal(WIDTH, WIDTH, seed=dice.randrange(12)) / 4,
            f"c{at}": np.float32(dice.randint(2, 4) / 5),
        }
        nodes.append(f"p{at} = MatMul({spelled(first, layer)}, w{at})  q{at} = Mul(p{at}, c{at})")
        nodes.append(f"t{at} = {op}(q{at}, {spelled(second, layer)})")
    values = [f"t{layer}_{step}" for layer, step in places]

    def some():
        return dice.choice(
            [[], [], values[-1:], values[dice.randrange(steps) :: steps], dice.sample(values, min(2, len(values)))]
        )

    nodes.append(f"all = Concat<axis=0>({', '.join([values[-1], *some()])})  y = MatMul(all, w)")
    inputs = ", ".join(f"float[n,{WIDTH}] x{layer}" for layer in range(count))
    return parse(f"({inputs}) => ({', '.join(['y', *some()])}) {{ {'  '.join(nodes)} }}", **weights), count


def test_random_stacks_are_right_and_many_are_rolled(build, request):
    rolled, seeds = 0, range(request.config.getoption("--graphs") // 4)
    for seed in seeds:
        source, count = random_stack(seed)
        model = build(source)
        model.check(*(normal(3, WIDTH, seed=layer) for layer in range(count)))
        rolled += bool(loops(model))
    assert rolled >= len(seeds) // 4
