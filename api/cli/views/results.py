"""What each command prints."""

import math
import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from operator import attrgetter
from pathlib import Path

from rich.console import RenderableType
from rich.text import Text

from ...building import Built
from ...codegen.emit.model.names import node_list
from ...codegen.ir.tensors import Origin
from ...codegen.package.report import NodeEntry
from ...codegen.pipeline import Summary
from ...ort.usage import Usage
from ..commands.bench import Benchmark, LaunchTime
from ..commands.first_mismatch import FLOAT16_LARGEST, Launch, Mismatch
from ..commands.inspection import Inspection, Outline
from ..commands.samples import spelled_shapes
from ..commands.tune import Tuning
from ..commands.verify import Case, Output, Verification
from . import formatting
from .folding import numbered, stretches
from .formatting import counted, node_name, scaled
from .terminal import aside, heading, table, text

Parts = Iterator[RenderableType]

MAX_KERNELS, MAX_SUSPECTS = 20, 8


def compiled(summary: Summary, output: Path) -> Parts:
    work = f"{counted(summary.launches, 'launch')} of {counted(summary.kernels, 'kernel')}"
    reads = f", {counted(summary.read_backs, 'read-back')}" if summary.read_backs else ""
    weights = scaled(summary.weight_bytes, "B")
    yield text(
        (f"Wrote {output}", "bold"), f": {counted(summary.nodes, 'node')} in {work}{reads}, {weights} of weights."
    )
    yield ""
    folder = output.resolve()
    if folder.parent != Path.cwd():
        yield text(f"    import sys; sys.path.insert(0, {str(folder.parent)!r})")
    yield from map(text, [f"    import {folder.name}", f"    model = {folder.name}.load()", f"    {summary.call}"])


def built(found: Sequence[Built], package: Path) -> Parts:
    yield text((f"Built {package}", "bold"))
    yield table((each.arch, formatting.machine_code(each)) for each in found)


def _signature(found: Inspection | Outline) -> Parts:
    for title, ports in (("Inputs", found.inputs), ("Outputs", found.outputs)):
        yield heading(title)
        yield table((text((name, "cyan")), kind) for name, kind in formatting.ports(ports))


def outlined(outline: Outline) -> Parts:
    yield from _signature(outline)
    yield ""


def _nodes(nodes: Sequence[NodeEntry]) -> str:
    return node_list([Origin(node["name"], node["op_type"], 0) for node in nodes])


def inspected(found: Inspection, page: Path | None) -> Parts:
    """The launches are left to the page, if there is one."""
    yield from _signature(found)
    yield from (text((f"  where {dim} = {meaning}", "dim")) for dim, meaning in found.dims.items())
    if not page:
        yield from ("", heading("Launches"), table(_launch_rows(found), right=[0]))
    if found.read_backs and not page:
        yield from ("", heading("Read-backs"), table(map(formatting.read_back, found.read_backs)))
    yield from ("", heading("Totals"), table(formatting.totals(found)))
    if page:
        yield from ("", text((f"Wrote {page}", "bold"), "."))


def _launch_rows(found: Inspection) -> Iterator[tuple[str, Text]]:
    """Repeated layers are shown by the first of them, with the time of all."""
    times = {each.launch: each.microseconds for each in found.bench.launches} if found.bench else {}
    for stretch in stretches(found.launches):
        margin = "| " if stretch.function else ""
        if stretch.function:
            span = f"launches {stretch.launches[0][0]} to {max(map(max, stretch.launches))}"
            yield "", text((stretch.title, "bold"), f", {span}. The first:")
        for places in stretch.launches:
            launch, timed = found.launches[places[0]], [times[place] for place in places if place in times]
            written = ", ".join(f"{buffer['name']}: {formatting.buffer_type(buffer)}" for buffer in launch["writes"])
            taken = f"  {sum(timed):.1f} us{' in all layers' if stretch.function else ''}" if timed else ""
            yield str(places[0]), text(margin, (launch["kernel"], "bold cyan"), f" -> {written}", (taken, "yellow"))
            if launch["nodes"]:
                yield "", text(margin, _nodes(launch["nodes"]))
            if estimate := launch["estimate"]:
                flag = (": far above it", "red") if estimate.is_cliff else ""
                yield "", text(margin, (formatting.estimate([estimate]), "dim"), flag)
            yield "", text(margin, (f"not fused further: {launch['stored_because']}", "dim"))


