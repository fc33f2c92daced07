"""Small models with a few bytes changed."""

import random

import numpy as np

from .models import normal, parse

_CONVOLUTION = """(float[b,3,h,w] x) => (y) {
    a = Conv<pads=[1,1,1,1], strides=[2,2]>(x, u)  p = MaxPool<kernel_shape=[2,2]>(a)
    r = Resize<mode="linear">(p, "", scales)  s = Slice(r, one, three, one)  f = Flatten(s)  y = Softmax(f)
}"""
_CONTROL = """(float[n,2] x, bool go, int64 trips) => (y, z) {
    y = If(go) <then_branch = a () => (t) { t = Neg(x) }, else_branch = b () => (e) { e = Concat<axis=0>(x, x) }>
    z = Loop(trips, go, x) <body = c (int64 i, bool on, float[n,2] s) => (on, t2) { t2 = Add(s, x) }>
}"""
_SEQUENCE = """(float[s,1,2] x, int64[m] ids) => (y, at) {
    states = GRU<hidden_size=2>(x, w, w)  flat = Reshape(states, rest)  picked = Gather(flat, ids)
    y, at = TopK(picked, one)
}"""
ORIGINALS = [
    model.SerializeToString()
    for model in (
        parse(_CONVOLUTION, u=normal(4, 3, 1, 1), scales=np.float32([1, 1, 2, 2]), one=[1], three=[3]),
        parse(_CONTROL),
        parse(_SEQUENCE, w=normal(1, 6, 2), rest=[-1], one=[1]),
    )
]


def mutant(seed):
    rng = random.Random(seed)
    content = bytearray(rng.choice(ORIGINALS))
    for _ in range(rng.choice([1, 1, 2, 4])):
        place = rng.randrange(len(content))
        content[place] = rng.choice([rng.randrange(256), rng.randrange(24), content[place] ^ 1 << rng.randrange(7)])
    return bytes(content)
