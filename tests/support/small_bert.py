"""A small seeded encoder with the signature, vocabulary and node names of an exported BERT."""

import numpy as np

from .models import normal, parse

WIDTH, HEAD, VOCABULARY, POSITIONS, LAYERS = 64, 32, 30522, 512, 2

SIGNATURE = """(
    int64[batch_size, sequence_length] input_ids,
    int64[batch_size, sequence_length] attention_mask,
    int64[batch_size, sequence_length] token_type_ids
) => (float[batch_size, sequence_length, 64] last_hidden_state)"""

EMBEDDINGS = """
    ["/embeddings/word_embeddings/Gather"] words = Gather(word_embeddings, input_ids)
    ["/embeddings/token_type_embeddings/Gather"] types = Gather(token_type_embeddings, token_type_ids)
    ["/embeddings/Shape"] length = Shape<start=1>(input_ids)
    ["/embeddings/Slice"] places = Slice(position_embeddings, start, length)
    ["/embeddings/Add"] typed = Add(words, types)
    ["/embeddings/Add_1"] placed = Add(typed, places)
    ["/embeddings/LayerNorm/LayerNormalization"] hidden0 = LayerNormalization(placed, gain, shift)
    ["/Unsqueeze"] spread = Unsqueeze(attention_mask, middle_axes)
    ["/Cast"] seen = Cast<to=1>(spread)
    ["/Sub"] unseen = Sub(one, seen)
    ["/Mul"] mask = Mul(unseen, lowest)
"""

LAYER = """
    ["{at}/attention/self/query/MatMul"] q{n} = MatMul(hidden{n}, query{n})
    ["{at}/attention/self/key/MatMul"] k{n} = MatMul(hidden{n}, key{n})
    ["{at}/attention/self/value/MatMul"] v{n} = MatMul(hidden{n}, value{n})
    ["{at}/attention/self/Reshape"] q_heads{n} = Reshape(q{n}, heads)
    ["{at}/attention/self/Reshape_1"] k_heads{n} = Reshape(k{n}, heads)
    ["{at}/attention/self/Reshape_2"] v_heads{n} = Reshape(v{n}, heads)
    ["{at}/attention/self/Transpose"] queries{n} = Transpose<perm=[0,2,1,3]>(q_heads{n})
    ["{at}/attention/self/Transpose_1"] keys{n} = Transpose<perm=[0,2,3,1]>(k_heads{n})
    ["{at}/attention/self/Transpose_2"] values{n} = Transpose<perm=[0,2,1,3]>(v_heads{n})
    ["{at}/attention/self/MatMul"] scores{n} = MatMul(queries{n}, keys{n})
    ["{at}/attention/self/Div"] scaled{n} = Div(scores{n}, root)
    ["{at}/attention/self/Add"] masked{n} = Add(scaled{n}, mask)
    ["{at}/attention/self/Softmax"] shares{n} = Softmax(masked{n})
    ["{at}/attention/self/MatMul_1"] mixed{n} = MatMul(shares{n}, values{n})
    ["{at}/attention/self/Transpose_3"] merged{n} = Transpose<perm=[0,2,1,3]>(mixed{n})
    ["{at}/attention/self/Reshape_3"] context{n} = Reshape(merged{n}, joined)
    ["{at}/attention/output/dense/MatMul"] attended{n} = MatMul(context{n}, projection{n})
    ["{at}/attention/output/Add"] residual{n} = Add(attended{n}, hidden{n})
    ["{at}/attention/output/LayerNorm/LayerNormalization"] normed{n} = LayerNormalization(residual{n}, gain, shift)
    ["{at}/intermediate/dense/MatMul"] widened{n} = MatMul(normed{n}, up{n})
    ["{at}/intermediate/intermediate_act_fn/Gelu"] activated{n} = Gelu(widened{n})
    ["{at}/output/dense/MatMul"] narrowed{n} = MatMul(activated{n}, down{n})
    ["{at}/output/Add"] total{n} = Add(narrowed{n}, normed{n})
    ["{at}/output/LayerNorm/LayerNormalization"] {result} = LayerNormalization(total{n}, gain, shift)
"""


def small_bert():
    nodes, weights = EMBEDDINGS, {"gain": 1 + normal(WIDTH) / 8, "shift": normal(WIDTH, seed=1) / 8}
    for name, rows in {"word": VOCABULARY, "token_type": 2, "position": POSITIONS}.items():
        weights[f"{name}_embeddings"] = normal(rows, WIDTH)
    shapes = dict.fromkeys(["query", "key", "value", "projection"], (WIDTH, WIDTH))
    shapes |= {"up": (WIDTH, 4 * WIDTH), "down": (4 * WIDTH, WIDTH)}
    for n in range(LAYERS):
        result = "last_hidden_state" if n == LAYERS - 1 else f"hidden{n + 1}"
        nodes += LAYER.format(at=f"/encoder/layer.{n}", n=n, result=result)
        for name, shape in shapes.items():
            weights[f"{name}{n}"] = normal(*shape, seed=len(weights)) / shape[0] ** 0.5
    scalars = {"one": np.float32(1), "lowest": np.finfo(np.float32).min, "root": np.float32(HEAD**0.5)}
    sizes = {"start": [0], "middle_axes": [1, 2], "heads": [0, 0, WIDTH // HEAD, HEAD], "joined": [0, 0, WIDTH]}
    return parse(f"{SIGNATURE} {{{nodes}}}", **weights, **scalars, **sizes)


def small_bert_inputs(batch, length):
    ids = np.random.default_rng([batch, length]).integers(0, VOCABULARY, (batch, length))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
