"""What a package tells a person, and a type checker, about itself."""

import pydoc
import re
import typing

from support import normal, parse


def test_help_shows_a_call_that_works(build):
    graph = '(float[2] bias, float[batch,2] "x:0") => (Sum, "class") { Sum = Add("x:0", bias)  "class" = Neg(bias) }'
    model = build(parse(graph, bias=normal(2)))
    shown = pydoc.render_doc(model.package, renderer=pydoc.plaintext)
    assert "x:0 (or x_0): float32[batch, 2]" in shown and "bias: float32[2], which has a default" in shown
    assert all(hasattr(model.model, method) for method in re.findall(r"`model\.(\w+)", model.package.__doc__))
    (call,) = re.findall(r"^ +(.* = model\(.*\))$", model.package.__doc__, re.MULTILINE)
    names = {"model": model.model, "x_0": normal(3, 2)}
    exec(call, names)
    assert (names["sum_"].shape, names["class_"].tolist()) == ((3, 2), (-normal(2)).tolist())


def test_a_package_is_typed(build):
    model = build("(float[n] x) => (y) { y = Neg(x) }")
    assert (model.folder / "py.typed").is_file()
    assert typing.get_type_hints(model.package.load)["return"] is model.package.Model is type(model.model)
