"""Tree ensembles: their attributes, checked and read into a forest, and what becomes of the trees' votes."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ....errors import CompileError
from ....ir import build
from ....ir.dtypes import Array, DType
from ....ir.scalars import Expr, where
from ....ir.tensors import Tensor
from ...broadcast import pointwise
from ...refusals import require_at_least, require_one_of
from ...registry import op
from ...scope import require
from .forest import Branches, Forest, Mode, Votes, forest_of
from .records import walked
from .scores import TRANSFORMS, both_classes, class_labels, column, labelled, side_by_side, transformed, winners
from .tables import FLOAT, ML, as_floats, as_rows, table

AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")
"""In the order that TreeEnsemble numbers them."""
_LEAF = -1
_MODES = {mode.name: mode.value for mode in Mode if mode is not Mode.BRANCH_MEMBER} | {"LEAF": _LEAF}


@dataclass(frozen=True)
class _Lists:
    """A node's attributes that list its trees, which its schema has vouched for."""

    attributes: Mapping[str, Any]
    real: DType
    """What thresholds are compared in. As in onnxruntime, an integer input becomes float32."""

    @staticmethod
    def of(x: Tensor, attributes: Mapping[str, Any]) -> "_Lists":
        tensors = (attributes.get(name) for name in ("nodes_values_as_tensor", "nodes_splits", "membership_values"))
        types = {x.dtype, *(DType.of(tensor) for tensor in tensors if tensor is not None)}
        return _Lists(attributes, DType.FLOAT64 if DType.FLOAT64 in types else FLOAT)

    def integers(self, name: str, like: str | None = None) -> Array:
        return self._as_long(np.asarray(self.attributes.get(name, ()), np.int64).ravel(), name, like)

    def reals(self, name: str, like: str | None = None) -> Array:
        given = [key for key in (name, f"{name}_as_tensor") if np.size(self.attributes.get(key, ()))]
        require(len(given) < 2, f"either {name} or {name}_as_tensor, but not both")
        values = np.asarray(self.attributes[given[0]] if given else ())
        require(DType.of(values).is_float, f"floats in {name}")
        with np.errstate(over="ignore"):
            return self._as_long(values.astype(self.real.numpy).ravel(), name, like)

    def nan_is_true(self, like: str) -> Array:
        name = "nodes_missing_value_tracks_true"
        flags: Array = self.integers(name, like) == 1 if self.attributes.get(name) else np.zeros(self.count(like), bool)
        return flags

    def count(self, name: str) -> int:
        return len(self.attributes.get(name, ()))

    def _as_long(self, values: Array, name: str, like: str | None) -> Array:
        if like:
            require(
                len(values) == self.count(like), f"as many {name} as {like}, not {len(values)} and {self.count(like)}"
            )
        return values


def _require_within(values: Array, name: str, count: float = math.inf) -> None:
    if len(outside := values[(values < 0) | (values >= count)]):
        wanted = "that are not negative" if math.isinf(count) else f"from 0 to {count - 1}"
        require(False, f"{name} {wanted}, not {outside[0]}")


def _aggregated(x: Tensor, forest: Forest, votes: Votes, targets: int, aggregate: str) -> Tensor:
    require_one_of("aggregate_function", aggregate, AGGREGATES)
    kind = "sum" if aggregate == "AVERAGE" else aggregate.lower()
    scores, exact = walked(as_rows(x), forest, votes, targets, kind), DType.of(forest.cuts)

    def finished(score: Expr) -> Expr:
        if kind != "sum":  # A target that got no vote has the score 0.
            score = where(score.equal(build.identity_of(kind, score.dtype)), 0, score)
        return (score / len(forest.roots) if aggregate == "AVERAGE" else score).to(exact)

    return pointwise(finished, scores)


@op("TreeEnsemble", domain=ML)
def tree_ensemble(
    x: Tensor, *, n_targets: int, aggregate_function: int = 1, post_transform: int = 0, **attributes: Any
) -> Tensor:
    require_one_of("aggregate_function", aggregate_function, range(len(AGGREGATES)))
    require_one_of("post_transform", post_transform, range(len(TRANSFORMS)))
    require_at_least("n_targets", n_targets, 1)
    lists, like = _Lists.of(x, attributes), "nodes_featureids"
    features, roots, targets = lists.integers(like), lists.integers("tree_roots"), lists.integers("leaf_targetids")
    require(DType.of(attributes["nodes_modes"]).is_integer, "integers in nodes_modes")
    modes, members = lists.integers("nodes_modes", like), lists.reals("membership_values")
    require(len(roots) > 0, "at least one tree")
    _require_within(features, like)
    _require_within(roots, "tree_roots", len(features))
    _require_within(modes, "nodes_modes", len(Mode))
    _require_within(targets, "leaf_targetids", n_targets)
    if len(members) and not np.isnan(members[-1]):
        members = np.append(members, np.full_like(members[:1], np.nan))
    sets = np.count_nonzero(np.isnan(members))
    require(
        bool(sets == np.count_nonzero(modes == Mode.BRANCH_MEMBER)), "a set in membership_values for each BRANCH_MEMBER"
    )

    def children(side: str) -> Array:
        name = f"nodes_{side}nodeids"
        ids, is_leaf = lists.integers(name, like), lists.integers(f"nodes_{side}leafs", like) != 0
        _require_within(ids[is_leaf], f"leaves in {name}", len(targets))
        _require_within(ids[~is_leaf], f"nodes in {name}", len(features))
        return np.where(is_leaf, ~ids, ids)

    thresholds, nan_is_true = lists.reals("nodes_splits", like), lists.nan_is_true(like)
    branches = Branches(modes, features, thresholds, nan_is_true, children("true"), children("false"), members)
    votes = Votes(np.arange(len(targets)), targets, lists.reals("leaf_weights", "leaf_targetids"))
    scores = _aggregated(x, forest_of(roots, branches, len(targets)), votes, n_targets, AGGREGATES[aggregate_function])
    scores = transformed(scores, TRANSFORMS[post_transform], spares_lone_column=False)
    return pointwise(lambda score: score.to(x.dtype.compute), scores, dtype=x.dtype)


