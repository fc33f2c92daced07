"""Mixtures of experts. Each pair of a token and a chosen expert is one row, so no other expert's weights are read."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from ....ir.build import reshape, tabulate, view
from ....ir.dtypes import DType
from ....ir.fields import UNSIGNED, unpacked
from ....ir.poly import Shape, Size, product
from ....ir.scalars import Expr, apply, equal, number
from ....ir.sizes import ceildiv, floordiv
from ....ir.tensors import Tensor
from ...broadcast import pointwise
from ...refusals import require_at_least, require_one_of, require_rank
from ...registry import op
from ...scope import require, require_equal, require_shape
from ...type_constraints import MICROSOFT, Real, UInt8
from .. import unary
from ..linear import times_chosen
from ..quantization import from_zero
from .attention import refuse_if_given
from .blocks import require_blocks
from .routing import Router

_gelu = partial(unary.gelu, approximate="tanh")
_ACTIVATIONS: dict[str, Callable[[Expr], Expr]] = {
    "relu": unary.relu,
    "relu2": lambda x: unary.relu(x) * unary.relu(x),
    "gelu": _gelu,
    "silu": unary.swish,
    "identity": lambda x: x,
}
_GATED_UNITS = {"swiglu": (0, 1, 2), "geglu": (1, 2)}
"""With the values of `swiglu_fusion` that each allows."""


class _Layer(NamedTuple):
    name: str
    weights: Tensor
    """Of shape [experts, outputs, inputs]."""
    bias: Tensor | None


@dataclass(frozen=True)
class _Activation:
    kind: str
    fusion: int
    alpha: float
    beta: float
    limit: float
    limits_after: int

    def __post_init__(self) -> None:
        require_one_of("activation_type", self.kind, [*_ACTIVATIONS, *_GATED_UNITS])
        require_one_of(f"swiglu_fusion for {self.kind}", self.fusion, _GATED_UNITS.get(self.kind, range(3)))
        require(self.kind == "swiglu" or not self.limits_after, "swiglu for swiglu_limit_after_activation")

    @property
    def is_fused(self) -> bool:
        """Whether fc1 gives both the gate and what it multiplies."""
        return self.kind in _GATED_UNITS and self.fusion != 0

    def halves(self, both: Tensor) -> list[Tensor]:
        rows, width = both.shape[0], floordiv(both.shape[1], 2)
        step, apart = (2, 1) if self.fusion == 1 else (1, width)

        def half(start: Size) -> Tensor:
            return view(both, (rows, width), lambda at: (at[0], start + step * at[1]))

        return [half(0), half(apart)]

    def __call__(self, gate: Expr, up: Expr | None = None) -> Expr:
        if up is None:
            return _ACTIVATIONS[self.kind](gate)
        if self.kind != "swiglu":
            return _ACTIVATIONS.get(self.kind, _gelu)(gate) * up
        swish = partial(unary.swish, alpha=self.alpha)
        if self.limit != math.inf:
            up = up.clip(-self.limit, self.limit)
        opened = self._capped(swish(gate)) if self.limits_after else swish(self._capped(gate))
        return opened * (up + self.beta if self.beta else up)

    def _capped(self, x: Expr) -> Expr:
        return x if self.limit == math.inf else apply("minimum", x, self.limit)


def _through(layer: _Layer, rows: Tensor, router: Router, width: Size) -> Tensor:
    """Each route's row times the weights of its expert."""
    shape = router.experts, width, rows.shape[1]
    require_shape(layer.weights, shape, f"{layer.name}_experts_weights as [experts, outputs, inputs]")
    y = times_chosen(rows, layer.weights, router.expert)
    if not (bias := layer.bias):
        return y
    require_shape(bias, shape[:2], f"{layer.name}_experts_bias as [experts, outputs]")
    return tabulate(y.shape, y.dtype, lambda at: y.at(at) + bias.at((router.expert(at[0]), at[1])))


