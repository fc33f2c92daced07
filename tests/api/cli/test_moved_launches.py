"""The commands on a package whose launches a user has rearranged."""

import re

import numpy as np
import pytest

from support import normal, parse

# The widths differ, so that the compiler finds no repeated layer. This TopK is two kernels, with scratch memory.
CHAIN = parse(
    """(float[n,8] x) => (y) {
        ["first"] a = MatMul(x, u)  ["second"] b = MatMul(a, v)  ["third"] c = MatMul(b, w)
        ["order"] sorted, places = TopK(c, few)  ["norm"] y = Softmax(sorted)
    }""",
    u=normal(8, 16) / 3,
    v=normal(16, 32) / 4,
    w=normal(32, 300) / 6,
    few=np.int64([8]),
)
SHAPE = "--shape", "n=2"
LOOP = """
    hidden = x
    for name, k, width in [("u", 8, 16), ("v", 16, 32), ("w", 32, 300)]:
        out = recorder.buffer("out", {n} * width, torch.float32)
        matmul(recorder, a=hidden, b=weights[name], out=out, batch=1, m={n}, n=width, k=k, dot="tf32x3")
        hidden = out
    c = hidden
"""


def into_function(pair):
    pair.move_into_function('weights["v"]', "project")


def into_loop(pair):
    """None of the three buffers keeps its name."""
    products = re.search(r"(?s)\n    # first\n.*(?=\n    # order)", (pair.folder / "model.py").read_text())[0]
    pair.edit("model.py", products, LOOP.format(n=re.search(r"m=([\w.]+)", products)[1]))


def culprit(run, pair):
    found = run("verify", *pair, *SHAPE, "--json").json["culprit"]
    return found["node"]["name"], found["unchecked"], pair.statement_at(found["made_by"]["line"])


@pytest.mark.parametrize(
    ("move", "old", "new"),
    [(into_function, 'weights["v"]', 'weights["w"]'), (into_loop, '("v", 16', '("w", 16')],
    ids=["function", "loop"],
)
def test_verify_blames_the_node_of_a_moved_launch(package, run, move, old, new):
    pair = package(CHAIN)
    move(pair)
    assert run("verify", *pair, *SHAPE).returncode == 0
    pair.edit("model.py", old, new)
    node, unchecked, statement = culprit(run, pair)
    assert (node, unchecked) == ("second", []) and statement.startswith("matmul(")


@pytest.mark.parametrize("move", [into_function, into_loop])
def test_bench_and_inspect_give_the_same_account(package, run, run_timed, move):
    def accounts():
        timed = run_timed("bench", pair.folder, *SHAPE, "--seconds", 0, "--json").json["launches"]
        shown = run("inspect", pair.folder, *SHAPE, "--json").json
        calls = [pair.statement_at(each["line"]).partition("(")[0] for each in shown["launches"]]
        assert calls == [each["launcher"] for each in shown["launches"]]
        return [(each["launch"], each["node"], each["bytes"]) for each in timed], shown["arena"]

    pair = package(CHAIN)
    before = accounts()
    move(pair)
    assert accounts() == before and [launch for launch, *_ in before[0]] == [0, 1, 2, 3, 4]


def test_a_launch_that_an_edit_adds_is_timed_apart_and_shifts_no_other(package, run, run_timed):
    pair = package(CHAIN)
    second = pair.launch_with('weights["v"]')
    pair.edit("model.py", second, f"for _ in range(2):\n        {second}")
    timed = run_timed("bench", pair.folder, *SHAPE, "--seconds", 0, "--json").json["launches"]
    assert [each["node"] for each in timed] == ["first", "second", "", "third", "order", "norm"]
    assert timed[2]["kernel"] == "added by an edit"
    pair.edit("fused.py", "tl.exp(", "tl.exp2(")
    assert culprit(run, pair)[0] == "norm"


def test_no_command_traces_python(package, run, monkeypatch):
    """That would displace a user's debugger."""
    pair = package(CHAIN)
    pair.edit("fused.py", "tl.exp(", "tl.exp2(")
    monkeypatch.setattr("sys.settrace", pytest.fail)
    assert culprit(run, pair)[0] == "norm" and run("inspect", pair.folder).returncode == 0
