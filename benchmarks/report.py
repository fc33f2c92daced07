"""Write `docs/performance.md` and its chart from `results.json`. Run by `make report`."""

import json
import statistics
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

RESULTS = Path(__file__).with_name("results.json")
DOCUMENT = Path(__file__).parents[1] / "docs" / "performance.md"
CHART = DOCUMENT.with_suffix(".svg")

Row = dict[str, Any]
Column = Callable[[Row], str]
PEERS = "torch", "onnxruntime"
FIGURES = "generation", "quantized", "changing", "published", "selecting", "start", "memory"

PAGE = """# Performance

The figures are from `python -m benchmarks` on one {gpu}, with torch {torch}, Triton {triton} and onnxruntime-gpu
{onnxruntime}, the default tile rules and no tuning file. `make bench` writes them to
[results.json](../benchmarks/results.json), and `make report` writes this page from that. A ratio above 1 means that we
are faster. Each row has its own timings, so a workload may differ by a few percent between
tables. Rows that are mostly the host's work, such as starting or copying NumPy arrays, depend on its processor too.

## Models in float16

![Speed against the faster peer]({chart})

Against the faster peer, the geometric mean is **{mean:.2f}**, and the least of the {count} ratios is {least:.2f}.
The rules were developed with these workloads at hand, so [time your own](command-line.md#bench).

{fp16}

- **Ours** is the whole public call, CUDA tensors in and out, and a synchronize. It includes checking the inputs and
  allocating the outputs, which weighs most on a small Llama's step, with 61 of each.
- **torch** is a bare CUDA graph replay of `torch.compile` with frozen weights, and a synchronize. It gets
  `max-autotune` on GPT-2 at 1 x 128 and on Llama 135M, and channels last on the convolutional models.
- **onnxruntime** is its CUDA provider on the same file, through `io_binding`, with a CUDA graph wherever it allows one.
- **Times** are medians of wall time, taken in ten alternating rounds while nothing else runs.
- **The models** are built from their configs with seeded weights, and exported as `.half()` at these shapes. The error
  is ours, relative to torch running the same rounded weights in float32, and must be under 1e-2.
- **The floor** is the longer of two times: the model's products at the {teraflops:.0f} TFLOP/s of a large cuBLAS
  product, and its weights, inputs and outputs at the {terabytes:.1f} TB/s of a device copy. The run measures both.

## Decoders

Seeded Llamas of 1B and 8B, and a mixture the size of OLMoE-1B-7B, in [the operators](../benchmarks/decoders.py) of
onnxruntime-genai's builder, with blocks of 32. A token comes last in a cache of 1,024. The peer is onnxruntime's CUDA
provider, and both update the cache in place. *Copying* is our plain call, which returns a new cache. The error is the
distance between our logits and the peer's.

{decoders}

With [`stateful` and `generate`](generation.md). The floor is the weights and the cache at the speed of a device copy.
`generate` makes 256 tokens after a prompt of 256, and a bare step is a call and a synchronize.

{generation}

## Models in float32

The default precision, with TF32 off for all three.

{fp32}

## Quantized models

[QDQ files](quantization.md) from onnxruntime's static quantizer, compiled with `fp16`, beside our own package of the
`.half()` export. The inputs of each product by a weight are quantized, symmetrically, and where the row says so its
result is too. Weights in int8 have a scale for each channel. Llama is too large for that quantizer, so
[its file](../benchmarks/float8.py) is the `.half()` export with quantizers added, at the default precision.

{quantized}

## Changing shapes

In float16, from files with dynamic dims, after a [warm-up](serving.md#warming-up). Every call ends in a synchronize.
The peer has frozen weights and has seen every shape, but cannot use a CUDA graph. MiniLM's batch is drawn from 1 to 32,
and its length from 4 to 256.

{changing}

The published files take and return NumPy arrays. The detector's pictures have sides from 96 to 960. Piper has its
noise off, and 8 to 128 symbols. Errors are against onnxruntime. The detector ends in a steep sigmoid, so in 16 bits its
worst pixels move by more than 1e-2, as they do in onnxruntime with only the filters rounded. Use `fp32` if they matter.

{published}

## Detectors and trees

In float32, with seeded weights, and NumPy arrays in and out. A detector's threshold is set so that 300 boxes reach its
suppression, and its peer is onnxruntime's CUDA provider with TF32 off.

{selecting}

{bindings}## Starting

From `import` of the package to its first answer, in a new process that has imported torch and started CUDA.
Triton's cache is empty, and the files are in the page cache. A [built](machine-code.md) BERT has the code for batches
up to 32 and lengths up to 512.

{start}

## Memory

What torch's allocator has reserved, and the process's resident set. A peak is what it has allocated over loading a
model and three calls.

{memory}

## Bandwidth

Generated kernels and the gather on 1 GiB of float32. The peer is a device copy, and the ratio is of bytes moved in a
given time.

{bandwidth}

## Single operators

Whole calls in float32, beside torch's own operator.

{operators}

## The matmul kernel

M x N x K in float16, beside cuBLAS. Each time is the mean of 48 products in one graph, by different weights. The
geometric mean is **{matmul_mean:.2f}**.

{matmul}

## The attention kernels

Heads x queries x keys x the size of a head, in float16 with no mask, beside torch's `scaled_dot_product_attention`.
Each time is the mean of 8 calls in one graph.

{attention}

## Tuning

The tile rules were fitted on an H100 and an H200. [`onnx2triton tune`](command-line.md#tune) times the alternatives on
your card.
"""


