"""Workarounds for bugs in LLVM and in NVIDIA's assembler, ptxas, as rewrites of Triton's PTX."""

import hashlib
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from triton.backends.nvidia.compiler import CUDABackend

DIGEST = hashlib.sha256(Path(__file__).read_bytes()).hexdigest()
"""It is part of Triton's cache key and of ours, so a kernel that was built with other workarounds is built again."""

_PAIRED_ADDITION = re.compile(r"\badd\.[su]16x2\s+([^,]+),\s*([^,]+),\s*([^;]+);")
_TWO_ADDITIONS = (
    r"{ .reg .b32 pair; .reg .b16 low, high, other_low, other_high;"
    r" mov.b32 pair, \2; mov.b32 {low, high}, pair; mov.b32 pair, \3; mov.b32 {other_low, other_high}, pair;"
    r" add.s16 low, low, other_low; add.s16 high, high, other_high; mov.b32 \1, {low, high}; }"
)
_REPEATED_WAIT = re.compile(
    r"(?P<kept>(?P<wait>wgmma\.wait_group\.sync\.aligned 0;)(?:(?!wgmma|\$L__BB).)*)(?P=wait)", re.DOTALL
)
_BLOCK_EDGE = re.compile(r"(?=\$L__BB)")
"""A label, or a branch to one."""
_WAIT = re.compile(r"(wgmma\.wait_group\.sync\.aligned) (\d+);")
_LEFT_IN_REGISTERS = re.compile(r"wgmma\.mma_async\S* \{[^}]*\},\s*\{")
_INSTRUCTION = re.compile(r"(?P<opcode>\b[a-z]\w*\.[\w.:]+)\s+(?P<targets>%\w+|\{[^}]*\}),\s*(?P<operands>[^;]*);")
_REGISTER = re.compile(r"%\w+")
_COPY = re.compile(r"mov\.|cvt\.u\d+\.u\d+$")
_PACKING = re.compile(r"(?P<move>\bmov\.b\d+\s+%\w+,\s*)(?P<lanes>\{[^}]*\})")
_ROUNDING_TO_16_BITS = re.compile(r"cvt\..*f16(x2)?\.f32$")


class Instruction(NamedTuple):
    """A PTX instruction that writes to registers."""

    opcode: str
    targets: list[str]
    sources: list[str]

    @staticmethod
    def of(found: re.Match[str]) -> "Instruction":
        return Instruction(found["opcode"], _REGISTER.findall(found["targets"]), _REGISTER.findall(found["operands"]))

    @property
    def is_copy(self) -> bool:
        return _COPY.match(self.opcode) is not None

    def reads(self, registers: set[str]) -> bool:
        return not registers.isdisjoint(self.sources)


def _results(instructions: Sequence[Instruction], opcode: Callable[[str], object]) -> set[str]:
    """The registers that such instructions write to, with all that those are copied to."""
    found = {target for each in instructions if opcode(each.opcode) for target in each.targets}
    copies = [each for each in instructions if each.is_copy]
    while more := {target for each in copies if each.reads(found) for target in each.targets} - found:
        found |= more
    return found


def split_paired_additions(ptx: str) -> str:
    """LLVM narrows index arithmetic whose range it knows, and from sm_90 on adds it in pairs.

    ptxas 12.8 to 13.0 can drop the constant of such an addition, which shifts a convolution's padding by a row.
    """
    return _PAIRED_ADDITION.sub(_TWO_ADDITIONS, ptx)


def drop_repeated_waits(ptx: str) -> str:
    """Triton waits for the tensor cores once for each accumulator, though only the first wait has anything to wait for.

    When ptxas meets two such waits in a row, it makes every product in the kernel wait for the last.
    """
    return _REPEATED_WAIT.sub(r"\g<kept>", ptx)


def wait_for_register_operands(ptx: str) -> str:
    """A left operand that is computed reaches the tensor cores in registers, which they read while the program runs on.

    ptxas keeps those registers only up to a wait for every product. Triton's pipelined loops have none, so their next
    trip overwrites them (triton-lang/triton#9433). This makes a block's last wait a full one, if it has no other.
    """

    def waiting(block: str) -> str:
        waits = [*_WAIT.finditer(block)]
        if not (waits and _LEFT_IN_REGISTERS.search(block)) or any(wait[2] == "0" for wait in waits):
            return block
        return f"{block[: waits[-1].end(1)]} 0;{block[waits[-1].end() :]}"

    return "".join(map(waiting, _BLOCK_EDGE.split(ptx)))


