"""Generated diagrams, run as single kernels and as plain loops, which must agree.

    python benchmarks/fuzz.py FIRST COUNT

A single kernel rests on an attribute internal to XLA, where a fault is an abort or a hang. So the cases
run in a subprocess, which is started again after the case that ended it. Run this for each new JAX.
"""

import faulthandler
import random
import subprocess
import sys
import warnings
from functools import partial
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import optics
from optics.wires import is_key, keyless
from optics.xla import kernel

PATIENCE = 60
"""Seconds after which a case has hung."""

DTYPES = ["float32"] * 4 + ["int32", "float16", "bfloat16", "int8", "uint8", "int16", "uint32", "bool", "complex64"]
SHAPES = [(), (), (1,), (3,), (3,), (2, 3), (17,), (2500,), (2501,), (4000,), (4001,), (60, 70), (20_000,)]
CURVES = [
    *(jnp.sin, jnp.tan, jnp.tanh, jnp.arccos, jnp.arcsin, jnp.arctan, jnp.cosh, jnp.sinh, jnp.exp2, jnp.expm1),
    *(jnp.log1p, jnp.sqrt, lax.rsqrt, lax.erf, lax.erf_inv, lax.lgamma, jax.nn.sigmoid, jax.nn.softplus, jax.nn.relu),
]


def array(draw):
    """Small whole numbers, on which arithmetic is exact in every dtype."""
    shape = draw.choice([(0,), (2, 0)] if draw.random() < 0.04 else SHAPES)
    numbers = np.random.default_rng(draw.getrandbits(32)).integers(0, draw.choice([1, 7, 7]), shape)
    return draw.choice([np.asarray, jnp.asarray])(numbers.astype(jnp.dtype(draw.choice(DTYPES))))


def whole(x):
    return jnp.real(x).astype(jnp.int32)


def entry(x, n):
    x = jnp.asarray(keyless(x))
    return whole(x[tuple(n % size for size in x.shape)]) % 101 if x.size else n


def function(draw, depth=2):
    """A function from a whole number to another."""
    table, k = array(draw), draw.randint(1, 4)
    key = jax.random.key(k, impl=draw.choice(["threefry2x32", "rbg"]))
    simple = [
        lambda n: entry(table, n),
        lambda n: entry(table, n),
        lambda n: entry(table, 0 * n),
        lambda n: 0 * entry(table, n) + k,
        lambda n: entry(jnp.full(table.shape, k, table.dtype), n),
        lambda n: whole(table).sum() + n,
        lambda n: (whole(table) * n % 5).max(initial=0),
        lambda n: jnp.append(whole(table)[..., None] + n, 0).argmax(),
        lambda n: entry(jnp.cumsum(whole(table).ravel()[:40] + n), n),
        lambda n: whole(jnp.append(table, 1)[jnp.arange(3) * n % (table.size + 1)]).sum(),
        lambda n: whole(jnp.ones((k, 3), table.dtype) @ (jnp.arange(3) + n % 3).astype(table.dtype))[0],
        lambda n: entry(jnp.sort(jnp.arange(5) * n % 7), k),
        lambda n: entry(jnp.zeros(5).at[n % 5].add(1), k),
        lambda n: jax.random.randint(jax.random.fold_in(key, n), (), 0, 9),
        lambda n: n,
    ]
    if not depth or draw.random() < 0.45:
        return draw.choice(simple)
    f, g = function(draw, depth - 1), function(draw, depth - 1)

    def counted(run, n):
        loop = partial(lax.while_loop, lambda c: c[0] < (k if k % 2 else n % 4))
        return run(loop, lambda c: (c[0] + 1, whole(f(c[1])) % 101), (jnp.int32(0), n))[1]

    def scanned(loop, n):
        return loop(lambda c, x: (whole(f(c + x)) % 101, g(c)), n)[1].sum()

    scan = partial(lax.scan, xs=jnp.arange(k + 1, dtype=jnp.int32))
    return draw.choice(
        [
            lambda n: f(whole(g(n)) % 101),
            jax.jit(f),
            partial(counted, lambda loop, body, carry: loop(body, carry)),
            partial(counted, kernel.one_kernel),
            lambda n: lax.fori_loop(0, k, lambda i, c: whole(f(c + whole(i))) % 101, n),
            partial(scanned, scan),
            partial(scanned, partial(kernel.one_kernel, scan)),
            lambda n: lax.cond(n % 2 == 0, lambda: whole(f(n)), lambda: whole(g(n))),
            lambda n: lax.switch(n % 3, [lambda: whole(f(n)), lambda: whole(g(n)), lambda: n]),
            lambda n: jax.vmap(f)(n + jnp.arange(2, dtype=jnp.int32)).sum(),
        ]
    )


