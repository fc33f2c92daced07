from onnx2triton.codegen.lower.registry import OPERATORS
from support.operator_table import DOCUMENT, page, results


def test_the_page_is_current():
    assert DOCUMENT.read_text() == page(), "run `make operators`"


def test_no_supported_operator_fails_all_of_its_node_tests():
    """Bernoulli is exempt: its tests expect NumPy's own draws. `test_randomness.py` checks its distribution instead."""
    failing = [name for (domain, name), (passed, _) in results().items() if (domain, name) in OPERATORS and not passed]
    assert failing == ["Bernoulli"]
