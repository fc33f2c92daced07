"""Every package has its own copy of the runtime and the kernels. Compiling those anew is a third of a small test."""

import functools
import tempfile
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType


def share_between_packages():
    """Have Python compile each distinct text among those copies once."""
    usual, scratch = SourceFileLoader.get_code, Path(tempfile.gettempdir()).resolve()

    def get_code(loader, name):
        path = Path(loader.path)
        if {"runtime", "kernels"} & set(path.parts[-3:-1]) and path.is_relative_to(scratch):
            return _located(_compiled(path.read_bytes()), loader.path)
        return usual(loader, name)

    SourceFileLoader.get_code = get_code


@functools.cache
def _compiled(source):
    return compile(source, "<shared>", "exec", dont_inherit=True)


def _located(code, path):
    """Triton finds a kernel's source by the file name in its code."""
    constants = tuple(_located(each, path) if isinstance(each, CodeType) else each for each in code.co_consts)
    return code.replace(co_filename=path, co_consts=constants)