def change(draw, start):
    """What becomes of one array in the memory, given a whole number."""
    if is_key(start):
        return draw.choice([lambda x, n: x, lambda x, n: start, jax.random.fold_in])

    def written(x, n):
        return optics.write(x, n % len(x), jnp.full(x.shape[1:], n % 7).astype(x.dtype)) if x.ndim and x.size else x

    def filled(x, n):
        return jnp.full(x.shape, n % 7).astype(x.dtype)

    def shifted(x, n):
        return ((whole(x) + n) % 7).astype(x.dtype)

    return draw.choice([lambda x, n: x, lambda x, n: start, written, written, written, filled, shifted])


def learner(draw, name):
    """Its memory is a whole number, a real one that nothing depends on, and some arrays."""
    starts = [jax.random.key(1) if draw.random() < 0.1 else array(draw) for _ in range(draw.randint(0, 3))]
    changes, heeded = [change(draw, start) for start in starts], [draw.random() < 0.6 for _ in starts]
    f, curve = function(draw), draw.choice(CURVES)

    def step(memory, noise=None):
        n, real, arrays = memory
        n = n + sum(entry(x, n) for x, heed in zip(arrays, heeded, strict=True) if heed)
        n = whole(f(whole(n if noise is None else n + whole(8 * noise)) % 101)) % 101
        real = real / 2 + curve(0.3 + 0.1 * jnp.sin(real + n))
        return n, real, [new(x, n) for new, x in zip(changes, arrays, strict=True)]

    memory = optics.Iteration((np.int32(1), np.float32(0.5), starts), name=name)
    return memory >> optics.Continuation(step, noise=draw.choice([None, optics.Uniform()]), name=f"step {name}")


def case(seed):
    """The result of one generated diagram, used in one of the ways that a diagram can be."""
    draw = random.Random(seed)
    with jax.enable_x64(draw.random() < 0.15):
        diagram, steps = learner(draw, "a"), draw.choice([1, 2, 5, 5, 1030])
        for number in range(draw.choice([0, 0, 1, 1, 2])):
            size, other = draw.choice([1, 2, 3]), learner(draw, f"b{number}")
            wrap = draw.choice([optics.Unroll, optics.Unroll, optics.Copies, None])
            diagram = wrap(diagram, size) if wrap else diagram @ other
        program = optics.compile(diagram)

        def real(x):
            start = program.init(seed)
            n, old, arrays = start.memory["a"]
            start = start._replace(memory=start.memory | {"a": (n, old * x, arrays)})
            return program.run(start, min(steps, 5)).memory["a"][1].sum()

        def run(seed, steps=steps):
            return program.run(program.init(seed), steps)

        def seen(taps):
            return taps.forward.get("step a")

        uses = [
            *[lambda: run(seed)] * 3,
            lambda: program.run(program.init(seed), steps, lambda memory: memory["a"][0].sum() % 5 == 0),
            lambda: program.record(program.init(seed), min(steps, 5), seen),
            jax.jit(lambda: run(seed)),
            lambda: jax.jit(run)(seed, steps),
            lambda: jax.vmap(run)(jnp.arange(2)),
            lambda: jax.value_and_grad(real)(np.float32(1)),
            lambda: jax.jit(jax.jacfwd(real))(np.float32(1)),
        ]
        return [np.asarray(keyless(x)).astype(complex) for x in jax.tree.leaves(draw.choice(uses)())]


def work(first, end):
    warnings.simplefilter("error", np.exceptions.ComplexWarning)
    for seed in range(first, end):
        print(seed, flush=True)
        faulthandler.dump_traceback_later(PATIENCE, exit=True)
        with mock.patch.object(kernel, "set_xla_metadata", lambda outputs, **_: outputs):
            plain = case(seed)
        for found, expected in zip(case(seed), plain, strict=True):
            np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-6)


def failures(first, count):
    """Each seed whose case fails, aborts or hangs, and what it printed."""
    end = first + count
    while first < end:
        ended = subprocess.run([sys.executable, __file__, "work", str(first), str(end)], capture_output=True, text=True)
        if not ended.returncode:
            return
        first = int(ended.stdout.split()[-1]) + 1
        yield first - 1, ended.stderr


if __name__ == "__main__":
    if sys.argv[1] == "work":
        work(*map(int, sys.argv[2:]))
    else:
        failed = []
        for seed, message in failures(*map(int, sys.argv[1:])):
            failed.append(seed)
            print(f"case {seed}: {message[:300]}\n...\n{message[-500:]}", flush=True)
        print(f"JAX {jax.__version__}: {len(failed)} of {sys.argv[2]} cases failed")
        sys.exit(bool(failed))
