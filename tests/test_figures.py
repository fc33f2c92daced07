"""The published figures are those of the committed results."""

import json
import re
import runpy
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_the_page_the_chart_and_the_readme_follow_the_results():
    report = runpy.run_path(str(ROOT / "benchmarks" / "report.py"))
    results = json.loads(report["RESULTS"].read_bytes())
    page = report["page"](results)
    assert (report["DOCUMENT"].read_text(), report["CHART"].read_text()) == (page, report["chart"](results))
    mean = re.search(r"geometric mean is \*\*(.*?)\*\*", page)[1]
    assert f"{mean} times as fast" in (ROOT / "README.md").read_text()