def hide_initial_accumulators(ptx: str) -> str:
    """ptxas 12.8 and 12.9 track which bits of a register are known, and miss that wgmma changes its accumulators.

    They then apply an integer instruction, such as the xor that negates a float, to the value from before the product.
    The tracking stops at a byte permutation, so each initial value passes through one that changes nothing.
    """
    instructions = [*map(Instruction.of, _INSTRUCTION.finditer(ptx))]
    accumulators = _results(instructions, lambda opcode: opcode.startswith("wgmma.mma_async"))
    if all(_ignores_known_bits(each) for each in instructions if each.reads(accumulators)):
        return ptx

    def hidden(found: re.Match[str]) -> str:
        each = Instruction.of(found)
        # A copy of an accumulator is left alone, as the tensor cores may still be writing to it.
        if each.opcode.startswith("wgmma") or (each.is_copy and each.reads(accumulators)):
            return found[0]
        initial = (name for name in each.targets if name in accumulators and re.fullmatch(r"%r\d+", name))
        return found[0] + "".join(f" prmt.b32 {name}, {name}, 0, 0x3210;" for name in initial)

    return _INSTRUCTION.sub(hidden, ptx)


def _ignores_known_bits(instruction: Instruction) -> bool:
    return instruction.opcode == "mov.b32" or instruction.opcode.endswith(".f32")


def keep_masks_of_halves(ptx: str) -> str:
    """ptxas 12.8 and 12.9 can drop an `and` of a float that was just rounded to 16 bits, such as that which is its abs.

    The same function as a lookup table is safe.
    """
    halves = _results([*map(Instruction.of, _INSTRUCTION.finditer(ptx))], _ROUNDING_TO_16_BITS.match)

    def kept(found: re.Match[str]) -> str:
        opcode, target, operands = found.groups()
        if opcode not in ("and.b16", "and.b32") or not Instruction.of(found).reads(halves):
            return found[0]
        if opcode == "and.b32":
            return f"lop3.b32 {target}, {operands}, 0, 0xC0;"
        first, second = operands.split(",")
        return (
            f"{{ .reg .b16 half; .reg .b32 first, second; mov.b16 half, {first}; cvt.u32.u16 first, half;"
            f" mov.b16 half,{second}; cvt.u32.u16 second, half;"
            f" lop3.b32 first, first, second, 0, 0xC0; cvt.u16.u32 {target}, first; }}"
        )

    return _INSTRUCTION.sub(kept, ptx)


def zero_undefined_lanes(ptx: str) -> str:
    """LLVM packs narrow integers into a word, and fills a lane that it does not need from a register that is never set.

    It may then take that lane to be 0 and shift another out with no mask, which leaves garbage in an index's high bits.
    """
    named_elsewhere = set(_REGISTER.findall(_PACKING.sub(r"\g<move>", ptx)))

    def defined(lane: re.Match[str]) -> str:
        return lane[0] if lane[0] in named_elsewhere else "0"

    return _PACKING.sub(lambda found: found["move"] + _REGISTER.sub(defined, found["lanes"]), ptx)


_REWRITES = (
    zero_undefined_lanes,
    split_paired_additions,
    wait_for_register_operands,
    drop_repeated_waits,
    hide_initial_accumulators,
    keep_masks_of_halves,
)


@contextmanager
def ptx_workarounds() -> Iterator[None]:
    """Apply the workarounds to whatever Triton compiles. This patches Triton, so the caller must hold `TRITON_LOCK`."""
    make_ptx, cache_key = CUDABackend.make_ptx, CUDABackend.hash

    def patched(*args: Any, **kwargs: Any) -> str:
        ptx: str = make_ptx(*args, **kwargs)
        for rewrite in _REWRITES:
            ptx = rewrite(ptx)
        return ptx

    CUDABackend.make_ptx, CUDABackend.hash = patched, lambda backend: f"{cache_key(backend)}-{DIGEST}"
    try:
        yield
    finally:
        CUDABackend.make_ptx, CUDABackend.hash = make_ptx, cache_key
