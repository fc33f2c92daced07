"""Choosing each row's next token on the device. The choice is an ONNX graph, compiled as any other is."""

import functools
import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import onnx
from onnx import helper

from ..cache import load_cached
from ..codegen.frontend.read import read
from ..codegen.options import Options
from ..forking import fork_guard

if TYPE_CHECKING:
    import torch

    from ..runtime.model import Model

_COLDEST = 1e-20
"""A score divided by less could overflow."""

_MOST_TRIES = 128
"""A nucleus so small that it needs more is found by sorting."""

# Each piece works along the last axis of [batch, tries, vocabulary], where the scores have one try.
_GREEDY = "picked = ArgMax<axis=-1>(scores)"
_ALL = "best = Identity(scores)"
_TOP_K = "best, tokens = TopK(scores, k)"
# The weights are a softmax that is not divided by its total, which saves a pass over the vocabulary.
_WEIGHTS = """
    scaled = Div(best, temperature)
    peak = ReduceMax(scaled, last_axis)
    lowered = Sub(scaled, peak)
    weights = Exp(lowered)
    through = CumSum(weights, last)
    before = Sub(through, weights)
    total = Gather<axis=-1>(through, last_axis)
    nucleus = Mul(total, top_p)
    is_possible = Greater(weights, zero)
    places = Range(none, count, one)
"""
_KEEP_ALL = "is_kept = Identity(is_possible) mass = Identity(total)"
_KEEP_SORTED_NUCLEUS = """
    is_inside = Less(before, nucleus)
    is_kept = And(is_possible, is_inside)
    kept = Where(is_kept, through, zero)
    mass = ReduceMax(kept, last_axis)
"""
# A token is drawn by inverting the cumulative distribution. The first that is kept starts at 0, so one is always found.
_DRAW = """
    drawn = Mul(uniform, mass)
    has_started = Less(before, drawn)
    is_candidate = And(is_kept, has_started)
    candidates = Where(is_candidate, places, none)
    place = ReduceMax(candidates, last_axis)
"""
# Rejection sampling needs no sort. It takes the first try that is in the nucleus, or else the one that is nearest.
_FIRST_IN_NUCLEUS = """
    own = GatherND<batch_dims=1>(flat, place)
    score = Unsqueeze(own, last_axis)
    is_better = Greater(scores, score)
    is_equal = Equal(scores, score)
    is_earlier = Less(places, place)
    wins_tie = And(is_equal, is_earlier)
    is_ahead = Or(is_better, wins_tie)
    weights_ahead = Where(is_ahead, weights, zero)
    ahead = ReduceSum(weights_ahead, last_axis)
    is_inside = Less(ahead, nucleus)
    miss = Where(is_inside, zero, ahead)
    first = ArgMin<axis=1>(miss)
    picked = GatherElements<axis=1>(place, first)
"""
_FORCE = """
    is_free = Less(forced, none)
    free = Squeeze(picked, last_axis)
    chosen = Where(is_free, free, forced)
"""


@dataclass(frozen=True)
class Sampling:
    temperature: float
    """0 takes the likeliest token."""
    top_k: int | None
    top_p: float

    @staticmethod
    def of(temperature: float | None, top_k: int | None, top_p: float | None) -> "Sampling":
        if temperature is None:
            temperature = 0 if top_k is None and top_p is None else 1
        if not 0 <= temperature < math.inf:
            raise ValueError(f"temperature must be 0 or more, not {temperature}")
        if not (top_k is None or (isinstance(top_k, int | np.integer) and top_k >= 0)):
            raise ValueError(f"top_k must be a positive integer, or 0 for no limit, not {top_k!r}")
        if not (top_p is None or 0 < top_p <= 1):
            raise ValueError(f"top_p must be over 0 and at most 1, not {top_p}")
        return Sampling(float(temperature), int(top_k) if top_k else None, top_p or 1)

    @property
    def is_greedy(self) -> bool:
        return self.temperature < _COLDEST or self.top_k == 1

    @property
    def tries(self) -> int:
        """How many tokens rejection sampling draws, or 1 without it. All miss the nucleus at most once in 2**24."""
        if self.is_greedy or self.top_k is not None or self.top_p == 1:
            return 1
        needed = math.log(2**-24) / math.log1p(-self.top_p)
        return 2 ** math.ceil(math.log2(max(needed, 2))) if needed <= _MOST_TRIES else 1

    @property
    def settings(self) -> dict[str, np.ndarray]:
        """The sampler's inputs that stay the same. A cumulative sum may round past 1, and must then cut nothing."""
        values = {"temperature": self.temperature, "top_p": self.top_p if self.top_p < 1 else math.inf}
        return {name: np.array(value, np.float32) for name, value in values.items()}

    def sampler(self, logits_type: int, ids_type: int, vocabulary: int, device: "torch.device") -> "Model":
        """It takes the logits, `uniform` in (0, 1], `forced`, which is the token unless negative, and `settings`."""
        return _loaded(self._graph(logits_type, ids_type, vocabulary).SerializeToString(), device)

    def _nodes(self) -> str:
        if self.is_greedy:
            return _GREEDY
        if self.top_k is None and self.top_p == 1:
            return f"{_ALL} {_WEIGHTS} {_KEEP_ALL} {_DRAW} picked = Identity(place)"
        if self.tries > 1:
            return f"{_ALL} {_WEIGHTS} {_KEEP_ALL} {_DRAW} {_FIRST_IN_NUCLEUS}"
        return f"{_TOP_K} {_WEIGHTS} {_KEEP_SORTED_NUCLEUS} {_DRAW} picked = GatherElements<axis=-1>(tokens, place)"

    def _graph(self, logits_type: int, ids_type: int, vocabulary: int) -> onnx.ModelProto:
        count = min(self.top_k or vocabulary, vocabulary)
        model = onnx.parser.parse_model(f"""
            <ir_version: 10, opset_import: ["" : 21]>
            sampler (
                float[batch, {self.tries}, 1] uniform, int64[batch, 1] forced, float temperature, float top_p
            ) => (ids) <
                int64[1] k = {{{count}}}, int64 count = {{{count}}}, int64[2] rows = {{0, {vocabulary}}},
                int64[1] last_axis = {{-1}}, int64 last = {{-1}},
                int64 none = {{0}}, int64 one = {{1}}, float zero = {{0}}
            > {{
                scores = Cast<to=1>(logits)
                flat = Reshape(scores, rows)
                {self._nodes()} {_FORCE}
                ids = Cast<to={ids_type}>(chosen)
            }}
        """)
        model.graph.input.insert(0, helper.make_tensor_value_info("logits", logits_type, ["batch", 1, vocabulary]))
        return model


@functools.lru_cache(8)
def _loaded(graph: bytes, device: "torch.device") -> "Model":
    with fork_guard():
        return load_cached(read(graph), Options(), device)
