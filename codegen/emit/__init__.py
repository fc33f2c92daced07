"""Emit: a plan as Python source, and the weights that the source names."""

from dataclasses import dataclass

from ..ir.containers import Variable
from ..ir.program import Program
from ..ir.sizes import dims_in
from ..plan import Plan
from .fused import FusedModule
from .model import ModelModule
from .segments import Segments
from .weight_file import StoredWeight
from .weights import WeightFile


@dataclass(frozen=True)
class Emitted:
    model: str
    fused: str
    weights: dict[str, StoredWeight]
    weights_digest: str
    defaults: dict[str, str]
    """For each optional input, the weight that stands in for it."""
    parameters: list[str]
    """Each input's name in Python."""
    data_dims: list[str]
    """The names of the sizes that depend on the values of tensors."""
    names: dict[Variable, str]
    """What `model.py` calls each tensor that is not a weight."""
    kernels: int


def emit(plan: Plan) -> Emitted:
    fused, weights = FusedModule(plan), WeightFile(plan.memory)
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
        _data_dims(plan.program, model.segments),
        model.names,
        len(model.segments.variants),
    )


def _data_dims(program: Program, segments: Segments) -> list[str]:
    settled = program.dims_from_shapes()
    own = [dim.name for dim in program.segment_of if dim not in settled]
    return own + [name for size, name in segments.size_names.items() if not settled.issuperset(dims_in(size))]
