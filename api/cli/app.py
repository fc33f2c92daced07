"""The command line. Exit status 0 is done, 1 is refused or a mismatch, and 2 is wrong usage."""

import atexit
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from importlib import metadata
from pathlib import Path
from typing import Annotated

import typer

from ..building import ARCHITECTURES, build_package, built
from ..codegen.errors import CompileError
from ..codegen.frontend.read import read
from ..codegen.options import Options
from ..codegen.package.manifest import GENERATOR
from ..codegen.pipeline import PASSES, compile_package
from ..ort.patch import patch_onnxruntime
from ..ort.usage import Usage
from .arguments import (
    Consts,
    DeviceName,
    Dims,
    Inputs,
    Json,
    KeepFp32,
    Package,
    Precision,
    PrecisionOption,
    Ranges,
    Shapes,
    Values,
    call_of,
    calls_of,
    options_of,
    ranges_of,
)
from .commands import bench, generate, inspection, run, tune, verify
from .commands.cache import contents
from .commands.folder import Folder
from .views import cache, page, results, terminal


@contextmanager
def _reporting(as_json: bool, afterword: str = "") -> Iterator[None]:
    """A refusal is printed, and ends the command with status 1."""
    try:
        yield
    except CompileError as error:
        terminal.complain(f"error: {error}{afterword}")
        if as_json:
            terminal.print_json({"error": str(error)})
        raise typer.Exit(1) from None


def compile_command(
    model: Annotated[Path, typer.Argument(help="The ONNX file.", show_default=False)],
    output: Annotated[
        Path,
        typer.Option("--output", "-o", help="The package's folder, whose name is its import name.", show_default=False),
    ],
    precision: PrecisionOption = Precision.fp32,
    keep_fp32: KeepFp32 = None,
    dims: Dims = None,
    consts: Consts = None,
    force: Annotated[bool, typer.Option("--force", help="Replace a package even if its code was edited.")] = False,
    as_json: Json = False,
) -> None:
    """Compile an ONNX model to a Python package of Triton kernels.

    It needs no GPU, and one package serves every size of the dynamic dims.

    Example: compile model.onnx -o pkg/ --precision fp16
    """
    options = options_of(precision, dims, consts, keep_fp32)
    with _reporting(as_json, "\nNothing was written."), terminal.progress(f"Compiling {model.name}", PASSES) as on_pass:
        summary = compile_package(model, output, options, force=force, on_pass=on_pass)
    terminal.show({"package": str(output), **asdict(summary)}, results.compiled(summary, output), as_json)


def build_command(
    package: Package,
    architectures: Annotated[
        list[str],
        typer.Option("--arch", metavar="sm_NN", help=f"One of {', '.join(ARCHITECTURES)}. Repeatable."),
    ],
    shapes: Ranges = None,
    values: Values = None,
    as_json: Json = False,
) -> None:
    """Store machine code in a package, so that its calls compile nothing.

    It needs no GPU. A package with no dynamic dims needs no --shape.

    Example: onnx2triton build pkg/ --arch sm_90 --shape batch_size=1..32 --shape sequence_length=4..512
    """
    ranges, given = ranges_of(shapes), call_of(None, values, None)
    with _reporting(as_json), terminal.counting("Building") as on_progress:
        build_package(package, architectures, ranges, given.values, on_progress)
    found = [each for each in built(package) if each.arch in architectures]
    terminal.show({"package": str(package), "built": [*map(asdict, found)]}, results.built(found, package), as_json)


