"""Comparing a package with onnxruntime."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from ..codegen.errors import CompileError
from .culprit import Culprit, Search
from .difference import Tolerance, difference, is_float
from .folder import Feed, Folder, cause_of
from .reference import Expected, Reference, RejectedError
from .samples import ADVICE, Given, Guess, Shapes, guessed_feeds, shapes_of, spelled_shapes

TOLERANCES = {"fp32": 1e-4, "tf32": 1e-2, "fp16": 1e-2, "bf16": 8e-2}
WIDEST_LIMIT = 0.5
GUESSED_CASES = 3
# Odd sizes try the masks. The later ones are for models that want a multiple of 32, or a long window.
GUESSES = [
    Guess(*sizes)
    for sizes in [(1, 7), (2, 20), (3, 33), (1, 32), (2, 64), (1, 96), (1, 256), (2, 256), (3, 512), (1, 2**14)]
]


@dataclass(frozen=True)
class Output:
    name: str
    error: float
    problem: str | None
    noise: float
    limit: float
    matches: bool
    doubt: str | None
    """Why a match says little."""


@dataclass(frozen=True)
class Case:
    shapes: Shapes
    outputs: list[Output]
    failure: str | None
    """What the package raised, where onnxruntime gave results."""

    @property
    def matches(self) -> bool:
        return self.failure is None and all(output.matches for output in self.outputs)


@dataclass(frozen=True)
class Verification:
    matches: bool
    device: str
    precision: str
    same_source: bool
    stepwise: bool
    """Whether the model quantizes, so that each launch was judged from the package's own earlier values."""
    edited: list[str]
    cases: list[Case]
    culprit: Culprit | None
    """For the first case that does not match."""


def verify(
    folder: Folder,
    source: Path,
    givens: Sequence[Given],
    on_step: Callable[[str], None],
    *,
    device_name: str | None = None,
    tolerance: float | None = None,
) -> Verification:
    on_step("loading")
    reference, device = Reference(source, folder), folder.device(device_name)
    allowed = Tolerance(_usual_tolerance(folder), 0) if tolerance is None else Tolerance(tolerance, tolerance)
    comparison = _Comparison(folder, device, folder.load(device), reference, allowed, on_step)
    each = GUESSED_CASES if len(givens) == 1 else 1
    results = [result for given in givens for result in islice(comparison.cases(given), each)]
    culprit = None
    if failed := [feed for feed, case in results if not case.matches]:
        on_step("looking for the first value that goes wrong")
        culprit = comparison.search(failed[0]).culprit()
    precision, cases = folder.manifest["options"]["precision"], [case for _, case in results]
    facts = device.name, precision, reference.is_source, reference.quantizes, folder.edited
    return Verification(not failed, *facts, cases, culprit)


def _usual_tolerance(folder: Folder) -> float:
    """That of the precision, or of the file's own 16-bit tensors."""
    stored = {buffer["stored_as"] for launch in folder.report["launches"] for buffer in launch["writes"]}
    own = [precision for dtype, precision in (("float16", "fp16"), ("bfloat16", "bf16")) if dtype in stored]
    return max(TOLERANCES[precision] for precision in (folder.manifest["options"]["precision"], *own))


@dataclass(frozen=True)
class _Comparison:
    folder: Folder
    device: Any
    model: Any
    reference: Reference
    tolerance: Tolerance
    on_step: Callable[[str], None]

    def cases(self, given: Given) -> Iterator[tuple[Feed, Case]]:
        """One for each guess that both sides take, and that gives results to judge by."""
        rejected: list[tuple[Feed, RejectedError]] = []
        vague: list[CompileError] = []
        declined: list[tuple[Feed, Case]] = []
        found = False
        for feed in guessed_feeds(self.folder, given, GUESSES):
            self.on_step(shapes := spelled_shapes(shapes_of(feed)))
            try:
                expected = self.reference.outputs(feed)
            except RejectedError as error:
                rejected = rejected or [(feed, error)]
                continue
            expected, wrong_inside = self._stepwise(feed, expected) if self.reference.quantizes else (expected, [])
            doubts = {name: self._doubt(each) for name, each in expected.items()}
            if doubts and all(doubts.values()) and not wrong_inside:
                name, doubt = next(iter(doubts.items()))
                vague.append(CompileError(f"cannot judge output {name!r} at {shapes}\n{doubt}\n{ADVICE}"))
                if len(vague) == GUESSED_CASES:
                    break
                continue
            with self.device.watched() as played:
                case = self._case(feed, expected, doubts, wrong_inside)
            if case.failure and not played:  # onnxruntime lets some sizes pass that ONNX does not.
                declined.append((feed, case))
            else:
                found = True
                yield feed, case
        if not (found or declined):
            raise vague[0] if vague else self._refusal(*rejected[0])
        yield from () if found else declined[:1]

    def search(self, feed: Feed) -> Search:
        """A trace needs a device that has not run yet."""
        return Search(self.folder, self.folder.device(str(self.device.location)), self.reference, feed, self.tolerance)

    def _stepwise(self, feed: Feed, outputs: Mapping[str, Expected]) -> tuple[dict[str, Expected], list[Output]]:
        """The outputs as they follow from the package's inner values, and the first of those that is wrong."""
        search = self.search(feed)
        expected = {name: search.expected.get(name, whole) for name, whole in outputs.items()}
        if (wrong := search.culprit()) is None or wrong.value in outputs:
            return expected, []
        noise = search.expected[wrong.value].noise
        return expected, [Output(wrong.value, wrong.error, wrong.problem, noise, wrong.limit, False, None)]

    def _doubt(self, expected: Expected) -> str | None:
        """Why nearly anything would match this result, if it would."""
        value, random = expected.value, self.reference.random_nodes
        if Tolerance(0, 0).limit(value, 0) >= WIDEST_LIMIT:
            return "onnxruntime makes all of it nearly 0"
        if Tolerance(0, 0).limit(value, expected.noise) >= WIDEST_LIMIT:
            cause = f", as node {random[0]!r} is random; give inputs that turn the noise off" if random else ""
            return f"onnxruntime does not agree with itself on it{cause}"
        is_nan = isinstance(value, np.ndarray) and is_float(value) and value.size and np.isnan(value).all()
        return "onnxruntime makes all of it NaN" if is_nan else None

    def _refusal(self, feed: Feed, rejection: RejectedError) -> CompileError:
        """The package's own account of what is wrong with the inputs is the clearer one."""
        cause = str(rejection)
        try:
            self.model.run(None, feed)
        except Exception as error:
            cause = cause_of(error)
        return CompileError(f"the model does not run at {spelled_shapes(shapes_of(feed))}\n{cause}\n{ADVICE}")

    def _case(
        self, feed: Feed, expected: Mapping[str, Expected], doubts: Mapping[str, str | None], inner: list[Output]
    ) -> Case:
        try:
            actual = dict(zip(expected, self.model.run(list(expected), feed), strict=True))
        except Exception as error:
            return Case(shapes_of(feed), [], cause_of(error))
        outputs = [*inner]
        for name, (wanted, noise) in expected.items():
            found, limit = difference(actual[name], wanted), self.tolerance.limit(wanted, noise)
            outputs.append(Output(name, *found, noise, limit, found.error <= limit, doubts[name]))
        return Case(shapes_of(feed), outputs, None)
