"""`onnx2triton run`: a Python program in this process, as `python` would run it."""

import importlib.util
import runpy
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from ...ort import usage

Start = Callable[[], object]


def watch_sessions() -> list[usage.Usage]:
    """A list that gains an entry for each session that is made."""
    seen: list[usage.Usage] = []
    usage.watchers.append(seen.append)
    return seen


def found_script(script: str, *arguments: str) -> Start:
    if not (path := Path(script)).exists():
        raise LookupError(f"there is no file {script}")
    _set_up(path.resolve().parent, script, *arguments)
    return partial(runpy.run_path, script, run_name="__main__")


def found_module(module: str, *arguments: str) -> Start:
    _set_up(Path.cwd(), module, *arguments)
    # Looking further would import the program's packages, whose errors are the program's.
    if not (package := module.partition(".")[0]) or not importlib.util.find_spec(package):
        raise LookupError(f"there is no module {module!r}")
    return partial(runpy.run_module, module, run_name="__main__", alter_sys=True)


def _set_up(folder: Path, *argv: str) -> None:
    sys.argv = [*argv]
    if not sys.flags.safe_path:
        sys.path[0] = str(folder)  # In the place of our own script's.


def as_main(start: Start) -> None:
    """An error that ends the program is shown from the program's first frame, and not left for typer to reword."""
    try:
        start()
    except (Exception, KeyboardInterrupt) as error:
        trace = error.__traceback__
        while trace and trace.tb_frame.f_globals.get("__name__") in (__name__, "runpy"):
            trace = trace.tb_next
        sys.excepthook(type(error), error.with_traceback(trace), trace)
        sys.exit(130 if isinstance(error, KeyboardInterrupt) else 1)