def inspect_command(
    target: Annotated[Path, typer.Argument(help="An ONNX file, or a generated package.", show_default=False)],
    html: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write a page that shows each launch's nodes beside its Triton source."),
    ] = None,
    shapes: Shapes = None,
    values: Values = None,
    inputs: Inputs = None,
    precision: PrecisionOption = Precision.fp32,
    keep_fp32: KeepFp32 = None,
    dims: Dims = None,
    consts: Consts = None,
    as_json: Json = False,
) -> None:
    """Show a model's signature, launches and memory, or why it does not compile.

    It needs no GPU. Memory is counted at the inputs' shapes. The options for compiling apply only to an ONNX file.

    Example: onnx2triton inspect pkg/ --html pkg.html
    """
    given, options = call_of(shapes, values, inputs), options_of(precision, dims, consts, keep_fp32)
    if target.is_dir() and options != Options():
        raise typer.BadParameter(
            "a package is already compiled, so it takes no options for compiling; give its ONNX file"
        )
    with _reporting(as_json), ExitStack() as held:
        if target.is_dir():
            folder = Folder(target)
        else:
            model = read(target)
            try:
                with terminal.progress(f"Compiling {target.name}", PASSES) as on_pass:
                    folder = held.enter_context(inspection.compiled(model, options, on_pass))
            except CompileError as refusal:
                outline = inspection.outline(model, refusal)
                terminal.show(outline, results.outlined(outline), as_json)
                terminal.complain(f"error: {refusal}")
                raise typer.Exit(1) from None
        found = inspection.inspect(folder, given)
        if html:
            page.write_page(html, target.absolute().name, folder, found)
    terminal.show(found, results.inspected(found, html), as_json)


def verify_command(
    package: Package,
    model: Annotated[Path, typer.Argument(help="The ONNX file that it was compiled from.", show_default=False)],
    shapes: Shapes = None,
    values: Values = None,
    inputs: Inputs = None,
    tolerance: Annotated[
        float | None,
        typer.Option(
            metavar="X",
            min=0,
            help="The error to allow, as a share of an output's largest magnitude.",
            show_default="by precision",
        ),
    ] = None,
    device: DeviceName = None,
    as_json: Json = False,
) -> None:
    """Compare a package with onnxruntime, and name the first node that goes wrong.

    It tries three sizes of any dims that you leave open, and exits with 1 on a mismatch. For several cases of your own, put commas between shapes, or repeat --inputs.

    Example: onnx2triton verify pkg/ model.onnx --shape input_ids=1x8,4x32
    """  # noqa: E501  (older releases of typer keep a paragraph's line breaks)
    givens = calls_of(shapes, values, inputs)
    with _reporting(as_json), terminal.progress("Verifying") as on_step:
        found = verify.verify(Folder(package), model, givens, on_step, device_name=device, tolerance=tolerance)
    terminal.show(found, results.verified(found, package, model), as_json)
    raise typer.Exit(0 if found.matches else 1)


def bench_command(
    package: Package,
    shapes: Shapes = None,
    values: Values = None,
    inputs: Inputs = None,
    seconds: Annotated[float, typer.Option(metavar="N", min=0, help="How long to time calls for.")] = 2,
    as_json: Json = False,
) -> None:
    """Time a package on this GPU: its latency, its throughput, and each kernel.

    The times are kept in the package, for inspect to show.

    Example: onnx2triton bench pkg/ --shape input_ids=8x128
    """
    given = call_of(shapes, values, inputs)
    with _reporting(as_json), terminal.progress("Benchmarking") as on_step:
        folder = Folder(package)
        found = bench.bench(folder, given, seconds, on_step)
    terminal.show(found, results.benched(found), as_json)
    try:
        bench.store(folder, found)
    except OSError as error:
        terminal.complain(f"warning: cannot keep the times in {package}: {error.strerror}")


def tune_command(
    package: Package, shapes: Shapes = None, values: Values = None, inputs: Inputs = None, as_json: Json = False
) -> None:
    """Time each kernel's candidate tiles on this GPU, and store the fastest.

    They hold for that model of card, and for dims that round up to the same powers of two.

    Example: onnx2triton tune pkg/ --shape input_ids=8x128
    """
    given = call_of(shapes, values, inputs)
    with _reporting(as_json, "\nNothing was written."), terminal.progress("Tuning") as on_step:
        found = tune.tune(Folder(package), given, on_step)
    terminal.show(found, results.tuned(found), as_json)