class _NodeIds:
    """Finds nodes by their tree's id and their own."""

    def __init__(self, trees: Array, nodes: Array) -> None:
        self._trees, self._nodes = np.unique(trees), np.unique(nodes)
        self._keys, self._places = np.unique(self._key(trees, nodes), return_index=True)
        self._given = trees, nodes
        if len(self._keys) < len(nodes):
            place = np.setdiff1d(np.arange(len(nodes)), self._places)[0]
            raise CompileError(f"its tree {trees[place]} has two nodes with the id {nodes[place]}")

    def _key(self, trees: Array, nodes: Array) -> Array:
        return np.searchsorted(self._trees, trees) * len(self._nodes) + np.searchsorted(self._nodes, nodes)

    def places(self, trees: Array, nodes: Array, name: str) -> Array:
        places: Array = self._places.take(np.searchsorted(self._keys, self._key(trees, nodes)), mode="clip")
        if len(wrong := np.flatnonzero((self._given[0][places] != trees) | (self._given[1][places] != nodes))):
            raise CompileError(f"its {name} has node {nodes[wrong[0]]} of tree {trees[wrong[0]]}, which does not exist")
        return places


def _listed_by_id(lists: _Lists, prefix: str, targets: int) -> tuple[Forest, Votes, Array]:
    """The trees of the two early operators, their votes, and the tree of each leaf."""
    like = "nodes_nodeids"
    nodes, trees = lists.integers(like), lists.integers("nodes_treeids", like)
    require(len(nodes) > 0, "at least one tree")
    names = lists.attributes.get("nodes_modes", ())
    require(len(names) == len(nodes), f"as many nodes_modes as {like}, not {len(names)} and {len(nodes)}")
    for name in dict.fromkeys(names):
        require_one_of("each of nodes_modes", name, _MODES)
    modes, ids = np.fromiter(map(_MODES.__getitem__, names), np.int64), _NodeIds(trees, nodes)
    is_branch = modes != _LEAF
    # As `forest.py` numbers children: a branch is `n`, and a leaf is `~n`.
    numbers = np.where(is_branch, np.cumsum(is_branch) - 1, -np.cumsum(~is_branch))
    features, thresholds = lists.integers("nodes_featureids", like)[is_branch], lists.reals("nodes_values", like)
    _require_within(features, "nodes_featureids")
    if_true, if_false = (
        numbers[ids.places(trees[is_branch], lists.integers(name, like)[is_branch], name)]
        for name in ("nodes_truenodeids", "nodes_falsenodeids")
    )
    nan_is_true = lists.nan_is_true(like)[is_branch]
    branches = Branches(
        modes[is_branch], features, thresholds[is_branch], nan_is_true, if_true, if_false, thresholds[:0]
    )
    _, firsts, tree_numbers = np.unique(trees, return_index=True, return_inverse=True)
    forest = forest_of(numbers[firsts], branches, len(nodes) - len(features))

    like = f"{prefix}_ids"
    voted, weights = lists.integers(like), lists.reals(f"{prefix}_weights", like)
    _require_within(voted, like, targets)
    name = f"{prefix}_nodeids"
    voters = numbers[ids.places(lists.integers(f"{prefix}_treeids", like), lists.integers(name, like), name)]
    is_leaf = voters < 0  # Old exporters gave weights to branches too.
    return forest, Votes(~voters[is_leaf], voted[is_leaf], weights[is_leaf]), tree_numbers[~is_branch]


