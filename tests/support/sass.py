"""Reading the machine code of a compiled kernel."""

import re
import subprocess
import tempfile
from typing import NamedTuple

import triton

_WITHOUT_TARGET = ("ST", "RED", "BAR", "BRA", "SYNCS", "LDGSTS", "WARPSYNC", "CALL", "RET")


class Instruction(NamedTuple):
    address: int
    guard: str
    opcode: str
    operands: str

    @property
    def width(self):
        """How many registers in a row it moves."""
        if self.opcode.startswith("CS2R") or ".WIDE" in self.opcode:
            return 2
        widths = {"128": 4, "64": 2} | ({"4": 4, "2": 2} if self.opcode.startswith(("LDSM", "STSM")) else {})
        return next((widths[part] for part in self.opcode.split(".") if part in widths), 1)

    @property
    def written(self):
        target = re.match(r"(?:U?P\w, )?(R\d+)", self.operands)
        is_test = self.opcode.split(".")[0].endswith("SETP")
        writes = target and not (is_test or self.opcode.startswith(_WITHOUT_TARGET))
        return registers(target[1], self.width) if writes else set()


def disassembled(cubin, *flags):
    """What cuobjdump says of a compiled kernel."""
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, *flags, file.name]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def machine_code(kernel):
    found = re.findall(r"/\*(\w{4,5})\*/\s+(@\S+ )?(\S+) ?([^;]*);", disassembled(kernel.asm["cubin"], "-sass"))
    return [Instruction(int(address, 16), *rest) for address, *rest in found]


def registers(text, count=1):
    return {int(number) + step for number in re.findall(r"\bR(\d+)", text) for step in range(count)}


def early_writes(code):
    """The instructions that write to a register which the tensor cores may still be reading as a left operand."""
    places = {each.address: place for place, each in enumerate(code)}
    found, seen, paths = set(), set(), [(0, (frozenset(),))]
    while paths:
        start, groups = paths.pop()
        for each in code[start:]:
            if "GMMA" in each.opcode:
                groups = (*groups[:-1], groups[-1] | registers(each.operands.split(",")[1], 4))
                groups = (*groups[-15:], frozenset()) if "gsb0" in each.operands else groups
            elif each.opcode.startswith("WARPGROUP.DEPBAR"):
                groups = groups[-1 - int(each.operands.split()[-1], 16) :]
            elif any(group & each.written for group in groups):
                found.add(each)
            if each.opcode == "BRA" and (path := (places[int(each.operands.split()[-1], 16)], groups)) not in seen:
                seen.add(path)
                paths.append(path)
            if each.opcode in ("BRA", "EXIT") and not (each.guard or "," in each.operands):
                break
    return sorted(found)


def barriers_keep_their_memory(kernel):
    """Triton puts what is small after the buffers, unless it has let a buffer take the same place."""
    starts = [each.operands for each in machine_code(kernel) if each.opcode.startswith("SYNCS.EXCH")]
    offsets = [int(found[1], 16) if (found := re.search(r"\+(0x\w+)\]", each)) else 0 for each in starts]
    return min(offsets) >= kernel.metadata.shared - 1024
