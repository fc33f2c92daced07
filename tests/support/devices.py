"""Where a test's kernels run. Each package has its own runtime, so devices are made from the package's classes."""

import enum
import importlib
import math
import random
import re
import sys

import torch

from onnx2triton.runtime.cuda.compiling import compiling_for
from onnx2triton.runtime.cuda.variants import compiler_options

from .sass import early_writes, machine_code

A100 = {"capability": 80, "num_sms": 108, "shared_bytes": 163 * 1024}
RTX_4090 = {"capability": 89, "num_sms": 128, "shared_bytes": 99 * 1024}
H100 = {"capability": 90, "num_sms": 132, "shared_bytes": 227 * 1024}
H100_WITHOUT_GLUON = H100 | {"triton_version": "3.99.0"}
B200 = {"capability": 100, "num_sms": 148, "shared_bytes": 227 * 1024}
RTX_5090 = {"capability": 120, "num_sms": 170, "shared_bytes": 99 * 1024}
CHIPS = {"sm_80": A100, "sm_89": RTX_4090, "sm_90": H100, "sm_100": B200, "sm_120": RTX_5090}


class RunsOn(enum.Enum):
    DEFAULT = "the GPU if there is one, or else the interpreter with its huge tiles"
    GPU_TILES = "the interpreter, with the tiles of an H100"
    LIKE_A_GPU = "a Hopper GPU if there is one, or else as GPU_TILES"

    @staticmethod
    def device_of(model):
        return model._device

    def device(self, package):
        is_hopper = torch.cuda.is_available() and torch.cuda.get_device_capability()[0] == 9
        if self is RunsOn.GPU_TILES or (self is RunsOn.LIKE_A_GPU and not is_hopper):
            return interpreter(package, H100)
        if torch.cuda.is_available():
            return _module(package, "runtime.cuda.gpu").Gpu(0)
        return _module(package, "runtime.cpu.interpreter").Interpreter()

    def load(self, package):
        return package.load(self.device(package))


def _module(package, name):
    return importlib.import_module(f"{package.__name__}.{name}")


def interpreter(package, chip):
    return _module(package, "runtime.cpu.interpreter").Interpreter(
        _module(package, "kernels.core.launch").Target(**chip)
    )


def built_for(chip, launches):
    """What the JIT would build on `chip` for each launch. It is checked for two faults that Triton lets through."""
    with compiling_for(chip["capability"]) as enlist:
        enlist()
        kernels = [each.kernel.warmup(*each.args, grid=(1,), **compiler_options(each)) for each in launches]
    for kernel in kernels:
        assert kernel.metadata.shared <= chip["shared_bytes"], f"{kernel.name} needs too much shared memory"
        if re.search(r"wgmma.mma_async\S* {[^}]*}, {", kernel.asm["ptx"]):
            assert not early_writes(machine_code(kernel)), f"{kernel.name} overwrites an operand that is in use"
    return kernels


def compile_for(chip, package, *inputs):
    """The kernels of one call on `chip`. Nothing runs, so the model must read no size back."""
    device, kernels = interpreter(package, chip | {"concurrent": True}), []
    device.execute = lambda executable, tensors: kernels.extend(built_for(chip, executable.launches))
    package.load(device)(*inputs)
    return kernels


def launches_for(chip, package, *inputs, tile=None):
    """Those of one call on `chip`, with any that is offered a tile whose text has `tile` in it taking that."""
    device = interpreter(package, chip | {"concurrent": True})
    model = package.load(device)
    if tile:
        choices = [launch.choice for launch in kernels_of(model, *inputs) if launch.choice]
        device.use_tiles({each.problem: text for each in choices for text in each.candidates if tile in text})
    return kernels_of(model, *inputs)


def keys_of_call(package, chip, *inputs, **options):
    return keys_of(package, chip, lambda model: model(*inputs), **options)


def keys_of(package, chip, use, on_launch=lambda launch: None):
    """Those of the machine code that `use` of the model looks for on `chip`. Nothing runs."""
    device, keys = interpreter(package, chip | {"concurrent": True}), set()
    variants, sequence = (_module(package, f"runtime.cuda.{name}") for name in ("variants", "sequence"))

    def execute(executable, tensors):
        for launch in sequence.sequence_of(executable, executable.table.words, device._faults, device.target):
            keys.add(variants.key_of(variants.variant_of(launch), chip["capability"]))
            on_launch(launch)

    device.execute = execute
    use(package.load(device))
    return keys


def load_compiling_for(chip, package):
    """The model in the interpreter with the chip's tiles, which also compiles each launch for that chip."""
    device = interpreter(package, chip)
    interpret = device.execute

    def execute(executable, tensors):
        # The interpreter runs a cooperative kernel as one program, with a tile that no chip would get.
        built_for(chip, [launch for launch in executable.launches if not launch.is_cooperative])
        interpret(executable, tensors)

    device.execute = execute
    return package.load(device)


def tiles_in_turn(model, feed, kind):
    """Yield each `kind` of tile that a launch is offered, while the model uses the first of that kind."""
    device, firsts = RunsOn.device_of(model), {}
    with device.watched() as executables:
        model.run(None, feed)
    for choice in (launch.choice for executable in executables for launch in executable.launches if launch.choice):
        for tile in choice.candidates:
            firsts.setdefault(kind(tile), {}).setdefault(choice.problem, tile)
    for each, tiles in firsts.items():
        device.use_tiles(tiles)
        yield each


class _Separate(dict):
    """Stands in for an arena. Each place in it is an allocation."""

    def __init__(self, location):
        self.location = location

    def __getitem__(self, span):
        size = span.stop - span.start
        return self.setdefault(span.start, torch.full((size,), 0xFF, dtype=torch.uint8).to(self.location))


def separate_buffers(package):
    """Inside one arena, a memory checker cannot tell where a buffer ends."""
    recording = _module(package, "runtime.execution.recorder").Recording
    bound = recording.bound

    def bound_separately(recorder, arena, table):
        for number, buffer in enumerate(recorder.buffers):
            buffer.offset = number
        return bound(recorder, _Separate(arena.device), table)

    recording.bound = bound_separately


def multiply_capacities(package, factor):
    device = _module(package, "runtime.execution.device")
    round_up = device.round_up
    device.round_up = lambda dim: round_up(dim) * (factor if abs(dim) < 2**20 else 1)


def input_addresses(model):
    """A list that collects where each call's kernels read the model's first input."""
    device, addresses = RunsOn.device_of(model), []
    play = device.play
    device.play = lambda *args, **lists: (addresses.append(args[2].data_ptr()), play(*args, **lists))
    return addresses


def kernels_of(model, *inputs):
    """Each kernel that one call starts, with its grid and options."""
    with RunsOn.device_of(model).watched(dry=True) as executables:
        model(*inputs)
    return [launch for executable in executables for launch in executable.launches]


def prefer_specialized_tiles(package):
    """Every launch that can take a warp-specialized tile takes one, however small it is. Its problem decides which."""
    recording = _module(package, "runtime.execution.recorder").Recording
    choose = recording.choose
    if tiles := sys.modules.get(f"{package.__name__}.kernels.matmul.specialized_tiles"):
        tiles.WORTH_TRYING = math.inf

    def choose_specialized(recorder, problem, candidates):
        specialized = [tile for tile in candidates if type(tile).__name__ == "SpecializedTile"]
        draw = random.Random(" ".join(map(str, problem)))
        return choose(recorder, problem, [draw.choice(specialized)] if specialized else candidates)

    recording.choose = choose_specialized
