"""A launch as the call that `model.py` makes: a form, which equal layers share, and the operands that fill it."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from ...ir.dtypes import DType
from ...ir.poly import Poly, Size
from ...ir.scalars import Const
from ...ir.tensors import Origin, Tensor, Weight
from ...plan.launches import GeneratedLaunch, HookPlan, Launch
from ..fused.module import FusedModule, Use
from ..syntax import Code, call, literal, name, string, tupled
from .expressions import python

Operand = Tensor | Origin | Const | int
"""What may differ between equal layers: a tensor, the node that reports a bad index, or a scalar."""
Setting = Use | Tensor | Origin | Const | Size | DType | str


class Slot(NamedTuple):
    parameter: str
    operand: Operand


@dataclass(frozen=True, eq=False)
class Call:
    launch: Launch
    settings: dict[str, Setting]
    """The launcher's keywords; or for a generated kernel, its use under `kernel`."""

    @staticmethod
    def of(launch: Launch, fused: FusedModule) -> "Call":
        if isinstance(launch, GeneratedLaunch):
            return Call(launch, {"kernel": fused.kernel(launch)})
        given = launch.arguments.items()
        return Call(launch, {role: fused.hook(launch, role) if isinstance(x, HookPlan) else x for role, x in given})

    @cached_property
    def writes(self) -> list[Tensor]:
        return self.launch.kernel.writes

    @cached_property
    def slots(self) -> list[Slot]:
        slots = []
        for role, setting in self.settings.items():
            if isinstance(setting, Use):
                slots += [Slot(each, value) for each, value in setting.arguments if not isinstance(value, Poly)]
            elif isinstance(setting, Tensor | Origin | Const):
                slots.append(Slot(role, setting))
        return slots

    @property
    def tensors(self) -> list[Tensor]:
        """Those that it reads or writes."""
        return [slot.operand for slot in self.slots if isinstance(slot.operand, Tensor)]

    @property
    def functions(self) -> dict[str, str]:
        """Those of `fused.py`, by their role."""
        return {role: setting.function for role, setting in self.settings.items() if isinstance(setting, Use)}

    def role_of(self, result: Tensor) -> str:
        """What tells this result from others of its module: its parameter among several, or else the kernel."""
        if len(self.writes) == 1:
            return self.functions.get("kernel", self.launch.launcher)
        parameter = next(slot.parameter for slot in self.slots if slot.operand is result)
        return parameter.removesuffix("_ptr").removeprefix("out_")

    def origins_of(self, result: Tensor) -> Sequence[Origin]:
        return result.origins or self.launch.kernel.origins

    @cached_property
    def form(self) -> Hashable:
        """Two calls of one form differ only in their operands."""
        kinds = [Code("weight" if is_weight(operand) else type(operand).__name__) for _, operand in self.slots]
        return self.spelled(kinds, python).text, *(tensor.numel for tensor in self.writes)

    def spelled(self, operands: Sequence[Code], size: Callable[[Size], Code]) -> Code:
        """`operands` has the code for each slot."""
        launch, remaining = self.launch, iter(operands)
        if isinstance(launch, GeneratedLaunch) and isinstance(use := self.settings["kernel"], Use):
            function, *arguments = _function_and_arguments(use, remaining, size)
            extents = tupled([size(variable.extent) for variable in launch.variables])
            options = {keyword: Code(repr(value)) for keyword, value in launch.options.items()}
            return call(launch.launcher, name("recorder"), function, extents, *arguments, **options)
        keywords = {role: _setting(setting, remaining, size) for role, setting in self.settings.items()}
        return call(launch.launcher, name("recorder"), **keywords)


def is_weight(operand: Operand) -> bool:
    return isinstance(operand, Tensor) and isinstance(operand.definition, Weight)


def torch_type(dtype: DType) -> Code:
    return name(f"torch.{dtype.storage}")


def _function_and_arguments(use: Use, operands: Iterator[Code], size: Callable[[Size], Code]) -> list[Code]:
    arguments = [size(value) if isinstance(value, Poly) else next(operands) for _, value in use.arguments]
    return [name(f"fused.{use.function}"), *arguments]


def _setting(setting: Setting, operands: Iterator[Code], size: Callable[[Size], Code]) -> Code:
    match setting:
        case Use():
            return call("Hook", *_function_and_arguments(setting, operands, size))
        case Tensor() | Origin() | Const():
            return next(operands)
        case Poly():
            return size(setting)
        case DType():
            return torch_type(setting)
    return string(setting) if isinstance(setting, str) else literal(setting)
