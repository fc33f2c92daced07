"""What the launches of a segment are handed, as `forward` spells it."""

from ...ir.poly import Size, content, lone_atom, long_division
from ...ir.scalars import Const
from ...ir.sizes import Dim
from ...ir.tensors import Origin, Tensor
from ...names import printable
from ...plan.memory import MemoryPlan
from ..fused.triton_syntax import constant
from ..syntax import Code, call, infix, literal, name, string
from ..weights import WeightFile
from .arithmetic import SizeNames
from .calls import Operand, is_weight, torch_type
from .expressions import attribute
from .variables import Variables


class Operands:
    def __init__(self, memory: MemoryPlan, variables: Variables, weights: WeightFile, sizes: SizeNames) -> None:
        self.memory, self.variables, self.weights, self._sizes = memory, variables, weights, sizes
        self.hoisted: dict[Size, str] = {}
        """The sizes that `sizes` works out for the segment, with their names."""

    def operand(self, operand: Operand) -> Code:
        if isinstance(operand, Origin):
            return call("recorder.fault", label(operand))
        if not isinstance(operand, Tensor):
            return scalar(operand)
        return name("weights").at(string(self.weights.key(operand))) if is_weight(operand) else self.variables[operand]

    def size(self, size: Size) -> Code:
        """A literal, or a multiple of one entry in the table. Kernels see the multiple, and so know their alignment."""
        if isinstance(size, int):
            return literal(size)
        factor = content(size)
        entry = long_division(size, factor)[0]
        dim = lone_atom(entry)
        code = attribute(dim.name if isinstance(dim, Dim) else self.hoisted.setdefault(entry, self._sizes[entry]))
        return code if factor == 1 else infix(code, "*", literal(factor))

    def buffer(self, variable: Code, tensor: Tensor) -> Code:
        dtype = torch_type(self.memory.dtype(tensor))
        return call("recorder.buffer", string(variable.text), self.size(tensor.numel), dtype)


def label(origin: Origin) -> Code:
    return string(printable(str(origin)))


def scalar(value: Const | int) -> Code:
    return constant(value) if isinstance(value, Const) else literal(value)