@op("TreeEnsembleRegressor", domain=ML)
def tree_ensemble_regressor(
    x: Tensor, *, n_targets: int, aggregate_function: str = "SUM", post_transform: str = "NONE", **attributes: Any
) -> Tensor:
    require_at_least("n_targets", n_targets, 1)
    lists = _Lists.of(x, attributes)
    forest, votes, leaf_trees = _listed_by_id(lists, "target", n_targets)
    scores, bases = _aggregated(x, forest, votes, n_targets, aggregate_function), lists.reals("base_values")
    require(len(bases) in (0, n_targets), f"one of base_values for each target, not {len(bases)} for {n_targets}")
    scores = _shifted(scores, bases)
    if len(bases) > 1:  # As in onnxruntime, a target that gets no vote does not get its base value either.
        scores = pointwise(
            lambda score, has: where(has, score, 0), scores, _voted(x, forest, votes, leaf_trees, n_targets)
        )
    return as_floats(transformed(scores, post_transform))


def _shifted(scores: Tensor, bases: Array) -> Tensor:
    return pointwise(Expr.__add__, scores, table(bases, scores.dtype)) if len(bases) else scores


@op("TreeEnsembleClassifier", domain=ML)
def tree_ensemble_classifier(
    x: Tensor,
    *,
    classlabels_int64s: Sequence[int] = (),
    classlabels_strings: Sequence[int] = (),
    post_transform: str = "NONE",
    **attributes: Any,
) -> list[Tensor]:
    labels, lists = (
        class_labels(classlabels_int64s, classlabels_strings, "classlabels_int64s"),
        _Lists.of(x, attributes),
    )
    classes, bases = len(labels), lists.reals("base_values")
    require(len(bases) <= classes, f"no more base_values than classes, not {len(bases)} for {classes}")
    forest, votes, leaf_trees = _listed_by_id(lists, "class", classes)
    ever = np.isin(np.arange(classes), votes.targets)
    scores = _aggregated(x, forest, votes, 1 if classes == 2 and not ever[1] else classes, "SUM")
    voted = _voted(x, forest, votes, leaf_trees, classes)
    if classes > 2:
        scores = candidates = _shifted(scores, np.pad(bases, (0, classes - len(bases))) if len(bases) else bases)
        # A class with neither a vote nor a base value cannot win. Its 0 loses anyway if every weight is positive.
        if len(bases) < classes and (len(bases) or not (votes.weights > 0).all()):
            has_base = _flags(np.arange(classes) < len(bases))
            candidates = pointwise(lambda score, a, b: where(a | b, score, -math.inf), scores, voted, has_base)
        return [labelled(winners(candidates), labels), as_floats(transformed(scores, post_transform))]

    is_one_sided = classes == 2 and np.count_nonzero(ever) == 1
    is_probability = bool(is_one_sided and (votes.weights >= 0).all())
    if classes == 1:
        decisive = _shifted(scores, bases)
        scores = transformed(decisive, post_transform)
    else:
        decisive, scores = _binary(scores, voted, bases, post_transform, is_probability=is_probability)
    if classlabels_int64s and not is_one_sided:
        labels = 0, 1  # onnxruntime answers with these, whatever the file's labels are.
    is_second = pointwise(lambda score: score > 0.5 * is_probability, decisive)
    return [labelled(is_second, (labels[0], labels[-1])), as_floats(scores)]


def _voted(x: Tensor, forest: Forest, votes: Votes, leaf_trees: Array, count: int) -> Tensor:
    """Whether each target gets a vote, for each row or for all. It takes a second walk only in an unusual file."""
    leaves, targets = np.divmod(np.unique(votes.leaves * count + votes.targets), count)
    keys, counts = np.unique(leaf_trees[leaves] * count + targets, return_counts=True)
    in_every_leaf = keys[counts == np.bincount(leaf_trees)[keys // count]] % count
    if np.isin(targets, in_every_leaf).all():
        return _flags(np.isin(np.arange(count), targets))
    totals = _aggregated(x, forest, replace(votes, weights=np.ones_like(votes.weights)), count, "SUM")
    return pointwise(lambda total: total > 0, totals)


def _flags(values: Array) -> Tensor:
    return table(values, DType.BOOL, (1, -1))


def _binary(
    scores: Tensor, voted: Tensor, bases: Array, post_transform: str, *, is_probability: bool
) -> tuple[Tensor, Tensor]:
    """The score that decides between two classes, and both their scores, by onnxruntime's rules.

    Exporters vote only for the first class, and mean the second. A file that votes for the second gets other rules.
    """
    raw, has_first, has_second = column(scores, 0), column(voted, 0), column(voted, 1)

    def if_first(score: Tensor) -> Tensor:
        return pointwise(lambda own, has: where(has, own, 0), score, has_first)

    shifted = _shifted(raw, bases[:1])
    first = if_first(shifted)
    if len(bases) == 2:
        alone = transformed(side_by_side(first, build.full(first.shape, 0, first.dtype)), post_transform)
    else:
        alone = both_classes(shifted, post_transform, is_probability=is_probability)
    if scores.shape[1] == 1:
        return first, alone
    second = _shifted(raw, bases[1:]) if len(bases) == 2 else column(scores, 1)
    other = if_first(pointwise(Expr.__neg__, second)) if len(bases) == 2 else first
    both = transformed(side_by_side(other, second), post_transform)
    return pointwise(where, has_second, second, first), pointwise(where, has_second, both, alone)
