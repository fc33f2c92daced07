"""How long each launch of a dry run would take on an H100, by the cost model, beside the least that it could."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from ...codegen.package.report import LaunchEntry
from ...kernels import costs
from .tracing import Step

CLIFF_SHARE = 0.3
"""A launch whose floor is less than this share of its estimate is flagged."""
MIN_CLIFF_MICROSECONDS = 10


@dataclass(frozen=True)
class Estimate:
    microseconds: float
    floor: float
    is_cliff: bool


def estimates(launches: list[LaunchEntry], steps: Iterable[Step]) -> dict[int, Estimate]:
    """By place in the report, and summed over the trips of a loop. A report of format 1 has too little for any."""
    runs: dict[int, list[tuple[float, float]]] = defaultdict(list)
    for step in steps:
        if step.launch is not None and "additions" in launches[step.launch]:
            runs[step.launch].append(_times(launches[step.launch], step))
    totals = {place: [*map(sum, zip(*times, strict=True))] for place, times in runs.items()}
    return {
        place: Estimate(time, floor, time >= MIN_CLIFF_MICROSECONDS * len(runs[place]) and floor < CLIFF_SHARE * time)
        for place, (time, floor) in totals.items()
    }


def _times(launch: LaunchEntry, step: Step) -> tuple[float, float]:
    moved, operations = step.size(launch["bytes"]), step.size(launch["operations"])
    products = operations / costs.PRODUCT_RATES[launch["dot"]] if launch["dot"] else 0
    work = costs.Work(moved, step.size(launch["sector_bytes"]), step.size(launch["additions"]), products)
    least = costs.Work(moved, additions=0 if launch["dot"] else operations, product_time=products)
    if launch["launcher"] == "loop_rows" and len(step.grids) > 1:
        # A split row is read again by a later launch, when no cache holds it any more.
        work = work._replace(memory_bytes=max(moved, min(2 * moved, work.sector_bytes / costs.MISS_COST)))
    # Its kernels share the work by their threads' steps, so one that only combines partial results gets little.
    sizes = [grid.programs * grid.warps * grid.steps for grid in step.grids]
    shares = (costs.Work(*(amount * size / sum(sizes) for amount in work)) for size in sizes)
    return sum(map(costs.kernel_time, shares, step.grids)), costs.LAUNCH + costs.busy_time(least)
