"""Helpers for tensors of shape [N, C, *spatial], and for their per-channel parameters."""

from ...ir.build import reshape
from ...ir.poly import Size
from ...ir.scalars import equal, less
from ...ir.sizes import floordiv, mod
from ...ir.tensors import Tensor
from ..refusals import require_rank
from ..scope import require, require_shape


def spatial_axes(x: Tensor) -> range:
    require_rank("its input", x, least=2)
    return range(2, x.rank)


def per_channel(values: Tensor, x: Tensor, rank: int = 1) -> Tensor:
    """`values`, which has `rank` of the axes of `x` from its channels on, shaped to broadcast against it."""
    purpose = "a value for each channel" + f" in {values.name!r}" * bool(values.name)
    shape = x.shape[1 : 1 + rank]
    require_shape(values, shape, purpose)
    return reshape(values, shape + (1,) * (x.rank - 1 - rank))


def share_of(count: Size, groups: Size, what: str) -> Size:
    """How many of `count` things each group has. `what` names them in the check."""
    require(less(0, groups) & equal(mod(count, groups), 0), f"{what} that divide into {groups} equal groups")
    return floordiv(count, groups)
