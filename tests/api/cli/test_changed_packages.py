"""The commands on a package that has been compiled again, or damaged, or that an earlier release wrote."""

import json

import onnx
import pytest

import onnx2triton
from support import normal, parse


def layer(activation, seed=0):
    return parse(f"(float[n,8] x) => (y) {{ h = Mul(x, w)  y = {activation}(h) }}", w=normal(8, seed=seed))


def test_one_process_sees_each_compile_and_edit(package, run):
    pair = package(layer("Sin"))
    assert run("verify", *pair).returncode == 0
    onnx.save(layer("Cos", seed=1), pair.source)
    onnx2triton.compile(pair.source, pair.folder)
    assert run("verify", *pair).returncode == 0
    pair.edit("fused.py", "tl.cos(", "tl.sin(")
    assert not run("verify", *pair, "--json").json["matches"]


@pytest.mark.parametrize("content", [None, "", "{}", "def ("], ids=["missing", "empty", "braces", "garbled"])
@pytest.mark.parametrize("name", ["manifest.json", "report.json", "weights.safetensors", "model.py", "fused.py"])
def test_a_damaged_file_is_a_refusal_that_names_it(package, run, name, content):
    pair = package(layer("Sin"))
    (pair.folder / name).unlink() if content is None else (pair.folder / name).write_text(content)
    for done in (run("inspect", pair.folder), run("verify", *pair)):
        assert done.returncode == 1 and done.stderr.startswith("error: ")
        assert name.partition(".")[0] in done.stderr.replace(str(pair.folder), "")


@pytest.mark.parametrize(("name", "key"), [("manifest.json", '"storage"'), ("report.json", '"writes"')])
def test_so_is_a_lost_key_deep_inside(package, run, name, key):
    pair = package(layer("Sin"))
    pair.edit(name, key, '"lost"')
    done = run("inspect", pair.folder)
    assert done.returncode == 1 and f"{name}: it is damaged" in done.stderr


def test_the_commands_need_no_key_that_earlier_releases_lack(package, run):
    """Such a package's own runtime does not ask for them either."""
    pair = package(layer("Sin"))
    manifest = json.loads((pair.folder / "manifest.json").read_text())
    del manifest["checksum"]
    (pair.folder / "manifest.json").write_text(json.dumps(manifest))
    pair.edit("runtime/manifest.py", ', "checksum"]', "]")
    assert run("verify", *pair).returncode == 0
