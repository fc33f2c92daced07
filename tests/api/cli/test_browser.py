"""The page of `inspect --html`, in headless Chromium."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from onnx2triton.cli.commands import bench
from onnx2triton.cli.commands.folder import Folder
from onnx2triton.cli.commands.roofline import Roofline
from support import normal, parse
from support.commands import LAYERS, decoder

MARKUP = '</script><img src=x onerror="document.title=1"><!-- $data &amp;'
FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


def block():
    graph = """(float[n,8] x) => (y) {
        ["up"] h = MatMul(x, w)  ["act"] r = Relu(h)  d = MatMul(r, w)  ["norm"] y = Softmax(d)
    }"""
    return parse(graph, w=normal(8, 8))


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "these tests need chromium on the PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=FLAGS)


@pytest.fixture
def visit(browser, run, tmp_path):
    """Opens a package's page, and in the end checks that it asked for nothing else and had no errors."""
    path, page, events = tmp_path / "page.html", browser.new_page(offline=True), []
    page.on("request", lambda request: events.append(request.url))
    page.on("pageerror", events.append)
    page.on("console", lambda message: events.append(message.text))

    def visit(folder):
        assert run("inspect", folder, "--html", path).returncode == 0
        page.goto(path.as_uri())
        return page

    yield visit
    page.close()
    assert events == [path.as_uri()]


def test_a_click_on_a_launch_shows_its_nodes_beside_its_source(package, visit):
    pair = package(block())
    pair.edit("fused.py", "tl.exp(", "tl.exp(0.0 + ")
    page = visit(pair.folder)
    expect(page.locator("main")).to_contain_text("float32[n, 8]")
    page.get_by_role("link", name="softmax").click()
    nodes, source = page.locator(".nodes"), page.locator("pre").first
    expect(nodes).to_have_text("Softmaxnorm")
    expect(source).to_contain_text("tl.exp(0.0 + ")
    left, right = nodes.bounding_box(), source.bounding_box()
    assert left["x"] + left["width"] <= right["x"] and abs(left["y"] - right["y"]) < 60
    page.keyboard.press("ArrowUp")
    expect(page.locator("h2")).to_have_text("1. matmul")
    expect(page.get_by_text("def matmul_kernel(")).to_be_visible()
    page.get_by_role("searchbox").fill("RELU")
    expect(page.get_by_role("status")).to_have_text("1 of 3 launches")
    expect(page.get_by_role("checkbox")).to_be_hidden()


def test_measured_times_are_shown_and_sorted(package, visit):
    folder = Folder(package(block()).folder)
    times = [bench.LaunchTime(place, "", "", taken, 64, 8, "memory", 0.25) for place, taken in enumerate([2, 9.5, 4])]
    bench.store(folder, bench.Benchmark("a card", {"x": [3, 8]}, 9, {"p50": 0.5}, 1, 3, 256, Roofline(1, {}), times))
    page = visit(folder.path)
    expect(page.locator("main")).to_contain_text("0.500 ms a call")
    page.get_by_role("checkbox").check()
    expect(page.locator(".time")).to_have_text(["9.5 µs", "4.0 µs", "2.0 µs"])
    page.locator(".time").first.click()
    expect(page.locator("main")).to_contain_text("9.5 µs, which is 25% of the memory limit")


def test_a_models_text_stays_text(package, visit):
    model = block()
    graph = model.graph
    graph.node[0].name = graph.node[0].input[0] = graph.input[0].name = MARKUP
    graph.node[0].input[1] = graph.node[2].input[1] = graph.initializer[0].name = "<b>w</b>"
    page = visit(package(model).folder)
    expect(page.locator("dt").first).to_have_text(MARKUP)
    page.get_by_role("link", name="relu").click()
    expect(page.locator(".nodes")).to_contain_text(MARKUP)
    expect(page.locator("main")).to_contain_text('weights["<b>w</b>"]')
    assert (page.locator("img, b").count(), page.title()) == (0, "pkg0")


def test_repeated_layers_are_listed_once_and_each_can_be_opened(package, visit):
    page = visit(package(decoder()).folder)
    expect(page.locator("dt").nth(2)).to_have_text("past.{0..4}")
    expect(page.locator("nav h4")).to_contain_text(f"{LAYERS} layers of ")
    page.get_by_role("link", name="sigmoid").click()
    expect(page.locator(".nodes")).to_contain_text("/layers.0/act")
    page.get_by_role("link", name="layer 3").click()
    expect(page.locator(".nodes")).to_contain_text("/layers.3/act")
    expect(page.locator("nav [aria-current]")).to_contain_text("sigmoid")
    page.get_by_role("searchbox").fill("layers.2/act")
    expect(page.locator("nav .last")).to_have_text(["/layers.2/act"])


def test_a_long_list_of_unlike_inputs_starts_folded(package, visit):
    names = [first + second for first in "abcd" for second in "wxyz"]
    graph = f"({', '.join(f'float[2] {name}' for name in names)}) => (y) {{ y = Sum({', '.join(names)}) }}"
    page = visit(package(parse(graph)).folder)
    expect(page.get_by_text("dz", exact=True)).to_be_hidden()
    page.get_by_text("10 more", exact=True).click()
    expect(page.get_by_text("dz", exact=True)).to_be_visible()
