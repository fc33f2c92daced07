"""What the runtime tells of a call agrees with the report, on random graphs. `--graphs` says four times how many."""

from math import prod

from fuzz.cases import case_of
from fuzz.settings import SMALL
from fuzz.themes import draw_graph
from onnx2triton.cli.commands.folder import Folder
from onnx2triton.cli.commands.tracing import Trace


def pytest_generate_tests(metafunc):
    metafunc.parametrize("seed", range(metafunc.config.getoption("--graphs") // 4))


def test_each_launch_is_found_with_its_line_its_buffers_and_its_dims(package, seed):
    case = case_of(draw_graph(seed, SMALL))
    folder = Folder(package(case.file, **case.options).folder)
    device = folder.device("cpu")
    trace, sites = Trace(folder, device, keep=True), folder.listing.sites({})
    trace.call(folder.load(device), case.file_feeds[0])
    for step in trace.steps:
        entry = folder.report["launches"][step.launch]
        assert step.line == sites[step.launch].lines.start
        assert [*step.written] == [buffer["name"] for buffer in entry["writes"]]
        assert min(step.size(entry["bytes"]), step.size(entry["operations"])) >= 0
        for buffer in entry["writes"]:
            assert prod(map(step.size, buffer["shape"])) <= step.written[buffer["name"]].numel()
