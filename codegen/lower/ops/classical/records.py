"""A forest as the records that `kernels/ops/trees.py` walks, and the call of that kernel."""

import numpy as np

from ....ir import build
from ....ir.dtypes import Array, DType
from ....ir.poly import Shape, Size
from ....ir.scalars import Expr, less
from ....ir.tensors import KernelCall, Tensor, lookup
from ...scope import require
from .forest import Forest, Votes
from .tables import require_affordable

NARROW_LINK_BITS = 31
"""A longer link does not fit beside a float32 in one word, so the records then hold float64."""
_COMBINERS = {"sum": np.add, "min": np.minimum, "max": np.maximum}


def walked(x: Tensor, forest: Forest, votes: Votes, targets: int, kind: str) -> Tensor:
    """For each row of `x` and each target, the "sum", "min" or "max" of its votes, in the type of the cuts."""
    used, features = np.unique(forest.features, return_inverse=True)
    used = used if len(used) else np.zeros(1, np.int64)
    require(less(int(used[-1]), x.shape[1]), f"X to have every feature in nodes_featureids, up to {used[-1]}")
    tops, pairs, depth = _layout(forest)
    feature_bits = (len(used) - 1).bit_length()
    slots, ahead = _slots(forest, tops, pairs)
    splits = np.flatnonzero(slots >= 0)
    links = np.zeros(len(slots), np.uint64)
    links[splits] = (ahead << feature_bits | features[slots[splits]]) << 1 | forest.nan_takes_second[slots[splits]]
    exact = DType.of(forest.cuts)
    real = DType.FLOAT64 if links.max() >> NARROW_LINK_BITS else exact

    groups = _target_of_each_tree(forest, votes, targets)
    # The last leaf has no votes. It is the tree that adds nothing.
    shape = forest.leaf_count + 1, targets if groups is None else 1
    require_affordable(shape, len(votes.weights), "its table of leaves by targets")
    values = np.full(shape, build.identity_of(kind, real).value, real.numpy)
    places = votes.leaves * targets + votes.targets if groups is None else votes.leaves
    _COMBINERS[kind].at(values.reshape(-1), places, votes.weights)
    bits, leaves = f"u{real.numpy.itemsize}", ~slots[slots < 0]
    payloads = np.empty(len(slots), np.uint64)
    payloads[splits] = forest.cuts[slots[splits]].astype(real.numpy).view(bits)
    payloads[slots < 0] = leaves if groups is None else values[leaves, 0].view(bits)
    nodes = links << 32 | payloads if real is DType.FLOAT32 else np.stack([payloads, links], 1).ravel()
    roots = tops[None] if groups is None else _by_group(tops, groups, targets)

    rows, columns = x.shape[0], build.weight(used, "tree_features")

    def tested(index: Shape) -> Expr:
        return x.at((index[0], lookup(columns.at(index[1:]), x.shape[1]))).to(exact).to(real)

    hooks = {
        "x": build.operand(build.tabulate((rows, len(used)), real, tested), 1, rows, len(used)),
        "roots": build.operand(build.weight(roots.astype(np.int32), "tree_roots"), 1, *roots.shape),
        "nodes": build.whole(build.weight(nodes, "tree_nodes")),
    }
    if groups is None:
        hooks["values"] = build.whole(build.weight(values, "leaf_values"))
    settings: dict[str, Size | str | DType] = {"rows": rows, "features": len(used), "targets": targets}
    settings |= {"trees": roots.shape[1], "depth": depth, "kind": kind, "dtype": real}
    call = KernelCall("tree_ensemble", hooks, settings, build.tile(1, rows, targets))
    return call.result("out", (rows, targets), real)


def _layout(forest: Forest) -> tuple[Array, Array, int]:
    """The pair that holds each root, the pair that holds each split's children, and the most splits on a path.

    Trees lie one after another, each level by level. A split that several share lies in the last of them, so links
    only lead forwards. One that no tree reaches gets pair 0.
    """
    count, trees = len(forest.cuts), np.arange(len(forest.roots))
    owners, levels = np.full(count, -1), np.zeros(count, np.int64)
    np.maximum.at(owners, forest.roots[forest.roots >= 0], trees[forest.roots >= 0])
    for number, level in enumerate(forest.levels, 1):
        levels[level], below = number, forest.children[level]
        np.maximum.at(owners, below[below >= 0], owners[level].repeat(2)[below.ravel() >= 0])
    reached = np.flatnonzero(owners >= 0)
    order = np.lexsort((np.append(np.zeros_like(trees), levels[reached]), np.append(trees, owners[reached])))
    places, pairs = np.argsort(order) + 1, np.zeros(count, np.int64)
    pairs[reached] = places[len(trees) :]
    return places[: len(trees)], pairs, int(levels[reached].max(initial=0))


def _slots(forest: Forest, tops: Array, pairs: Array) -> tuple[Array, Array]:
    """The child in each record; and for those that are splits, how many pairs ahead their own children are."""
    children = np.full((1 + len(tops) + np.count_nonzero(pairs), 2), ~forest.leaf_count)
    children[tops, 0], children[pairs[pairs > 0]] = forest.roots, forest.children[pairs > 0]
    slots = children.ravel()
    splits = np.flatnonzero(slots >= 0)
    return slots, pairs[slots[splits]] - splits // 2


def _target_of_each_tree(forest: Forest, votes: Votes, targets: int) -> Array | None:
    """None unless each tree votes for one target, as in gradient boosting. A target then walks just its own trees."""
    # The splits come first, so that `~leaf` counts from the end.
    count = len(forest.cuts) + forest.leaf_count
    least, greatest = np.full(count, targets), np.full(count, 0)
    np.minimum.at(least, ~votes.leaves, votes.targets)
    np.maximum.at(greatest, ~votes.leaves, votes.targets)
    for level in reversed(forest.levels):
        least[level], greatest[level] = least[forest.children[level]].min(1), greatest[forest.children[level]].max(1)
    return greatest[forest.roots] if (least >= greatest)[forest.roots].all() else None


def _by_group(tops: Array, groups: Array, targets: int) -> Array:
    """A row of trees for each target, padded with the tree that adds nothing."""
    order = np.argsort(groups, kind="stable")
    groups = groups[order]
    turns = np.arange(len(groups)) - np.searchsorted(groups, groups)
    shape = targets, int(turns.max()) + 1
    require_affordable(shape, len(tops), "its table of trees by targets")
    roots = np.zeros(shape, np.int64)
    roots[groups, turns] = tops[order]
    return roots
