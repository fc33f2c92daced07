"""What we build, and what the manual builds from a package, each installed alone outside the checkout."""

import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from importlib import metadata
from pathlib import Path

import numpy as np
import onnx
import pytest
from packaging.requirements import Requirement

from support import assert_close, onnxruntime_run
from support.pages import ROOT, run_section
from support.small_bert import small_bert, small_bert_inputs

CALL = "import minilm, numpy as np; np.save('hidden.npy', minilm.load()(**np.load('inputs.npz')))"


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def required(distribution):
    """All that it needs, however indirectly, from the environment that runs the tests."""
    found, waiting = {}, [(distribution, "")]
    while waiting:
        parent, extra = waiting.pop()
        for requirement in map(Requirement, parent.requires or ()):
            if requirement.marker is None or requirement.marker.evaluate({"extra": extra}):
                for key in {(requirement.name, each) for each in ("", *requirement.extras)} - set(found):
                    found[key] = metadata.distribution(requirement.name)
                    waiting.append((found[key], key[1]))
    return found.values()


class Environment:
    """A new one that holds an artefact, and links to just the dependencies that it declares, as torch is large."""

    def __init__(self, folder, artefact):
        venv.create(folder)
        self.folder, self.python = folder, folder / "bin" / "python"
        run(sys.executable, "-m", "pip", "--python", self.python, "install", "--no-deps", artefact, cwd=folder)
        self.packages = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
        (installed,) = metadata.distributions(path=[str(self.packages)])
        links = {file.parts[0]: each for each in required(installed) for file in each.files}
        for name in links.keys() - {"..", "__pycache__"}:
            (self.packages / name).symlink_to(links[name].locate_file(name))

    def location(self, module):
        code = f"import importlib.util; spec = importlib.util.find_spec({module!r}); print(spec.origin if spec else '')"
        return run(self.python, "-c", code, cwd=self.folder).strip() or None

    def assert_minilm_runs(self, cwd):
        inputs = small_bert_inputs(2, 7)
        np.savez(cwd / "inputs.npz", **inputs)
        run(self.python, "-c", CALL, cwd=cwd)
        assert_close(np.load(cwd / "hidden.npy"), onnxruntime_run(small_bert(), inputs)[0])


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """A repository of the checkout as it is now, so that no file that git ignores can help."""
    folder = tmp_path_factory.mktemp("clone")
    for name in run("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).exists():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    run("git", "init", cwd=folder)
    run("git", "add", ".", cwd=folder)
    run("git", "-c", "user.name=test", "-c", "user.email=", "commit", "--no-gpg-sign", "-m", "All", cwd=folder)
    return folder


@pytest.fixture(scope="module")
def artefacts(clone):
    run(sys.executable, "-m", "build", cwd=clone)
    (wheel,), (sdist,) = clone.glob("dist/*.whl"), clone.glob("dist/*.tar.gz")
    return {"wheel": wheel, "sdist": sdist, "git": f"git+{clone.as_uri()}"}


@pytest.mark.parametrize("kind", ["wheel", "sdist", "git"])
def test_installed_alone_it_compiles_and_runs_a_model(kind, artefacts, tmp_path):
    environment = Environment(tmp_path / "venv", artefacts[kind])
    assert environment.location("onnx2triton") == str(environment.packages / "onnx2triton" / "__init__.py")
    assert environment.location("kernels") is environment.location("onnxruntime") is None
    onnx.save(small_bert(), tmp_path / "model.onnx")
    run(environment.folder / "bin" / "compile", "model.onnx", "-o", "minilm", cwd=tmp_path)
    environment.assert_minilm_runs(tmp_path)


def test_the_wheel_holds_every_source_file_and_the_licence(clone, artefacts):
    sources = run("git", "ls-files", "api", "codegen", "kernels", "runtime", cwd=clone).splitlines()
    with zipfile.ZipFile(artefacts["wheel"]) as wheel:
        names = wheel.namelist()
    assert {name for name in names if ".dist-info/" not in name} == {
        f"onnx2triton/{name.removeprefix('api/')}" for name in sources
    }
    assert any(name.endswith(".dist-info/licenses/LICENSE") for name in names)


def test_the_manuals_wheel_of_a_package_runs_without_the_compiler(tmp_path):
    source, elsewhere = tmp_path / "source", tmp_path / "elsewhere"
    source.mkdir()
    elsewhere.mkdir()
    run_section("docs/shipping.md", "As a wheel", source)
    (wheel,) = source.glob("dist/*.whl")
    built = {path.relative_to(source).as_posix() for path in source.glob("minilm/machine_code/*/*")}
    with zipfile.ZipFile(wheel) as archive:
        assert built and built <= set(archive.namelist())
    environment = Environment(tmp_path / "venv", wheel)
    shutil.rmtree(source)
    assert environment.location("onnx2triton") is environment.location("onnx") is None
    environment.assert_minilm_runs(elsewhere)
