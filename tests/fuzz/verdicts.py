"""What can be said of a case."""

import enum
from typing import NamedTuple


class Verdict(enum.StrEnum):
    """Failures are written in capitals."""

    OK = "ok"
    NOISY = "noisy"
    """Past the tolerance, but the graph magnifies rounding enough to explain it."""
    DISPUTED = "disputed"
    """Unlike onnxruntime's answer, but like a second oracle's."""
    DOCUMENTED = "documented"
    """A call was turned down in the way that docs/python.md describes for a computed extent of 1."""
    SKIPPED = "skipped"
    """onnxruntime could not run it."""

    WRONG = "WRONG"
    UNSTABLE = "UNSTABLE"
    """The same inputs gave other bits, though both answers are within the tolerance."""
    ALIASED = "ALIASED"
    """An input or an earlier output was changed."""
    REFUSED = "REFUSED"
    """It did not compile."""
    REJECTED = "REJECTED"
    """A call's inputs were turned down."""
    CRASHED = "CRASHED"
    """Any other exception."""
    DIED = "DIED"
    """The process ended."""
    HUNG = "HUNG"
    FUZZER_ERROR = "FUZZER_ERROR"

    @property
    def is_failure(self):
        return self.isupper()


class Outcome(NamedTuple):
    verdict: Verdict
    detail: str = ""
