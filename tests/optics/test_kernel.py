"""What has aborted the process or hung it is tried in a process of its own."""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from optics.xla.kernel import WIDEST, one_kernel

ROOT = Path(__file__).parents[2]


def python(*arguments):
    settings = os.environ | {"PYTHONPATH": str(ROOT)}
    ended = subprocess.run([sys.executable, *arguments], env=settings, capture_output=True, text=True, timeout=300)
    assert not ended.returncode, ended.stdout + ended.stderr


@pytest.mark.slow
def test_generated_diagrams_run_as_they_do_without_kernels():
    python(ROOT / "benchmarks" / "fuzz.py", "0", "12")


KNOWN = """
from functools import partial
import jax, jax.numpy as jnp, numpy as np, optics, systems
from optics.xla.kernel import one_kernel

# x' = 1 - x(t - 1) from rest
load = jnp.cos(jnp.maximum(jnp.arange(3000) - 300, 0) / 50)
drift = lambda t, x, past: load[(t * 100).astype(int)] - past[0]
plant = systems.DelaySystem(drift=drift, input_gain=[[1.0]], delays=[1.0], history=[0.0], dt=0.1, horizon=3.0)
assert abs(systems.simulate(plant).states[20, 0] - 1.5) < 1e-4

for table in np.arange(2501.0), jnp.arange(100_000):
    program = optics.compile(optics.Iteration(0) >> optics.Continuation(lambda i: jnp.int32(jnp.asarray(table)[i + 2])))
    assert program.run(program.init(), 1000).memory["iteration"] == 2000
    assert jax.jit(lambda: program.run(program.init(), 1100))().memory["iteration"] == 2200

def thrice(f, x):
    return one_kernel(partial(jax.lax.while_loop, lambda c: c[0] < 3), lambda c: (c[0] + 1, f(c[1])), (0, x))[1]

assert jax.jit(partial(thrice, partial(thrice, lambda x: x + 1)))(0.0) == 9
"""


@pytest.mark.slow
def test_large_closures_known_inputs_and_loops_that_close_over_nothing_run():
    python("-c", KNOWN)


def kernels(body, carry):
    loop = jax.jit(lambda carry: one_kernel(partial(jax.lax.scan, length=5), lambda x, _: (body(x), None), carry))
    return loop.lower(carry).as_text().count("call @witnessed")


@pytest.mark.parametrize("size", [3, 2501, 50_000])
def test_a_loop_over_a_table_of_any_size_is_one_kernel(size):
    table = jnp.arange(size)
    assert kernels(lambda i: table[i], jnp.int32(1)) == 1


def test_a_loop_too_wide_to_compile_as_one_kernel_stays_plain():
    assert [kernels(lambda x: x, [np.float32(0)] * width) for width in (WIDEST, 512)] == [1, 0]
