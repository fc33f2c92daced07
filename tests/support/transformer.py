"""A small encoder layer that reaches every schedule and most hand-written kernels."""

import numpy as np

from .models import normal, parse

GRAPH = """(int64[b,s] ids, float[b,1,1,s] mask) => (y, values, places, running, turned, pooled) {
    x = Gather(table, ids)
    q = MatMul(x, wq)  k = MatMul(x, wk)  v = MatMul(x, wv)
    q4 = Reshape(q, heads)  k4 = Reshape(k, heads)  v4 = Reshape(v, heads)
    qt = Transpose<perm=[0,2,1,3]>(q4)  kt = Transpose<perm=[0,2,3,1]>(k4)  vt = Transpose<perm=[0,2,1,3]>(v4)
    scores = MatMul(qt, kt)  masked = Add(scores, mask)  weights = Softmax(masked)  mixed = MatMul(weights, vt)
    merged = Transpose<perm=[0,2,1,3]>(mixed)  flat = Reshape(merged, joined)
    projected = MatMul(flat, wo)  residual = Add(projected, x)  normed = LayerNormalization(residual, gain)
    up = MatMul(normed, wu)  biased = Add(up, bias)  y = Gelu(biased)
    values, places = TopK(y, three)  running = CumSum(y, one)  turned = Transpose<perm=[0,2,1]>(y)
    pooled = ReduceMean(y, second)
}"""


def encoder_layer(width=256, head=64):
    weights = {name: normal(width, width, seed=n) / width for n, name in enumerate(["wq", "wk", "wv", "wo"])}
    weights |= {"table": normal(100, width), "gain": normal(width), "wu": normal(width, 512) / 16, "bias": normal(512)}
    return parse(
        GRAPH, heads=[0, 0, width // head, head], joined=[0, 0, width], three=[3], one=1, second=[1], **weights
    )


def encoder_inputs(batch, length):
    ids = np.random.default_rng([batch, length]).integers(0, 100, (batch, length))
    return ids, np.where(normal(batch, 1, 1, length) > -1, 0, -1e4).astype(np.float32)
