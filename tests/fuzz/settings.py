"""What is decided about a graph before its first node: how it is compiled, and the sizes that it is called with."""

from dataclasses import dataclass

FLOAT16_FILE = "float16"
"""Stands among the precisions for a file whose own tensors are float16, and which is compiled as it is."""

PRECISIONS = {"fp32": 8, "tf32": 2, "fp16": 3, "bf16": 2, FLOAT16_FILE: 3}
OPSETS = [11, 13, 14, 17, 17, 18, 18, 19, 21, 21, 23, 23]


@dataclass(frozen=True)
class Scale:
    dims: dict
    """The sizes that each dynamic dim may take, in rising order."""
    features: list
    channels: list
    filters: list
    head_sizes: list
    bucket_counts: list
    """How many unrelated sets of sizes a graph may be called with."""
    least_elements: int
    """For most first inputs of no particular shape."""
    max_elements: int
    max_multiplications: float
    max_products: int
    """Triton takes far longer to compile these than any other kernel. A spelled attention has five."""
    max_sorted_rows: int
    """TopK has a program for each row, and the interpreter runs them one by one."""
    max_recurrent_steps: int


SMALL = Scale(
    dims={
        "batch": [1, 1, 2, 3, 4],
        "length": [1, 2, 3, 4, 5, 7, 8, 9, 12, 17, 63, 64, 65],
        "context": [1, 2, 3, 5, 6, 8, 11, 16],
        "height": [1, 2, 3, 5, 6, 7, 8, 9, 12, 13, 16, 17],
        "width": [1, 2, 4, 5, 7, 8, 10, 11, 15, 16, 21],
        "streams": [33, 64, 65, 128, 130, 256],
        "samples": [1, 100, 8191, 8192, 8193, 16385, 32768, 40001],
    },
    features=[2, 4, 4, 6, 8, 8, 12, 16],
    channels=[1, 2, 3, 4, 8],
    filters=[1, 2, 3, 4, 8],
    head_sizes=[1, 2, 3, 4, 8],
    bucket_counts=[3],
    least_elements=1,
    max_elements=130_000,
    max_multiplications=1e7,
    max_products=20,
    max_sorted_rows=100,
    max_recurrent_steps=20,
)
"""For the interpreter."""

LARGE = Scale(
    dims={
        "batch": [1, 1, 2, 3, 5, 8],
        "length": [1, 2, 3, 17, 63, 64, 65, 100, 127, 128, 129, 200, 257, 300, 513],
        "context": [1, 2, 15, 33, 64, 65, 130, 255, 260],
        "height": [7, 14, 16, 17, 28, 31, 33, 56, 64, 65],
        "width": [5, 8, 15, 16, 30, 32, 33, 47, 63, 70],
        "streams": [64, 65, 96, 100, 128, 129, 192, 256, 257, 400, 512],
        "samples": [1, 100, 8191, 8192, 8193, 16385, 32768, 40001, 300_001],
    },
    features=[16, 24, 32, 33, 48, 64, 64, 72, 96, 128, 160, 192, 200, 256, 512],
    channels=[1, 3, 4, 8, 16, 32, 48],
    filters=[3, 8, 16, 24, 40, 64],
    head_sizes=[8, 16, 24, 32, 64, 80, 128],
    bucket_counts=[2] * 9 + [3],  # Each bucket may compile every kernel again, and compiling is most of the time.
    least_elements=10_000,
    max_elements=3_000_000,
    max_multiplications=1e9,
    max_products=7,
    max_sorted_rows=100_000,
    max_recurrent_steps=140,
)
"""For a GPU: past several tiles, and on both sides of their edges."""


@dataclass(frozen=True)
class Settings:
    scale: Scale
    precision: str
    opset: int
    is_fixed: bool
    """Whether it is compiled with `dims=`, for the sizes of the first run."""
    runs: list
    """The size of every dynamic dim, for each set of inputs."""

    @property
    def is_float16(self):
        return self.precision == FLOAT16_FILE


def draw_settings(dice, scale):
    is_fixed = dice.chance(0.15)
    count = dice.choice(scale.bucket_counts)
    sizes = {dim: _varied_sizes(dice, choices, count) for dim, choices in scale.dims.items()}
    runs = [{dim: sizes[dim][run] for dim in sizes} for run in range(count)]
    if is_fixed:
        runs.append(runs[0])  # With other data, so that what the last call left in a buffer is not the right answer.
    else:
        # On a GPU these sizes replay the CUDA graph of the first run.
        runs.append({dim: _in_same_bucket(dice, size) for dim, size in runs[0].items()})
        if dice.chance(0.2):
            emptied = dice.one_of("batch", "batch", "length", "context")
            runs.insert(dice.randint(1, count), runs[1] | {emptied: 0})
    return Settings(scale, dice.weighted(PRECISIONS), dice.choice(OPSETS), is_fixed, runs)


def _varied_sizes(dice, choices, count):
    """At least one is from the upper half. They are never all equal, as steps take such an extent to be static."""
    large = dice.choice(choices[len(choices) // 2 :])
    others = [size for size in choices if size != large]
    return dice.shuffled([large, *dice.sample(others, count - 1)])


def _in_same_bucket(dice, size):
    capacity = 1 << (size - 1).bit_length()
    return dice.randint(capacity // 2 + 1, capacity)
