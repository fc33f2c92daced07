"""Cutting a failing graph down to the few nodes that matter.

Every value is known for every run, so any can become an input or an output, and the rest of the graph stays valid.
"""

from .cases import case_of, whole
from .protos import nodes_for


def shrink(graph, verdict, judge):
    """Ever smaller cases to which `judge` gives the same verdict, each with its outcome. One may stop at any."""
    best, tried = whole(graph), set()
    while True:
        candidates = (candidate for candidate in _smaller(graph, best) if candidate not in tried)
        for candidate in candidates:
            tried.add(candidate)
            case = case_of(graph, candidate)
            outcome = judge(case)
            if outcome.verdict is verdict:
                best = candidate
                yield case, outcome
                break
        else:
            return


def _smaller(graph, selection):
    """The boldest cuts come first, as each trial is a compile."""
    outputs, runs, cuts = selection
    for fewer in _fewer(runs):
        yield selection._replace(runs=fewer)
    for fewer in _fewer(outputs):
        yield selection._replace(outputs=fewer)

    for output in outputs:
        for node in _visible_nodes(graph, [output], cuts):
            for earlier in node.output:
                if earlier not in outputs and output not in node.output:
                    yield selection._replace(outputs=tuple(earlier if name == output else name for name in outputs))

    for node in reversed(_visible_nodes(graph, outputs, cuts)):
        if not set(node.output).intersection(outputs):
            yield selection._replace(cuts=(*cuts, *node.output))


def _fewer(items):
    """Each one alone, and then all but each one."""
    if len(items) > 1:
        yield from ((item,) for item in items)
        yield from (tuple(other for other in items if other != item) for item in items)


def _visible_nodes(graph, outputs, cuts):
    """Those whose values can stand at the edge of a model. A shape that was fed would be another kind of graph."""

    def is_visible(name):
        value = graph.values.get(name)  # A sequence has none.
        if value is None or value.is_hidden or value.stays_float32:
            return False
        return value.is_float or value in graph.offered

    return [node for node in nodes_for(graph.nodes, outputs, cuts) if all(map(is_visible, node.output))]
