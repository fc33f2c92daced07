"""The base of sizes and scalar expressions. Terms are immutable and hash-consed, so equal ones are one object.

Identity is therefore equality, and common subexpressions merge as they are built. No traversal
here recurses, so a chain can be as deep as the model.
"""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from operator import attrgetter
from typing import Any, ClassVar, TypeVar

from .memo import memoized

Item = TypeVar("Item", bound=Hashable)
_NO_INDICES: frozenset[Term] = frozenset()


class Interned(type):
    """Hash-consing: calling the class twice with the same fields returns the same object."""

    _living: ClassVar[weakref.WeakValueDictionary[tuple[Any, ...], Any]] = weakref.WeakValueDictionary()
    _lock = threading.RLock()

    def __call__(cls, *fields: Any) -> Any:
        key = (cls, *fields)
        term = Interned._living.get(key)
        if term is None:
            with Interned._lock:
                term = Interned._living.setdefault(key, super().__call__(*fields))
        return term


class Term(metaclass=Interned):
    free: frozenset[Term]
    """The loop indices that the value depends on."""

    subterms: tuple[Term, ...]
    """Those of its parts that are terms."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "subterms", tuple([part for part in self.parts if isinstance(part, Term)]))
        object.__setattr__(self, "free", self._find_free())

    def _find_free(self) -> frozenset[Term]:
        return _NO_INDICES.union(*[part.free for part in self.subterms])

    @property
    def parts(self) -> Sequence[Any]:
        """The operands: terms and plain integers."""
        return ()

    def rebuilt(self, parts: Sequence[Any]) -> Any:
        """This operation on other operands, simplified."""
        return self


def free_indices(term: Term | int) -> frozenset[Term]:
    return term.free if isinstance(term, Term) else _NO_INDICES


def postorder(roots: Iterable[Item], children: Callable[[Item], Iterable[Item]]) -> Iterator[Item]:
    """Everything reachable from the roots, once each, children first."""
    seen: set[Item] = set()
    for root in roots:
        if root in seen:
            continue
        seen.add(root)
        stack = [(root, iter(children(root)))]
        while stack:
            for child in stack[-1][1]:
                if child not in seen:
                    seen.add(child)
                    stack.append((child, iter(children(child))))
                    break
            else:
                yield stack.pop()[0]


subterms: Callable[[Term], Sequence[Term]] = attrgetter("subterms")


@memoized
def walk(*roots: Term | int) -> Sequence[Term]:
    """The roots and all the terms in them, once each, operands first."""
    return tuple(postorder([root for root in roots if isinstance(root, Term)], subterms))


def terms_after(roots: Iterable[Term], is_source: Callable[[Term], bool]) -> set[Term]:
    """Of the terms in the roots, the sources and all that is computed from one."""
    found: set[Term] = set()
    for term in walk(*roots):
        if is_source(term) or not found.isdisjoint(term.subterms):
            found.add(term)
    return found


def outside(root: Term, part: Term) -> set[Term]:
    """The terms that `root` reaches without going through `part`."""
    return set(postorder([root], lambda term: () if term is part else term.subterms))


def substitute(root: Any, mapping: Mapping[Any, Any], rebuild: Callable[[Term, list[Any]], Any] | None = None) -> Any:
    """Replace the terms in `mapping`, and make every other anew from its parts: by `rebuild`, or simplified."""
    if not isinstance(root, Term):
        return root
    done: dict[Any, Any] = {}
    cuts_short = any(map(subterms, mapping))
    for term in postorder([root], lambda term: () if term in mapping else term.subterms) if cuts_short else walk(root):
        if term in mapping:
            done[term] = mapping[term]
        else:
            parts = [done.get(part, part) for part in term.parts]
            done[term] = rebuild(term, parts) if rebuild else term.rebuilt(parts)
    return done[root]


def expand(root: Any, step: Callable[[Any], Any | None], done: dict[Any, Any] | None = None) -> Any:
    """Replace each term for which `step` has an answer, and expand that answer in turn.

    `done` carries finished work from one call to the next.
    """
    done = {} if done is None else done
    answers: dict[Term, Any] = {}
    stack = [root]
    while stack:
        term = stack[-1]
        if term in done:
            stack.pop()
        elif term in answers:
            done[term] = done[answers[term]]
        elif pending := [part for part in term.subterms if part not in done]:
            stack.extend(pending)
        else:
            parts = [done.get(part, part) for part in term.parts]
            new = term if parts == list(term.parts) else term.rebuilt(parts)
            answer = step(new)
            if answer is None:
                done[term] = new
            else:
                answers[term] = answer
                stack.append(answer)
    return done[root]
