"""Timing one piece of work in a fresh process, ours or a peer's.

A side is a function in a file of `rows/`. It imports what it needs, prepares its input, and returns
the work: a function without arguments that gives an answer made of numbers, lists and dictionaries.
"""

import importlib
import json
import os
import resource
import subprocess
import sys
import time
import venv
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent

ENVIRONMENTS = {
    "numba": ["quantecon", "numba", "jitcdde", "sympy", "setuptools", "gymnasium"],
    "rejax": ["rejax==0.1.3", "gymnax<1"],
    "sbx": ["sbx-rl", "gymnasium[mujoco]"],
}


@dataclass(frozen=True)
class Side:
    """`environment` is a key of `ENVIRONMENTS`, or None for the one that has optics-rl."""

    name: str
    function: Callable
    arguments: tuple = ()
    environment: str | None = None
    uses_our_jax: bool = False


@dataclass(frozen=True)
class Row:
    """`agree(ours, theirs)` says whether two answers are the same. `repeats` warm calls follow the first.
    The answer of a `scored` row is a return, which is shown. One that needs gymnax cannot have the `newest_jax`.
    """

    name: str
    ours: Side
    peers: tuple[Side, ...]
    agree: Callable
    repeats: int = 3
    scored: bool = False
    newest_jax: bool = True


def python_of(environment):
    if environment is None:
        return sys.executable
    folder = HERE.parent / ".peers" / environment
    python = folder / "bin" / "python"
    if not (folder / "installed").exists():
        print(f"Installing {', '.join(ENVIRONMENTS[environment])}", file=sys.stderr)
        venv.create(folder, with_pip=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *ENVIRONMENTS[environment]], check=True)
        (folder / "installed").touch()
    return python


def measure(side, repeats, python=None):
    """Seconds from the start of the process to the first answer (`cold`), for that call alone (`first`), and for
    the best later call (`warm`); the peak memory in MB; and the answer. JAX keeps nothing between processes."""
    request = json.dumps([side.function.__module__, side.function.__name__, side.arguments, repeats])
    command = [python or python_of(side.environment), __file__, request]
    settings = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false", "BEGAN": repr(time.time())}
    return json.loads(subprocess.run(command, env=settings, check=True, stdout=subprocess.PIPE).stdout.splitlines()[-1])


def _timed(work):
    began = time.perf_counter()
    return work(), time.perf_counter() - began


if __name__ == "__main__":
    module, function, arguments, repeats = json.loads(sys.argv[1])
    work = getattr(importlib.import_module(module), function)(*arguments)
    answer, first = _timed(work)
    cold = time.time() - float(os.environ["BEGAN"])
    warm = min((_timed(work)[1] for _ in range(repeats)), default=None)
    peak = max(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    times = {"cold": cold, "first": first, "warm": warm, "memory": peak / (1e6 if sys.platform == "darwin" else 1e3)}
    print("\n" + json.dumps(times | {"answer": answer}, default=lambda array: array.tolist()))
