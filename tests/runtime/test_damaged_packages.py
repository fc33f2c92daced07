"""Whichever file of a package is missing or damaged, `load` raises a ValueError that names it and the cause."""

import json

import pytest

from support import normal, parse
from support.models import import_package

SCALE = parse("(float[n,8] x) => (y) { y = Mul(x, scale) }", scale=normal(8))


def replace_with_folder(path):
    path.unlink(missing_ok=True)
    path.mkdir()


def halve(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def holding(content):
    return lambda path: path.write_bytes(content)


def replacing(old, new):
    return lambda path: path.write_bytes(path.read_bytes().replace(old, new, 1))


def delete(path):
    path.unlink()


@pytest.mark.parametrize(
    ("name", "damage", "cause"),
    [
        ("manifest.json", delete, "missing"),
        ("manifest.json", holding(b""), "empty"),
        ("manifest.json", halve, "cut short"),
        ("manifest.json", holding(b"\xff\x00\xfe"), "damaged"),
        ("manifest.json", holding(b"[" * 100_000), "damaged"),
        ("manifest.json", holding(b"[]"), "no JSON object"),
        ("manifest.json", holding(b"{}"), "lacks 'format_version'"),
        ("manifest.json", replacing(b'"format_version": ', b'"format_version": 9'), "format 9"),
        ("manifest.json", replacing(b'"storage"', b'"storag"'), "checksum"),
        ("manifest.json", replacing(b"float32", b"float16"), "checksum"),
        ("manifest.json", replace_with_folder, "directory"),
        ("weights.safetensors", delete, "missing"),
        ("weights.safetensors", holding(b""), "cut short"),
        ("weights.safetensors", replacing(b'"scale"', b'"scalf"'), "names, types or shapes"),
        ("weights.safetensors", replacing(b'"F32"', b'"I32"'), "names, types or shapes"),
        ("weights.safetensors", replace_with_folder, "cannot be read"),
        ("tuning.json", holding(b""), "damaged"),
        ("tuning.json", holding(b'{"format_version": 1, "devices": {"interpreter": {"a": []}}}'), "damaged"),
        ("tuning.json", replace_with_folder, "directory"),
        ("fused.py", delete, "No such file"),
        ("kernels/core/table.py", delete, "No such file"),
    ],
)
def test_damage_after_the_import(build, name, damage, cause):
    compiled = build(SCALE)
    damage(compiled.folder / name)
    with pytest.raises(ValueError, match=f"cannot use .*{name}: .*{cause}") as caught:
        compiled.package.load("cpu")
    assert caught.type is ValueError


def test_each_key_of_the_manifest_is_missed_by_name(build):
    compiled = build(SCALE)
    manifest = json.loads(compiled.text("manifest.json"))
    for key in manifest:
        (compiled.folder / "manifest.json").write_text(json.dumps({k: v for k, v in manifest.items() if k != key}))
        with pytest.raises(ValueError, match=f"manifest.json: .*lacks '{key}'"):
            compiled.package.load("cpu")
    (compiled.folder / "manifest.json").write_text(json.dumps(manifest, sort_keys=True))
    assert compiled.package.load("cpu").get_inputs()[0].name == "x"


@pytest.mark.parametrize(("name", "cause"), [("manifest.json", "empty"), ("model.py", "short"), ("fused.py", "short")])
def test_a_file_that_is_empty_at_the_import(build, name, cause):
    folder = build(SCALE).folder
    (folder / name).write_bytes(b"")
    with pytest.raises(ValueError, match=f"{name}: it is .*{cause}"):
        import_package(folder).load("cpu")


def test_a_module_that_is_missing_at_the_import_is_named(build):
    folder = build(SCALE).folder
    (folder / "fused.py").unlink()
    with pytest.raises(ModuleNotFoundError, match=r"\.fused'"):
        import_package(folder)
