"""Measures each model as it is checked, and writes the table in `docs/models.md` on request."""

import re
import time
from pathlib import Path

import pytest

from onnx2triton.codegen.options import Options
from onnx2triton.codegen.pipeline import compile_package

DOCUMENT = Path(__file__).parents[2] / "docs" / "models.md"
_rows = {}


def pytest_addoption(parser):
    parser.addoption("--write-table", action="store_true", help="update the table in docs/models.md if all pass")


@pytest.fixture
def tabulate(record_property, tmp_path):
    """Gives a file its row. The figures are from a compilation of its own, of the file as it is."""

    def add(title, source, path, error, precision="fp32"):
        start = time.process_time()
        summary = compile_package(path, tmp_path / "measured", Options(precision))
        seconds, code = time.process_time() - start, (tmp_path / "measured" / "model.py").read_text()
        figures = f"{summary.nodes:,}", summary.launches, code.count("device.read("), f"{seconds:.1f} s"
        record_property("row", [title, str(source), *map(str, figures), error])

    return add


def pytest_runtest_logreport(report):
    _rows.update({row[0]: row for name, row in report.user_properties if name == "row"})


def pytest_sessionfinish(session, exitstatus):
    if session.config.getoption("--write-table") and exitstatus == 0 and not hasattr(session.config, "workerinput"):
        before, table, after = re.split(r"(?<=--- \|\n)((?:\|.*\n)*)", DOCUMENT.read_text(), maxsplit=1)
        lines = {line.split(" | ")[0].removeprefix("| "): line for line in table.splitlines(keepends=True)}
        lines |= {title: f"| {' | '.join(row)} |\n" for title, row in _rows.items()}
        DOCUMENT.write_text(before + "".join(lines[title] for title in sorted(lines)) + after)