def _mixture(
    x: Tensor, router: Router, activation: _Activation, fc1: _Layer, fc2: _Layer, fc3: _Layer | None
) -> Tensor:
    if activation.is_fused:
        require(not fc3, "no fc3_experts_weights, as swiglu_fusion puts them in fc1")
    elif activation.kind == "swiglu":
        require(bool(fc3), "fc3_experts_weights for swiglu, or else swiglu_fusion to be 1 or 2")
    require_equal(product(x.shape[:-1]), router.tokens, "router_probs with a row for each token")
    hidden, inner = x.shape[-1], fc2.weights.shape[2]
    tokens = reshape(x, (router.tokens, hidden))
    rows = view(tokens, (router.tokens * router.k, hidden), lambda at: (floordiv(at[0], router.k), at[1]))
    if activation.is_fused:
        parts = activation.halves(_through(fc1, rows, router, 2 * inner))
    else:
        parts = [_through(layer, rows, router, inner) for layer in (fc1, fc3) if layer]
    results = _through(fc2, pointwise(activation, *parts, dtype=x.dtype), router, hidden)
    return reshape(router.mixed(results, x.dtype), x.shape)


def _require_ranks(x: Tensor, *weights: Tensor | None) -> None:
    require_rank("its input", x, 2, 3)
    for layer, each in enumerate(weights, 1):
        if each:
            require_rank(f"fc{layer}_experts_weights", each, 3)


@op("MoE", domain=MICROSOFT)
def mixture_of_experts(
    x: Real,
    router_probs: Real,
    fc1_weights: Real,
    fc1_bias: Real | None,
    fc2_weights: Real,
    fc2_bias: Real | None = None,
    fc3_weights: Real | None = None,
    fc3_bias: Real | None = None,
    *,
    k: int = 1,
    normalize_routing_weights: int = 0,
    use_sparse_mixer: int = 0,
    activation_type: str = "relu",
    activation_alpha: float = 1.0,
    activation_beta: float = 0.0,
    swiglu_fusion: int = 0,
    swiglu_limit: float = math.inf,
    swiglu_limit_after_activation: int = 0,
) -> Tensor:
    """Despite its name, `router_probs` holds logits."""
    refuse_if_given(use_sparse_mixer=use_sparse_mixer)
    _require_ranks(x, fc1_weights, fc2_weights, fc3_weights)
    require(bool(fc3_weights) or not fc3_bias, "fc3_experts_weights for its fc3_experts_bias")
    activation = _Activation(
        activation_type, swiglu_fusion, activation_alpha, activation_beta, swiglu_limit, swiglu_limit_after_activation
    )
    fc1, fc2 = _Layer("fc1", fc1_weights, fc1_bias), _Layer("fc2", fc2_weights, fc2_bias)
    fc3 = _Layer("fc3", fc3_weights, fc3_bias) if fc3_weights else None
    return _mixture(x, Router(router_probs, k, normalize_routing_weights), activation, fc1, fc2, fc3)


