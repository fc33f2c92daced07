import onnx
import pytest

from support import normal, parse

BLOCK = parse(
    """(float[batch,seq,64] x) => (y) {
        ["up"] h = MatMul(x, w)  ["act"] r = Relu(h)  ["down"] d = MatMul(r, v)  ["norm"] s = Softmax(d)
        ["twice"] y = Concat<axis=1>(s, s)
    }""",
    w=normal(64, 128),
    v=normal(128, 64),
)
HOSTILE = "[bold red]:smile:\x1b[2J\x1b]0;title\x07\u202e\x9b[/oops]"


def test_a_file_and_its_package_give_one_account(package, run):
    pair = package(BLOCK)
    of_file = run("inspect", pair.source, "--json").json
    pair.source.unlink()
    found = run("inspect", pair.folder, "--json").json
    assert found == of_file
    assert found["outputs"] == [{"name": "y", "type": "float32[batch, seq * 2, 64]"}]
    assert [node["name"] for node in found["launches"][0]["nodes"]] == ["up", "act"]
    assert (
        found["launches"][0]["stored_because"]
        == "its reader loads each element many times, which would repeat its work"
    )
    assert (found["nodes"], found["weight_bytes"], found["read_backs"]) == (5, 2 * 64 * 128 * 4, [])


def test_the_text_shows_launches_reasons_and_the_arena_at_a_shape(package, run):
    done = run("inspect", package(BLOCK).folder, "--shape", "x=8x1000x64")
    lines = [" ".join(line.split()) for line in done.stdout.splitlines()]
    assert (done.returncode, done.stderr) == (0, "")
    assert {
        "x float32[batch, seq, 64]",
        "up, act",
        "not fused further: it is an output, or the host reads it",
        "Weights 65.5 kB",
    } < {*lines}
    # Rows are rounded up to 8,192, and the first two results live together.
    assert f"Arena {8192 * (128 + 64) * 4 / 1e6:.2f} MB at x: 8x1000x64" in lines


def test_a_launch_is_flagged_if_its_estimate_is_far_above_its_floor(package, run):
    graph = "(float[8388608] x, int8[8388608] t, int32[m] i) => (y, z) { y = Relu(x)  g = Gather(t, i)  z = Neg(g) }"
    folder, shapes = package(parse(graph)).folder, ["--shape", "i=4000000"]
    stream, scattered = (launch["estimate"] for launch in run("inspect", folder, *shapes, "--json").json["launches"])
    assert stream["floor"] == pytest.approx(1.5 + 2 * 4 * 8388608 / 2.7e6)
    assert stream["microseconds"] < 1.2 * stream["floor"] and not stream["is_cliff"]
    assert scattered["is_cliff"] and "1 launch far above its floor" in run("inspect", folder, *shapes).stdout


def test_read_backs_are_listed_with_the_dims_that_they_give(package, run):
    folder = package(parse('(float[n] x) => (y) { ["find"] y = NonZero(x) }')).folder
    shown = run("inspect", folder).stdout
    assert "int64[1, found]" in shown and "found  from node find (NonZero)" in shown
    assert "up to the first read-back" in shown


def test_unsupported_operators_are_listed_beside_the_signature(run, tmp_path):
    onnx.save(parse('(float[n] x) => (y) { ["d"] a = com.acme.Decode(x)  y = Relu(a) }'), tmp_path / "m.onnx")
    done = run("inspect", tmp_path / "m.onnx")
    assert done.returncode == 1 and "float32[n]" in done.stdout and "Decode (com.acme), 1 node: d" in done.stderr
    assert run("inspect", tmp_path / "m.onnx", "--json").json["unsupported"] == [
        {"op_type": "Decode", "domain": "com.acme", "nodes": ["d"]}
    ]


def test_options_apply_to_a_file_and_not_to_a_package(package, run):
    pair = package(BLOCK)
    found = run("inspect", pair.source, "--precision", "fp16", "--keep-fp32", "do*", "--dim", "seq=2", "--json").json
    assert [launch["dot"] for launch in found["launches"][:2]] == ["fp16", "tf32x3"]
    assert found["outputs"][0]["type"] == "float32[batch, 4, 64]"
    assert run("inspect", pair.folder, "--precision", "fp16").returncode == 2


@pytest.mark.parametrize(
    ("text", "cause"), [(None, "No such file"), ("{", "damaged"), ('{"format_version": 9}', "format 9")]
)
def test_a_bad_report_is_named(package, run, text, cause):
    report = package(BLOCK).folder / "report.json"
    report.write_text(text) if text else report.unlink()
    done = run("inspect", report.parent)
    assert done.returncode == 1 and "report.json" in done.stderr and cause in done.stderr


def test_a_page_replaces_only_an_earlier_page(package, run, tmp_path):
    pair = package(BLOCK)
    assert [run("inspect", pair.folder, "--html", tmp_path / "page.html")[0] for _ in range(2)] == [0, 0]
    before = pair.source.read_bytes()
    assert "is not a page" in run("inspect", pair.folder, "--html", pair.source).stderr
    assert pair.source.read_bytes() == before
    assert "cannot write" in run("inspect", pair.folder, "--html", tmp_path / "absent/page.html").stderr


def test_a_models_text_is_shown_and_never_obeyed(package, run, monkeypatch):
    model = parse("(float[n] x) => (y) { y = Exp(x) }")
    graph = model.graph
    graph.node[0].name = graph.node[0].output[0] = graph.output[0].name = HOSTILE
    graph.input[0].type.tensor_type.shape.dim[0].dim_param = HOSTILE
    pair = package(model)
    pair.edit("fused.py", "tl.exp(", "tl.exp2(")
    monkeypatch.setenv("FORCE_COLOR", "1")
    for arguments in (["inspect", pair.folder], ["verify", *pair], ["bench", pair.folder]):
        shown = "".join(run(*arguments)[1:])
        assert r"[bold red]:smile:\x1b[2J" in shown
        assert not any(code in shown for code in ("\x1b[2J", "\x1b]", "\x07", "\u202e", "\x9b"))
    assert run("inspect", pair.folder, "--json").json["outputs"][0]["name"] == HOSTILE


def test_a_package_that_does_not_import_is_refused_with_the_cause(package, run):
    pair = package(parse("(float[n] x) => (y) { y = Exp(x) }"))
    pair.edit("fused.py", "tl.exp(", "tl.exp((")
    done = run("inspect", pair.folder)
    assert done.returncode == 1 and "SyntaxError" in done.stderr
