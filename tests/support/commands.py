"""What the tests of the commands share: a model with layers, a package to edit, and a stand-in for a GPU."""

import ast
import re
import textwrap
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle
from pathlib import Path
from typing import NamedTuple

from onnx2triton.cli.commands import bench, tune
from onnx2triton.cli.commands.roofline import Roofline

from .devices import H100
from .models import normal, parse

LAYERS = 5
LAYER = """
    ["/layers.{n}/up"] wide{n} = MatMul(h{n}, "layers.{n}.up")  ["/layers.{n}/act"] bent{n} = Sigmoid(wide{n})
    ["/layers.{n}/down"] new{n} = MatMul(bent{n}, "layers.{n}.down")
    ["/layers.{n}/append"] "present.{n}" = Concat<axis=1>("past.{n}", new{n})
    ["/layers.{n}/mix"] mixed{n} = MatMul(shares, "present.{n}")
    ["/layers.{n}/add"] sum{n} = Add(mixed{n}, new{n})  ["/layers.{n}/norm"] h{next} = Softmax(sum{n})
"""


def decoder(head="MatMul"):
    """Equal layers, each with a cache. A pointwise `head` fuses with the last norm, so the last layer stops early."""
    pasts = ", ".join(f'float[1,past,8] "past.{n}"' for n in range(LAYERS))
    presents = ", ".join(f'"present.{n}"' for n in range(LAYERS))
    nodes = "".join(LAYER.format(n=n, next=n + 1) for n in range(LAYERS))
    weights = {f"layers.{n}.up": normal(8, 16, seed=n) for n in range(LAYERS)}
    weights |= {f"layers.{n}.down": normal(16, 8, seed=n) / 4 for n in range(LAYERS)}
    graph = f"""(float[1,n,8] x, float[1,n,total] shares, {pasts}) => (y, {presents}) {{
        ["/embed"] h0 = Softmax(x)  {nodes}  ["/head"] y = {head}(h{LAYERS}, head)
    }}"""
    return parse(graph, head=normal(8), **weights)


class Pair(NamedTuple):
    folder: Path
    source: Path

    def edit(self, file, old, new):
        text = (self.folder / file).read_text()
        assert old in text, text
        (self.folder / file).write_text(text.replace(old, new, 1))

    def _calls(self):
        """Each statement of `model.py` that is a call, with its text."""
        text = (self.folder / "model.py").read_text()
        calls = [each for each in ast.walk(ast.parse(text)) if isinstance(each, ast.Expr)]
        return [(each, ast.get_source_segment(text, each)) for each in calls if isinstance(each.value, ast.Call)]

    def statement_at(self, line):
        (statement,) = (each for each, _ in self._calls() if each.lineno == line)
        return ast.unparse(statement)

    def launch_with(self, words):
        """The text of the launch that has them."""
        (source,) = (source for _, source in self._calls() if words in source)
        return source

    def move_into_function(self, words, name):
        """Give that launch a function of its own, in which every variable but the weights has another name."""
        source = self.launch_with(words)
        call = ast.parse(source).body[0].value
        used = {each.id for part in (*call.args, *call.keywords) for each in ast.walk(part) if type(each) is ast.Name}
        variables = sorted(used - {"fused", "torch", "weights", "Hook"})
        body = re.sub(rf"(?<![\w.\"])({'|'.join(variables)})\b(?!=)", r"my_\1", source)
        self.edit("model.py", source, f"{name}(weights, {', '.join(variables)})")
        head = f"def {name}(weights, {', '.join(f'my_{each}' for each in variables)}):"
        self.edit("model.py", "def run(", f"{head}\n{textwrap.indent(body, '    ')}\n\n\ndef run(")


def simulate_gpu(monkeypatch):
    """Have `bench` and `tune` run with no GPU. It returns what opens the device that `tune` then uses.

    Each kernel takes 9 us, or 8 with its second tile. `tune` has an H100's tiles, and launches nothing.
    """

    def launch_times(device, call):
        with device.watched(dry=not device.target.interpreted) as played:
            call()
        launches = [launch for each in played for launch in each.launches]
        return [(each, 9 - bool(each.choice and each.choice.taken in each.choice.candidates[1:2])) for each in launches]

    def for_bench(folder, command):
        monkeypatch.setattr(folder.runtime, "launch_times", launch_times)
        return folder.device("cpu")

    def for_tune(folder, command=None):
        monkeypatch.setitem(folder.runtime.sweep.__globals__, "launch_times", launch_times)
        return folder.runtime.simulated(**H100)

    seconds = cycle([0.002, 0.001])  # The call with the rules' tiles is timed first.
    monkeypatch.setattr(bench, "open_gpu", for_bench)
    monkeypatch.setattr(bench, "latencies", lambda call, duration: [0.001])
    monkeypatch.setattr(bench, "calls_per_second", lambda call, count: 1000)
    monkeypatch.setattr(bench, "measure_roofline", lambda dots: Roofline(1e9, dict.fromkeys(["fp32", *dots], 1e9)))
    monkeypatch.setattr(tune, "open_gpu", for_tune)
    monkeypatch.setattr(tune, "latencies", lambda call, duration: [next(seconds)])
    monkeypatch.setattr(tune, "ProcessPoolExecutor", lambda *_: ThreadPoolExecutor(1))
    return for_tune
