"""What tests share. They build a graph as text, compile it, import it, and compare with an oracle."""

from .devices import H100, RunsOn
from .models import Compiled, assert_close, normal, onnxruntime_run, parse

__all__ = ["H100", "Compiled", "RunsOn", "assert_close", "normal", "onnxruntime_run", "parse"]
