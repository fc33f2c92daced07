"""Feature preprocessing and the models of classical machine learning, whose parameters are attributes."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from ...errors import CompileError
from ...ir import build
from ...ir.dtypes import DType
from ...ir.poly import Shape, product
from ...ir.scalars import Expr, all_of, apply, less, number, where
from ...ir.sizes import maximum
from ...ir.tensors import Tensor, lookup
from ..broadcast import broadcast_to, pointwise
from ..refusals import require_one_of, require_rank
from ..registry import elementwise, op
from ..scope import require, require_equal
from .indexing import checked, gather
from .scatter import scatter

ML = "ai.onnx.ml"
FLOAT = DType.FLOAT32


def _table(values: Sequence[float], dtype: DType, shape: Sequence[int] = (-1,)) -> Tensor:
    return build.weight(np.array(values).astype(dtype.numpy).reshape(shape))


def _by_feature(values: Sequence[float], dtype: DType, x: Tensor) -> Tensor:
    """One value for all the features along the last axis of `x`, or one for each."""
    return broadcast_to(_table(values, dtype, () if len(values) == 1 else (-1,)), x.shape)


@elementwise("Binarizer", domain=ML)
def binarizer(x: Expr, *, threshold: float = 0.0) -> Expr:
    return ((x if x.dtype.is_float else x.to(FLOAT)) > threshold).to(x.dtype)


@op("Imputer", domain=ML)
def imputer(
    x: Tensor,
    *,
    imputed_value_floats: Sequence[float] = (),
    imputed_value_int64s: Sequence[int] = (),
    replaced_value_float: float = 0.0,
    replaced_value_int64: int = 0,
) -> Tensor:
    imputed = imputed_value_floats if x.dtype.is_float else imputed_value_int64s
    missing = replaced_value_float if x.dtype.is_float else replaced_value_int64
    require(len(imputed) > 0, f"imputed_value_{'floats' if x.dtype.is_float else 'int64s'}, as X is {x.dtype}")

    def filled(value: Expr, substitute: Expr) -> Expr:
        return where(value.equal(missing) if missing == missing else value.is_nan(), substitute, value)

    return pointwise(filled, x, _by_feature(imputed, x.dtype, x))


@op("Scaler", domain=ML)
def scaler(x: Tensor, *, offset: Sequence[float] = (0.0,), scale: Sequence[float] = (1.0,)) -> Tensor:
    real = x.dtype if x.dtype.is_float else FLOAT
    parameters = _by_feature(offset, real, x), _by_feature(scale, real, x)
    return pointwise(lambda value, mean, gain: ((value.to(real) - mean) * gain).to(FLOAT), x, *parameters, dtype=FLOAT)


@op("ImageScaler")
def image_scaler(x: Tensor, *, bias: Sequence[float] = (0.0,), scale: float = 1.0) -> Tensor:
    require_rank("its input", x, 4)
    shifts = broadcast_to(_table(bias, x.dtype, (-1, 1, 1)), x.shape)
    return pointwise(lambda value, shift: value * scale + shift, x, shifts)


@op("ArrayFeatureExtractor", domain=ML)
def array_feature_extractor(x: Tensor, indices: Tensor) -> Tensor:
    rows = build.reshape(x, (1, *x.shape)) if x.rank == 1 else x
    return gather(rows, build.reshape(indices, (indices.numel,)), axis=-1)


@op("OneHotEncoder", domain=ML)
def one_hot_encoder(x: Tensor, *, cats_int64s: Sequence[int], zeros: int = 1) -> Tensor:
    categories, count = _table(cats_int64s, DType.INT64), len(cats_int64s)

    def matches(index: Shape, category: Shape) -> Expr:
        return x.at(index).to(DType.INT64).equal(categories.at(category))

    if zeros:
        return build.tabulate((*x.shape, count), FLOAT, lambda index: matches(index[:-1], index[-1:]).to(FLOAT))
    # An unknown category gets the place past the last, which the call reports as a bad index.
    require(count > 0, "cats_int64s that are not empty")
    places = build.combine("min", x.shape, (count,), lambda index, each: where(matches(index, each), each[0], count))
    return build.tabulate(
        (*x.shape, count), FLOAT, lambda at: number(checked(places.at(at[:-1]), count)).equal(at[-1]).to(FLOAT)
    )


@op("SVMRegressor", domain=ML)
def svm_regressor(
    x: Tensor,
    *,
    coefficients: Sequence[float],
    kernel_params: Sequence[float] = (0.0, 0.0, 0.0),
    kernel_type: str = "LINEAR",
    n_supports: int = 0,
    one_class: int = 0,
    post_transform: str = "NONE",
    rho: Sequence[float] = (0.0,),
    support_vectors: Sequence[float] = (),
) -> Tensor:
    require_rank("X", x, 1, 2)
    require(post_transform == "NONE", f"post_transform to be 'NONE', as {post_transform!r} is not supported")
    require(len(rho) > 0 and len(kernel_params) == 3, "a rho, and 3 kernel_params")
    require(n_supports <= len(coefficients), "at least n_supports coefficients")
    examples = pointwise(lambda value: value.to(FLOAT), build.reshape(x, (product(x.shape[:-1]), x.shape[-1])))
    weights = _table(coefficients[: n_supports or None], FLOAT)
    if n_supports:
        require(len(support_vectors) % n_supports == 0, "the length of support_vectors to be a multiple of n_supports")
        vectors = _table(support_vectors, FLOAT, (n_supports, -1))
        examples = _similarities(examples, vectors, kernel_type, *kernel_params)
    terms = require_equal(examples.shape[1], weights.shape[0], "as many coefficients as X has features")
    shape = examples.shape[0], 1
    scores = build.combine("sum", shape, (terms,), lambda at, term: examples.at((at[0], *term)) * weights.at(term))
    return pointwise(lambda s: where(s + rho[0] > 0, number(1, FLOAT), -1) if one_class else s + rho[0], scores)


def _similarities(examples: Tensor, vectors: Tensor, kernel: str, gamma: float, offset: float, degree: float) -> Tensor:
    features = require_equal(examples.shape[1], vectors.shape[1], "as many features in X as in support_vectors")

    def term(pair: Shape, feature: Shape) -> Expr:
        x, y = examples.at((pair[0], *feature)), vectors.at((pair[1], *feature))
        return (x - y) * (x - y) if kernel == "RBF" else x * y

    def similarity(total: Expr) -> Expr:
        match kernel:
            case "LINEAR":
                return total
            case "POLY":
                return apply("pow", gamma * total + offset, degree)
            case "RBF":
                return apply("exp", -gamma * total)
            case "SIGMOID":
                return apply("tanh", gamma * total + offset)
        raise CompileError(f"its kernel_type {kernel!r} is not supported")

    return pointwise(similarity, build.combine("sum", (examples.shape[0], vectors.shape[0]), (features,), term))


@op("TfIdfVectorizer")
def tf_idf_vectorizer(
    x: Tensor,
    *,
    max_gram_length: int,
    max_skip_count: int,
    min_gram_length: int,
    mode: str,
    ngram_counts: Sequence[int],
    ngram_indexes: Sequence[int],
    pool_int64s: Sequence[int],
    weights: Sequence[float] = (),
) -> Tensor:
    require_rank("X", x, 1, 2)
    require_one_of("mode", mode, ("TF", "IDF", "TFIDF"))
    require(min(ngram_indexes, default=-1) >= 0, "ngram_indexes that are not empty, and none negative")
    require(len(weights) in (0, len(ngram_indexes)), "as many weights as ngram_indexes")
    gains = weights if weights and mode != "TF" else [1.0] * len(ngram_indexes)

    def weighted(count: Expr, gain: Expr) -> Expr:
        return (apply("minimum", count, 1) if mode == "IDF" else count) * gain

    totals, grams = build.full((*x.shape[:-1], max(ngram_indexes) + 1), 0, FLOAT), slice(0, 0)
    for n, (start, end) in enumerate(pairwise([*ngram_counts, len(pool_int64s)]), 1):
        pool = pool_int64s[start:end]
        grams = slice(grams.stop, grams.stop + len(pool) // n)
        require(
            len(pool) == n * len(ngram_indexes[grams]), "whole n-grams in pool_int64s, each with one of ngram_indexes"
        )
        if pool and min_gram_length <= n <= max_gram_length:
            counts = _occurrences(x, _table(pool, DType.INT64, (-1, n)), max_skip_count if n > 1 else 0)
            amounts = pointwise(weighted, counts, _table(gains[grams], FLOAT))
            totals = _added_to_columns(totals, amounts, _table(ngram_indexes[grams], DType.INT64))
    return totals


def _occurrences(x: Tensor, grams: Tensor, max_skips: int) -> Tensor:
    """How often each n-gram occurs in each sequence, with its items evenly spaced."""
    (count, n), length = grams.shape, x.shape[-1]
    assert isinstance(n, int)

    def occurs(index: Shape, choice: Shape) -> Expr:
        skip, start = choice
        places = [start + item * (skip + 1) for item in range(n)]
        fits = less(places[-1], length)
        items = (x.at((*index[:-1], place), fits).to(DType.INT64) for place in places)
        return (fits & all_of(own.equal(grams.at((index[-1], item))) for item, own in enumerate(items))).to(FLOAT)

    return build.combine("sum", (*x.shape[:-1], count), (max_skips + 1, maximum(length - n + 1, 0)), occurs)


def _added_to_columns(totals: Tensor, amounts: Tensor, columns: Tensor) -> Tensor:
    return scatter(totals, amounts, lambda at: (*at[:-1], lookup(columns.at(at[-1:]), totals.shape[-1])), "add")