def _figure(error: float) -> str:
    return "0" if error == 0 else f"{error:.1e}" if math.isfinite(error) else "-"


def _verdict(output: Output) -> Text:
    if not output.matches:
        return text(("MISMATCH" + f": it {output.problem}" * bool(output.problem), "red"))
    return text((f"no verdict: {output.doubt}", "yellow") if output.doubt else ("ok", "green"))


def _case(case: Case) -> Parts:
    yield heading(spelled_shapes(case.shapes))
    if case.failure:
        yield table([text((line, "red"))] for line in f"the call failed: {case.failure}".split("\n"))
        return
    rows: list[Sequence[str | Text]] = []
    # Outputs that pass share a row if their names count up, and it has the figures of the one nearest its limit.
    for name, outputs in numbered(case.outputs, attrgetter("name"), lambda each: each.doubt if each.matches else each):
        each = max(outputs, key=lambda output: output.error / (output.limit or 1))
        rows.append((name, *map(_figure, (each.error, each.noise, each.limit)), _verdict(each)))
    yield table(rows, ["output", "error", "onnxruntime's noise", "limit", ""], right=[1, 2, 3])


def verified(found: Verification, package: Path, model: Path) -> Parts:
    for case in found.cases:
        yield from (*_case(case), "")
    if not found.same_source:
        yield text((f"{package} was compiled from another file than {model}.", "yellow"))
    if found.edited:
        yield text((f"{package} has edits in {', '.join(found.edited)}.", "yellow"))
    if found.stepwise:
        yield text("The model quantizes or routes, so each launch was judged from the package's own earlier values.")
    setting = f"{counted(len(found.cases), 'case')} ({found.precision}, {found.device})."
    if found.matches:
        yield text((f"{package} matches onnxruntime", "bold green"), f" in {setting}")
        return
    failed = sum(not case.matches for case in found.cases)
    yield text((f"{package} differs from onnxruntime", "bold red"), f" in {failed} of {setting}")
    if found.culprit:
        yield from ("", *_mismatch(found.culprit, package))
    elif not any(case.failure for case in found.cases):
        yield text("No node could be blamed: each inner value that onnxruntime can show is within its limit.")
    errors = [output.error for case in found.cases for output in case.outputs]
    if (
        found.precision != "fp32"
        and found.same_source
        and not found.edited
        and max(errors, default=math.inf) < math.inf
    ):
        advice = "Try real --inputs or a wider --tolerance, or compile again with --keep-fp32 for those nodes."
        yield text(f"This may be {found.precision}'s rounding. {advice}")


def _launch(launch: Launch, package: Path) -> str:
    line = f", at {package / 'model.py'}:{launch.line}" if launch.line else ""
    layer = f", in {launch.layer['function']} with layer = {launch.layer['index']}" if launch.layer else ""
    return f"{launch.launch}, {launch.kernel}{layer}{line}"


def _mismatch(mismatch: Mismatch, package: Path) -> Parts:
    verb = "overflows float16" if mismatch.overflow else "is the first to go wrong"
    yield text("Node ", (node_name(mismatch.node), "bold"), f" {verb}.")
    wrong = mismatch.problem or f"is off by {_figure(mismatch.error)}, and the limit is {_figure(mismatch.limit)}"
    rows = [("value", f"{mismatch.value} {wrong}"), ("launch", _launch(mismatch.made_by, package))]
    rows.append(("its nodes", _nodes(mismatch.made_by.nodes)))
    if mismatch.overflow and mismatch.overflow.peak:
        rows.append(("reaches", f"{mismatch.overflow.peak:.3g}, and float16 ends at {FLOAT16_LARGEST:,}"))
    yield table(rows)
    if mismatch.unchecked:
        yield text("The fault may also lie in these earlier launches, whose results onnxruntime cannot show:")
        yield table((_launch(each, package), _nodes(each.nodes)) for each in mismatch.unchecked[-MAX_SUSPECTS:])
    if mismatch.overflow:
        flags = " ".join(f"--keep-fp32 {shlex.quote(pattern)}" for pattern in mismatch.overflow.keep_fp32)
        yield from ("", text("Compile it again with --precision bf16, or add:"), text((f"  {flags}", "bold")))


