"""A user's own code, named as FILE.py:NAME."""

import importlib.util
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

OWN_CODE = "This error comes from "
"""How a note begins on an error in the user's code, which is shown whole and not as one line."""


@contextmanager
def own_code(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        error.add_note(f"{OWN_CODE}{what}.")
        raise


def from_own_code(error: BaseException) -> bool:
    return any(note.startswith(OWN_CODE) for note in getattr(error, "__notes__", ()))


def is_reference(name: str) -> bool:
    return name.rpartition(":")[0].endswith(".py") or name.endswith(".py")


@cache
def _module(path: Path, _modified: int) -> ModuleType:
    """Runs the file once, as a script that can import its neighbours, but not as `__main__`."""
    spec = importlib.util.spec_from_file_location(f"<{path.name}>".replace(".", "_"), path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    with own_code(path.name):
        spec.loader.exec_module(module)
    return module


def load(reference: str) -> Any:
    """The object NAME in FILE.py."""
    file, _, name = (reference + ":" * reference.endswith(".py")).rpartition(":")
    path = Path(file).expanduser().resolve()
    if path.suffix != ".py" or not path.is_file():
        raise ValueError(f"expected FILE.py:NAME with a file that exists, found {reference!r}")
    module = _module(path, path.stat().st_mtime_ns)
    if not hasattr(module, name):
        own = [key for key, x in vars(module).items() if not key.startswith("_") and not isinstance(x, ModuleType)]
        raise ValueError(f"{file} has nothing named {name!r}; write {file}:NAME with one of: {', '.join(own)}")
    return getattr(module, name)
