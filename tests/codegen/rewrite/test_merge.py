"""Products of one input become one, where that costs them no epilogue."""

from support import normal, parse


def test_products_of_copies_of_one_activation_are_merged(build):
    """As each block of a diffusion model takes the Swish of one time embedding."""
    nodes = " ".join(f"s{n} = Sigmoid(x)  a{n} = Mul(x, s{n})  p{n} = MatMul(a{n}, w{n})" for n in range(3))
    weights = {f"w{n}": normal(16, 8, seed=n) for n in range(4)}
    graph = f"(float[n,16] x) => (y) {{ {nodes}  t = Tanh(x)  p3 = MatMul(t, w3)  y = Concat<axis=0>(p0, p1, p2, p3) }}"
    model = build(parse(graph, **weights))
    model.check(normal(2, 16))
    assert model.launchers.count("matmul") == 2


def test_products_that_are_broadcast_are_merged_though_steps_follow(build):
    nodes = " ".join(f"p{n} = Gemm(t, w{n}, c)  s{n} = Mul(p{n}, c)  y{n} = Add(x, s{n})" for n in range(2))
    graph = f"(float[n,16] t, float[50,n,8] x) => (y0, y1) {{ {nodes} }}"
    model = build(parse(graph, w0=normal(16, 8), w1=normal(16, 8, seed=1), c=normal(8)))
    model.check(normal(2, 16), normal(50, 2, 8))
    assert model.launchers.count("matmul") == 1