def benched(found: Benchmark) -> Parts:
    latency = "  ".join(f"{name} {ms:.3f}" for name, ms in found.latency_ms.items())
    samples = f", {found.samples_per_second:,.0f} samples" if found.samples_per_second else ""
    rates = [f"{scaled(rate, 'op/s')} in {dot}" for dot, rate in found.ceilings.operations_per_second.items()]
    yield heading(f"{counted(found.calls, 'call')} on {found.device}, at {spelled_shapes(found.shapes)}")
    yield table(
        [
            ("Latency, ms", latency),
            ("Throughput", f"{found.calls_per_second:,.0f} calls{samples} a second"),
            ("Arena", scaled(found.arena_bytes, "B")),
            ("Limits", ", ".join([scaled(found.ceilings.bytes_per_second, "B/s"), *rates])),
        ]
    )
    header = ["kernel", "runs", "us", "time", "bytes", "ops", "of limit", "", ""]
    yield from ("", table(_kernel_rows(found.launches), header, right=range(1, 7)))


def _kernel_rows(launches: Sequence[LaunchTime]) -> Iterator[Sequence[str | Text]]:
    """Launches that do the same work share a row, and the slowest come first."""
    alike: dict[tuple[str, int, int], list[LaunchTime]] = defaultdict(list)
    for each in launches:
        alike[each.kernel, each.bytes, each.operations].append(each)
    groups = sorted(alike.values(), key=_microseconds, reverse=True)
    whole = _microseconds(launches) or 1

    def row(title: str, group: Sequence[LaunchTime]) -> list[str]:
        taken = _microseconds(group)
        work = scaled(sum(each.bytes for each in group), "B"), scaled(sum(each.operations for each in group))
        share = sum(each.share_of_limit * each.microseconds for each in group) / (taken or 1)
        return [title, str(len(group)), f"{taken:,.1f}", f"{taken / whole:.0%}", *work, f"{share:.0%}"]

    for group in groups[:MAX_KERNELS]:
        yield [*row(group[0].kernel, group), group[0].bound, aside(group[0].node)]
    if others := [each for group in groups[MAX_KERNELS:] for each in group]:
        yield row("others", others)
    yield row("all", launches)


def _microseconds(launches: Sequence[LaunchTime]) -> float:
    return sum(each.microseconds for each in launches)


def tuned(found: Tuning) -> Parts:
    times = f"a call took {found.before_ms:.3f} ms, and takes {found.after_ms:.3f} ms."
    yield text((f"Tuned {counted(found.kernels, 'kernel')} on {found.device}", "bold"), f": {times}")


def used(usages: Sequence[Usage]) -> str:
    """A line for each model. A file that was opened several times counts as one."""
    by_title: defaultdict[str, list[Usage]] = defaultdict(list)
    for usage in usages:
        by_title[usage.title].append(usage)
    lines = [f"onnx2triton ran {counted(len(by_title), 'model')}" + ":" * bool(by_title)]
    for title, sessions in by_title.items():
        calls = counted(sum(each.calls for each in sessions), "call")
        calling, loading = (sum(map(attrgetter(kind), sessions)) / 1e9 for kind in ("call_time", "load_time"))
        lines.append(f"  {title}: {calls} in {calling:,.3f} s, after {loading:,.1f} s to load")
    return "\n".join(lines)
