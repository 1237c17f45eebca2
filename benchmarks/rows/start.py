"""Whole commands, beside a process that imports JAX and compiles x + 1."""

import os
import subprocess
import sys
import tempfile

from harness import Row, Side


def process(*arguments, **settings):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("JAX_")} | settings
    return subprocess.run([sys.executable, *arguments], env=environment, check=True, capture_output=True).returncode


def command(line, cached):
    kept = tempfile.TemporaryDirectory()

    def work():
        with tempfile.TemporaryDirectory() as empty:
            return process("-m", "rl", *line.split(), XDG_CACHE_HOME=kept.name if cached else empty)

    return work


def trivial():
    return lambda: process("-c", "import jax; jax.jit(lambda x: x + 1)(1)")


def row(line, cached):
    name = f"`optics-rl {line}`" + {True: ", again", False: ", first time", None: ""}[cached]
    return Row(
        name,
        Side("optics-rl", command, (line, cached)),
        (Side("bare JAX", trivial, uses_our_jax=True),),
        int.__eq__,
        repeats=1,
    )


ROWS = [
    row("run q-learning CliffWalking-v1", False),
    row("run q-learning CliffWalking-v1", True),
    row("--help", None),
]