@op("QMoE", domain=MICROSOFT)
def quantized_mixture_of_experts(
    x: Real,
    router_probs: Real,
    fc1_weights: Tensor,
    fc1_scales: Tensor | None,
    fc1_bias: Real | None,
    fc2_weights: Tensor,
    fc2_scales: Tensor | None = None,
    fc2_bias: Real | None = None,
    fc3_weights: Tensor | None = None,
    fc3_scales: Tensor | None = None,
    fc3_bias: Real | None = None,
    fc1_zeros: UInt8 | None = None,
    fc2_zeros: UInt8 | None = None,
    fc3_zeros: UInt8 | None = None,
    router_weights: Real | None = None,
    *float_scales: Tensor | None,
    k: int = 1,
    normalize_routing_weights: int = 0,
    use_sparse_mixer: int = 0,
    activation_type: str = "relu",
    activation_alpha: float = 1.0,
    activation_beta: float = 0.0,
    swiglu_fusion: int = 0,
    swiglu_limit: float = math.inf,
    swiglu_limit_after_activation: int = 0,
    quant_type: str = "int",
    block_size: int = 0,
    expert_weight_bits: int = 4,
    fc1_expert_weight_bits: int | None = None,
    fc2_expert_weight_bits: int | None = None,
    fc3_expert_weight_bits: int | None = None,
    weights_prepacked: int = -1,
    accuracy_level: int = 0,
) -> Tensor:
    """`accuracy_level` is the least precision allowed for `x`, which keeps its own."""
    require(quant_type == "int", f"quant_type to be 'int', as {quant_type!r} is not supported")
    require(not any(float_scales), "no global or activation scales, which are for weights of FP4 or FP8")
    refuse_if_given(use_sparse_mixer=use_sparse_mixer, weights_prepacked=weights_prepacked not in (-1, 0))
    _require_ranks(x, fc1_weights, fc2_weights, fc3_weights)
    require(bool(fc3_weights) or not fc3_bias, "fc3_experts_weights for its fc3_experts_bias")
    activation = _Activation(
        activation_type, swiglu_fusion, activation_alpha, activation_beta, swiglu_limit, swiglu_limit_after_activation
    )
    # Only its shape tells that the builder has shuffled a weight for CUDA's kernels, as it writes no attribute.
    advice = "build with qmoe_weights_prepacked=0 if they are prepacked for CUDA"
    require(equal(fc2_weights.shape[1], x.shape[-1]), f"fc2_experts_weights with hidden_size rows; {advice}")

    def layer(name: str, bias: Tensor | None, bits: int | None, packed: Tensor, *coding: Tensor | None) -> _Layer:
        scales, zeros = coding
        bits = expert_weight_bits if bits is None else bits
        return _Layer(name, _dequantized(name, packed, scales, zeros, bits, block_size, x.dtype), bias)

    fc1 = layer("fc1", fc1_bias, fc1_expert_weight_bits, fc1_weights, fc1_scales, fc1_zeros)
    fc2 = layer("fc2", fc2_bias, fc2_expert_weight_bits, fc2_weights, fc2_scales, fc2_zeros)
    fc3 = layer("fc3", fc3_bias, fc3_expert_weight_bits, fc3_weights, fc3_scales, fc3_zeros) if fc3_weights else None
    return _mixture(x, Router(router_probs, k, normalize_routing_weights, router_weights), activation, fc1, fc2, fc3)


def _dequantized(
    name: str, packed: Tensor, scales: Tensor | None, zeros: Tensor | None, bits: int, block_size: int, dtype: DType
) -> Tensor:
    """Without a `block_size`, each output channel is one block, and the zero points of neighbours share a byte."""
    require_one_of("expert_weight_bits", bits, UNSIGNED)
    require(packed.dtype is DType.UINT8, f"{name}_experts_weights of uint8, not {packed.dtype}")
    require(scales is not None and scales.dtype.is_float, f"{name}_scales of a float type")
    assert scales
    experts, width, depth = *packed.shape[:2], packed.shape[2] * (8 // bits)
    require_at_least(f"the last axis of {name}_experts_weights", depth, 1)
    if block_size:
        require_blocks(bits, block_size)
    blocks = experts, width, ceildiv(depth, block_size or depth)
    stored = blocks if block_size or scales.rank == 3 else blocks[:2]
    require_shape(scales, stored, f"{name}_scales with one for each block, or for each channel without block_size")
    if zeros:
        require_shape(
            zeros, (*stored[:-1], ceildiv(stored[-1] * bits, 8)), f"{name}_zero_points packed like the weights"
        )
        zeros = reshape(unpacked(zeros, bits, stored[-1]), blocks)
    levels, steps = unpacked(packed, bits, depth), reshape(scales, blocks)

    def real(index: Shape) -> Expr:
        block = *index[:2], floordiv(index[2], block_size or depth)
        zero = zeros.at(block) if zeros else number(2 ** (bits - 1), DType.FLOAT32)
        return from_zero(levels.at(index), zero).to(dtype.compute) * steps.at(block).to(dtype.compute)

    return tabulate((experts, width, depth), dtype, real)
