"""Emit: a plan as Python source, and the weights that the source names."""

from dataclasses import dataclass

from ..ir.dtypes import Array
from ..plan import Plan
from .fused import FusedModule
from .model import ModelModule
from .weights import WeightFile


@dataclass(frozen=True)
class Emitted:
    model: str
    fused: str
    weights: dict[str, Array]
    weights_digest: str
    defaults: dict[str, str]
    """For each optional input, the weight that stands in for it."""
    parameters: list[str]
    """Each input's name in Python."""
    launches: int
    kernels: int


def emit(plan: Plan) -> Emitted:
    fused, weights = FusedModule(plan.memory), WeightFile(plan.memory)
    model = ModelModule(plan, fused, weights)
    source, arguments = model.source(), plan.program.arguments
    defaults = {argument.port.name: weights.key(argument.default) for argument in arguments if argument.default}
    parameters = [model.names[argument.value] for argument in arguments]
    return Emitted(
        source,
        fused.source(),
        weights.arrays,
        weights.digest(),
        defaults,
        parameters,
        len(plan.launches),
        len(model.stages.variants),
    )
