"""Numbers and facts as people read them, on a terminal and on the page alike."""

from collections.abc import Iterator, Sequence
from operator import attrgetter

from ...building import Built
from ...codegen.package.report import BufferEntry, NodeEntry, ReadBackEntry
from ..commands.estimates import Estimate
from ..commands.inspection import Inspection
from ..commands.samples import spelled_shapes
from ..commands.signature import Typed, source_of
from .folding import numbered


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "es" if noun.endswith("ch") else "s")


def scaled(amount: float, unit: str = "") -> str:
    """To three figures, with a decimal prefix."""
    rounded, prefixes = float(f"{amount:.3g}"), ("", "k", "M", "G", "T", "P")
    power = max(power for power in range(len(prefixes)) if power == 0 or rounded >= 1000**power)
    return f"{rounded / 1000**power:.3g} {prefixes[power]}{unit}".rstrip()


def node_name(node: NodeEntry) -> str:
    return f"{node['name']} ({node['op_type']})"


def buffer_type(buffer: BufferEntry) -> str:
    return f"{buffer['stored_as']}[{', '.join(buffer['shape'])}]"


def ports(typed: Sequence[Typed]) -> list[tuple[str, str]]:
    return [(name, members[0].type) for name, members in numbered(typed, attrgetter("name"), attrgetter("type"))]


def read_back(read: ReadBackEntry) -> tuple[str, str]:
    return ", ".join(read["dims"]), f"from {source_of(read)}" + ", on each trip of a loop" * read.get("in_loop", False)


def estimate(found: Sequence[Estimate]) -> str:
    """Of these launches together."""
    time, floor = sum(each.microseconds for each in found), sum(each.floor for each in found)
    return f"about {time:,.0f} us, over a floor of {floor:,.0f}"


def options(found: Inspection) -> str:
    chosen = found.options
    fixed: Sequence[str] = [f"{name}={value}" for kind in ("dims", "consts") for name, value in chosen[kind].items()]
    kept = [f"{pattern} kept in fp32" for pattern in chosen["keep_fp32"]]
    return ", ".join([chosen["precision"], *kept, *fixed])


def machine_code(built: Built) -> str:
    if built.damage:
        return built.damage
    words = f"{counted(built.kernels, 'kernel')} in {scaled(built.bytes, 'B')}"
    if built.triton:
        words += f", from Triton {built.triton}"
    if built.ranges:
        spans = (f"{name}={low}{f'..{high}' * (low < high)}" for name, (low, high) in built.ranges.items())
        words += f", for {', '.join(spans)}"
    return words + f"; build again, as {', '.join(built.changed)} changed since" * bool(built.changed)


def totals(found: Inspection) -> Iterator[tuple[str, str]]:
    launches, kernels = counted(len(found.launches), "launch"), counted(found.kernels, "kernel")
    yield "Work", f"{counted(found.nodes, 'node')} in {launches} of {kernels}; every operator is supported"
    yield "Options", options(found)
    yield "Read-backs", str(len(found.read_backs) or "none")
    yield "Weights", scaled(found.weight_bytes, "B")
    if arena := found.arena:
        part = "" if arena.whole_call else " up to the first read-back,"
        yield "Arena", f"{scaled(arena.bytes, 'B')}{part} at {spelled_shapes(arena.shapes)}"
    elif any(port.type.startswith("a list of") for port in found.inputs):
        yield "Arena", "unknown, as an input is a sequence"
    else:
        yield "Arena", "unknown, as the model takes none of the inputs that were tried; give --shape or --inputs"
    if estimates := [launch["estimate"] for launch in found.launches if launch["estimate"]]:
        cliffs = sum(each.is_cliff for each in estimates)
        flagged = f"; {counted(cliffs, 'launch')} far above {'its' if cliffs == 1 else 'their'} floor" * bool(cliffs)
        yield "Estimate", f"{estimate(estimates)}, at those shapes on an H100{flagged}"
    if bench := found.bench:
        figures = f"{bench.latency_ms['p50']:.3f} ms a call and {scaled(bench.arena_bytes, 'B')} of arena"
        yield "Measured", f"{figures} on {bench.device}, at {spelled_shapes(bench.shapes)}"
    for built in found.built:
        yield f"Built for {built.arch}", machine_code(built)
    if found.edited:
        yield "Edited", ", ".join(found.edited)