BINDINGS = """## Through onnxruntime's interface

In float32, with seeded weights. A call through [`io_binding`](onnxruntime.md#iobinding) has its inputs and outputs
bound beforehand. Whisper-tiny runs in Optimum's own `generate`, with `io_binding`, and gives the same 64 tokens under
`patch_onnxruntime` as on onnxruntime's CUDA provider with TF32 off. Most of our time there is Optimum's Python.

{}

"""


def _ms(key: str) -> Column:
    return lambda row: f"{row[key]:#.3g}" if key in row else ""


def _table(rows: Sequence[Row], peers: Sequence[str] = ("peer",), **more: Column) -> str:
    columns = {"ours_ms": _ms("ms"), **{f"{peer}_ms": _ms(f"{peer}_ms") for peer in peers}}
    columns |= {"ratio": lambda row: f"{row['ratio']:.2f}", **more}
    lines = [["workload", *(name.replace("_", ", ") for name in columns)], ["---", *["---:"] * len(columns)]]
    lines += [[row["title"], *(column(row) for column in columns.values())] for row in rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _figures(rows: Sequence[Row]) -> str:
    def spelled(value: float, unit: str) -> str:
        return f"{value:,.0f} {unit}" if isinstance(value, int) or value >= 100 else f"{value:#.3g} {unit}"

    lines = [["", "ours", "beside"], ["---", "---:", "---"]]
    for row in rows:
        beside = "" if row["baseline"] is None else f"{spelled(row['baseline'], row['unit'])}: {row['of']}"
        lines.append([row["title"], spelled(row["ours"], row["unit"]), beside])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _mean(rows: Sequence[Row]) -> float:
    return statistics.geometric_mean(row["ratio"] for row in rows)


def _group(run: Row, *names: str) -> list[Row]:
    return [row for row in run["results"] if row["group"] in names]


def page(run: Row) -> str:
    def floor(row: Row) -> str:
        return f"{max(row['operations'] / run['operations_per_ms'], row['bytes'] / run['bytes_per_ms']):.3f}"

    def error(row: Row) -> str:
        return f"{row['error']:.0e}"

    models = _group(run, "fp16")
    return PAGE.format(
        **run,
        chart=CHART.name,
        mean=_mean(models),
        least=min(row["ratio"] for row in models),
        count=len(models),
        teraflops=run["operations_per_ms"] / 1e9,
        terabytes=run["bytes_per_ms"] / 1e9,
        fp16=_table(models, PEERS, floor_ms=floor, error=error),
        fp32=_table(_group(run, "fp32"), PEERS, error=error),
        decoders=_table(_group(run, "decoders"), copying_ms=_ms("copying_ms"), error=error),
        bandwidth=_table(_group(run, "bandwidth")),
        operators=_table(_group(run, "topk", "axes")),
        matmul=_table(_group(run, "matmul")),
        attention=_table(_group(run, "attention")),
        **{group: _figures(_group(run, group)) for group in FIGURES},
        bindings=BINDINGS.format(_figures(rows)) if (rows := _group(run, "bindings")) else "",
        matmul_mean=_mean(_group(run, "matmul")),
    )


def chart(run: Row) -> str:
    """A bar for each model's ratio, across a line at the peer's speed."""
    rows, left, top, step = _group(run, "fp16"), 220, 40, 22
    unit, bottom = 440 / max(row["ratio"] for row in rows), top + step * len(rows)
    shapes = [
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="10" y="22" font-weight="bold">Speed beside the faster peer, fp16, {run["gpu"]}</text>',
    ]
    for place, row in enumerate(rows):
        y, width, colour = top + step * place, unit * row["ratio"], "#2f7ab8" if row["ratio"] >= 1 else "#d9823b"
        shapes += [
            f'<text x="{left - 8}" y="{y + 13}" text-anchor="end">{row["title"]}</text>',
            f'<rect x="{left}" y="{y}" width="{width:.0f}" height="16" fill="{colour}"/>',
            f'<text x="{left + max(width, unit) + 6:.0f}" y="{y + 13}">{row["ratio"]:.2f}</text>',
        ]
    shapes.append(f'<path d="M{left + unit:.0f} {top - 4}V{bottom}" stroke="black" stroke-dasharray="3"/>')
    frame = f'width="710" height="{bottom + 8}" font-family="sans-serif" font-size="13"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {frame}>', *shapes, "</svg>\n"])


if __name__ == "__main__":
    results = json.loads(RESULTS.read_bytes())
    DOCUMENT.write_text(page(results))
    CHART.write_text(chart(results))
