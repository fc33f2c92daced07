"""Print what the passes make of a model: `python -m onnx2triton.codegen model.onnx`."""

import argparse

from .errors import CompileError
from .frontend.read import read
from .fuse import fuse
from .fuse.kernels import Fusion
from .ir.printing import numbered, show, show_program
from .lower.graph import lower
from .options import Options
from .rewrite import rewrite


def show_fusion(fusion: Fusion) -> str:
    names, lines = numbered(fusion.program), []
    for kernel in fusion.kernels:
        loops = ", ".join(f"{variable} < {variable.extent}" for variable in kernel.variables)
        lines.append(f"{names[kernel.result]}, stored because {fusion.declined[kernel.result]}, for {loops}:")
        if kernel.call:
            hooks = ", ".join(f"{name}={show(hook.body, names)}" for name, hook in kernel.hooks.items())
            lines.append(f"    acc = {kernel.call.kernel}({hooks})")
        lines += [f"    {show(value, names)}" for value in kernel.values]
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser("python -m onnx2triton.codegen", description=__doc__)
    parser.add_argument("model")
    try:
        program = lower(read(parser.parse_args().model), Options())
        print(f"# Lowered\n{show_program(program)}\n")
        print(f"# Rewritten\n{show_program(rewrite(program))}\n")
        print(f"# Fused\n{show_fusion(fuse(program))}")
    except CompileError as error:
        raise SystemExit(f"error: {error}") from None


if __name__ == "__main__":
    main()
