"""Arithmetic on dims keeps its declared type, whether it ends up as data or as a size."""

import numpy as np
import pytest

from support import normal, parse

LCG = {"k": 6364136223846793005, "c": 1442695040888963407, "m": 1000}
POSITIONS = "n = Size(x)  r = Range(zero, n, one)"


def with_constants(body, dtype=np.int64, **constants):
    constants = {name: np.array(value, dtype) for name, value in constants.items()}
    return parse(f"(float[n] x) => (y) {{ {body} }}", zero=0, one=1, first=[0], **constants)


@pytest.mark.parametrize(
    ("body", "constants"),
    [
        ("q = Mul(n, n)  y = Add(r, q)", {}),
        ("q = Mul(n, n)  s = Add(r, q)  y = Mod(s, m)", {"m": 7}),
        ("q = Mul(n, n)  s = Sub(r, q)  y = Less(s, zero)", {}),
        ("q = Mul(n, k)  y = Add(r, q)", {"k": 2654435761}),
        ("q = Mul(n, k)  s = Add(r, q)  y = Div(s, m)", {"k": 100_000, "m": 3}),
        ("q = Mul(n, k)  y = Max(r, q)", {"k": 100_000}),
        ("q = Mul(n, k)  s = Add(r, q)  y = Cast<to=1>(s)", {"k": -100_000}),
        ("q = Mul(n, k)  s = Add(r, q)  i = Mod(s, n)  y = Gather(x, i)", {"k": 100_003}),
        ("a = Div(r, k)  b = Add(a, n)  y = Div(b, m)", {"k": 2**20, "m": 2**15}),
        ("y = Less(r, k)", {"k": 2**40}),
        ("y = Equal(n, k)", {"k": 2**32 + 2}),
        ("a = Mul(n, k)  b = Add(a, c)  d = Mul(b, k)  y = Mod(d, m)", LCG),
        ("a = Mul(n, k)  b = Div(a, m)  d = Mul(b, k)  y = Mod(d, m)", {"k": 2654435761, "m": 7}),
        ("a = Mul(n, n)  b = Mul(a, a)  y = Div(b, m)", {"m": 3}),
    ],
)
def test_int64_has_64_bits(build, body, constants):
    model = build(with_constants(f"{POSITIONS}  {body}", **constants))
    for length in (0, 2, 70_000)["Gather" in body :]:
        model.check(normal(length), tolerance=0)


def test_positions_that_are_doubled_again_and_again(build):
    doublings = "  ".join(f"r{step + 1} = Add(r{step}, r{step})" for step in range(24))
    build(with_constants(f"{POSITIONS}  r0 = Identity(r)  {doublings}  y = Identity(r24)")).check(normal(300))


@pytest.mark.parametrize("code", [6, 5, 12], ids=["int32", "int16", "uint32"])
@pytest.mark.parametrize(
    "last",
    [
        "y = Mod(q, m)",
        "y = Div(q, m)",
        "y = Cast<to=7>(q)",
        "y = Cast<to=11>(q)",
        "y = Abs(q)",
        "wide = Cast<to=7>(q)  y = Less(wide, zero)",
    ],
)
def test_narrower_integers_wrap(build, code, last):
    dtype = {6: np.int32, 5: np.int16, 12: np.uint32}[code]
    body = f"n = Size(x)  i = Cast<to={code}>(n)  p = Mul(i, i)  q = Mul(p, k)  {last}"
    model = build(with_constants(body, dtype, k=30011, m=1000))
    for length in (3, 300, 50_000):
        model.check(normal(length), tolerance=0)


@pytest.mark.parametrize("last", ["y = Less(q, m)", "y = Max(q, m)", "y = Min(q, m)"])
def test_an_int32_is_compared_after_it_wraps(build, last):
    body = f"{POSITIONS}  i = Cast<to=6>(n)  j = Cast<to=6>(r)  p = Mul(i, i)  q = Add(j, p)  {last}"
    build(with_constants(body, np.int32, m=5)).check(normal(50_000))


def test_a_count_that_is_read_back_wraps(build):
    body = "found = NonZero(x)  n = Size(found)  i = Cast<to=6>(n)  q = Mul(i, k)  y = Mod(q, m)"
    build(with_constants(body, np.int32, k=1103515245, m=1000)).check(np.float32([1, 0, 2, 3]))


def test_an_extent_past_32_bits_wraps_in_a_cast(build):
    model = build("(float[n,m] x) => (y) { s = Shape(x)  i = Cast<to=6>(s)  y = Cast<to=7>(i) }")
    assert model(np.zeros((0, 2**32 + 5), np.float32)).tolist() == [0, 5]


@pytest.mark.parametrize(("code", "dtype", "factor"), [(6, np.int32, 1103515245), (7, np.int64, LCG["k"])])
def test_a_size_from_a_hash_wraps_on_the_host(build, code, dtype, factor):
    body = f"""n = Shape(x)  i = Cast<to={code}>(n)  a = Mul(i, k)  b = Mul(a, k)  h = Mod(b, m)
        end = Cast<to=7>(h)  y = Slice(x, first, end)"""
    model = build(with_constants(body, dtype, k=factor, m=11))
    for length in range(20, 26):
        model.check(normal(length))


def test_a_shape_in_int32_stays_a_plain_size(build):
    graph = """(float[n,h,w] x) => (y) <int32[1] two = {2}> {
        s = Shape(x)  i = Cast<to=6>(s)  n, h, w = Split<num_outputs=3>(i)  area = Mul(h, w)  half = Div(area, two)
        target = Concat<axis=0>(n, half, two)  wide = Cast<to=7>(target)  y = Reshape(x, wide)
    }"""
    model = build(graph)
    model.check(normal(3, 4, 5))
    assert "2**32" not in model.text("model.py")
    with pytest.raises(ValueError, match="int32 arithmetic on sizes"):
        model(np.zeros((0, 50_000, 50_000), np.float32))
