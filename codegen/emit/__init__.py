"""Emit: a plan as Python source, and the weights that the source names."""

from dataclasses import dataclass

from ..ir.containers import Variable
from ..ir.program import Program
from ..ir.sizes import dims_in
from ..plan import Plan
from .fused.module import FusedModule
from .model.arithmetic import SizeNames
from .model.forward import Placed
from .model.module import ModelModule
from .weight_file import StoredWeight
from .weights import WeightFile


@dataclass(frozen=True)
class Emitted:
    model: str
    fused: str
    weights: dict[str, StoredWeight]
    weight_aliases: dict[str, str]
    weights_digest: str
    defaults: dict[str, str]
    """For each optional input, the weight that stands in for it."""
    parameters: list[str]
    """Each input's name in Python."""
    data_dims: list[str]
    """The names of the sizes that depend on the values of tensors."""
    checks: dict[str, str]
    """What each check says when it fails, by its label."""
    names: dict[Variable, str]
    """What the runtime calls each tensor that is not a weight."""
    calls: list[Placed]
    """Every launch, in the order of the text, with each loop over layers unrolled."""


def emit(plan: Plan) -> Emitted:
    fused, weights = FusedModule(plan), WeightFile(plan.memory)
    model = ModelModule(plan, fused, weights)
    source, arguments, forwards = model.source(), plan.program.arguments, model.forwards.values()
    defaults = {argument.port.name: weights.key(argument.default) for argument in arguments if argument.default}
    buffers = {tensor: name for forward in forwards for loop in forward.loops for tensor, name in loop.buffers.items()}
    return Emitted(
        model=source,
        fused=fused.source(),
        weights=weights.arrays,
        weight_aliases=weights.aliases,
        weights_digest=weights.digest(),
        defaults=defaults,
        parameters=[*model.variables.inputs.values()],
        data_dims=_data_dims(plan.program, model.sizes.names),
        checks=model.sizes.checks.messages,
        names=model.variables.texts() | buffers,
        calls=[placed for forward in forwards for placed in forward.calls],
    )


def _data_dims(program: Program, sizes: SizeNames) -> list[str]:
    settled = program.dims_from_shapes()
    own = [dim.name for dim in program.segment_of if dim not in settled]
    return own + [name for size, name in sizes.names.items() if not settled.issuperset(dims_in(size))]
