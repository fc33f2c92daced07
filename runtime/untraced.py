"""Keeping `torch.compile` out of the runtime, whose locks and kernels it cannot trace."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch

Function = TypeVar("Function", bound=Callable[..., Any])


def untraced(cause: str, function: Function) -> Function:
    """The function, for traced code to call between two graphs. With `fullgraph=True`, the cause is an error."""
    torch._dynamo.graph_break(msg="torch.compile cannot trace this call of an onnx2triton model: " + cause)
    disabled: Function = torch.compiler.disable(function)
    return disabled


def hidden_from_dynamo(function: Function) -> Function:
    """Where Dynamo leaves a caller to Python, it still tries to compile each function that is called. This stops that.

    Unlike `torch.compiler.disable`, it costs an eager call nothing, and does not import Dynamo, which takes a second.
    """
    frames: Any = torch._C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))
    return function
