"""Measures each model as it is checked, and writes the table in `docs/models.md` on request."""

import re
import time
from pathlib import Path

import pytest

from onnx2triton.codegen.options import Options
from onnx2triton.codegen.pipeline import compile_package

DOCUMENT = Path(__file__).parents[2] / "docs" / "models.md"
COLUMNS = ("model", "source", "nodes", "launches", "read-backs", "compile time", "error")
_rows = {}


def pytest_addoption(parser):
    parser.addoption("--write-table", action="store_true", help="rewrite the table in docs/models.md if all pass")


@pytest.fixture
def tabulate(record_property, tmp_path):
    """Gives a file its row. The figures are from a compilation of its own, of the file as it is."""

    def add(title, source, path, error):
        start = time.process_time()
        summary = compile_package(path, tmp_path / "measured", Options())
        seconds, code = time.process_time() - start, (tmp_path / "measured" / "model.py").read_text()
        figures = f"{summary.nodes:,}", summary.launches, code.count("device.read("), f"{seconds:.1f} s"
        record_property("row", [title, str(source), *map(str, figures), error])

    return add


def pytest_runtest_logreport(report):
    _rows.update({row[0]: row for name, row in report.user_properties if name == "row"})


def pytest_sessionfinish(session, exitstatus):
    if session.config.getoption("--write-table") and exitstatus == 0 and not hasattr(session.config, "workerinput"):
        rows = [COLUMNS, ["---"] * len(COLUMNS), *sorted(_rows.values())]
        table = "".join(f"| {' | '.join(row)} |\n" for row in rows)
        DOCUMENT.write_text(
            re.sub(r"^\| model \|.*\n(\|.*\n)*", lambda _: table, DOCUMENT.read_text(), flags=re.MULTILINE)
        )