def generate_command(
    package: Package,
    tokenizer: Annotated[
        str, typer.Option(metavar="DIR_OR_NAME", help="A tokenizer's folder, or its name on Hugging Face.")
    ],
    prompt: Annotated[str | None, typer.Argument(help="Without one, --chat reads a message from each line.")] = None,
    chat: Annotated[bool, typer.Option("--chat", help="Put the prompt in the tokenizer's chat template.")] = False,
    max_new_tokens: Annotated[int, typer.Option(metavar="N", min=0, help="The most tokens in a reply.")] = 256,
    temperature: Annotated[float | None, typer.Option(metavar="X", min=0, help="Sample at this temperature.")] = None,
    top_k: Annotated[int | None, typer.Option(metavar="N", min=0, help="Sample among the N likeliest tokens.")] = None,
    top_p: Annotated[
        float | None, typer.Option(metavar="X", min=0, max=1, help="Sample among the likeliest that add up to X.")
    ] = None,
    seed: Annotated[int | None, typer.Option(metavar="N", min=0, help="Make the sampling repeatable.")] = None,
    device: DeviceName = None,
) -> None:
    """Continue a prompt with a language model, and print the text as it comes.

    With none of the options for sampling, it takes the likeliest token.

    Example: onnx2triton generate pkg/ "What is a GPU?" --tokenizer HuggingFaceTB/SmolLM2-135M-Instruct --chat
    """
    if prompt is None and not chat:
        raise typer.BadParameter("give a prompt, or --chat to read messages from standard input")
    options = {
        "max_new_tokens": max_new_tokens,
        "temperature": temperature,
        "top_k": top_k,
        "top_p": top_p,
        "seed": seed,
    }
    with _reporting(as_json=False):
        speaker = generate.Speaker(Folder(package), tokenizer, device, options, terminal.stream)
        for text in generate.messages() if prompt is None else [prompt]:
            _, tokens, rate = speaker.answer(text) if chat else speaker.complete(text)
            speed = "" if rate is None else f", at {rate:,.1f} tokens a second"
            terminal.complain(f"{tokens} token{'s' * (tokens != 1)}{speed}")


def cache_command(
    clear: Annotated[bool, typer.Option("--clear", help="Remove every model. Open sessions go on working.")] = False,
    as_json: Json = False,
) -> None:
    """Show the models that sessions have compiled, or clear them.

    Example: onnx2triton cache --clear
    """
    with _reporting(as_json):
        found = contents(clear=clear)
    terminal.show(found, cache.listed(found), as_json)


def run_command(
    program: Annotated[
        list[str],
        typer.Argument(metavar="SCRIPT [ARGS]...", help="A Python program and its arguments.", show_default=False),
    ],
    is_module: Annotated[bool, typer.Option("-m", help="The program is a module, as for python -m.")] = False,
    precision: PrecisionOption = Precision.fp32,
    device: DeviceName = None,
) -> None:
    """Run a Python program that was written for onnxruntime, with our sessions in the place of its own.

    The exit status is the program's. At the end, stderr gets each model's calls and their time.

    Example: onnx2triton run --precision fp16 transcribe.py speech.wav
    """
    patch_onnxruntime(precision.value, device=device)
    try:
        start = run.found_module(*program) if is_module else run.found_script(*program)
    except LookupError as error:
        raise typer.BadParameter(str(error), param_hint="SCRIPT") from None
    atexit.register(_report_usage, os.getpid(), run.watch_sessions())
    run.as_main(start)


def _report_usage(process: int, usages: list[Usage]) -> None:
    if os.getpid() == process:  # A forked child inherits what is to be done at exit.
        terminal.complain(results.used(usages))


def _print_version(is_wanted: bool) -> None:
    if is_wanted:
        typer.echo(f"{GENERATOR} {metadata.version(GENERATOR)}")
        raise typer.Exit


def _overview(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version and exit.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    """Compile ONNX models to Python packages of readable Triton kernels.

    The exit status is 0 when done, 1 for a refusal or a mismatch, and 2 for wrong usage.
    """


def _application(**commands: Callable[..., None]) -> typer.Typer:
    application = typer.Typer(
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for name, command in commands.items():
        # What follows the program that `run` is given belongs to that program.
        settings = {"allow_interspersed_args": command is not run_command}
        application.command(name, no_args_is_help=True, context_settings=settings)(command)
    return application


def main() -> None:
    application = _application(
        run=run_command,
        compile=compile_command,
        build=build_command,
        inspect=inspect_command,
        verify=verify_command,
        bench=bench_command,
        tune=tune_command,
        generate=generate_command,
    )
    application.command("cache")(cache_command)  # It needs no argument.
    application.callback()(_overview)
    application()


def compile_main() -> None:
    _application(compile=compile_command)()
