"""Random diagrams on integers, whose arithmetic is exact, and a way to watch them."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
from hypothesis import strategies as st

import optics
from optics.interpreter import fold, streams
from optics.interpreter.initialisation import init
from optics.interpreter.resolution import resolve
from optics.wires import pack

MODULUS = 10007


def mix(salt, values, count):
    """`count` numbers, each of which depends on every value and on their order."""
    if any(isinstance(value, jax.core.Tracer) for value in values):
        return _traced(salt, list(values), count)
    return _mix(salt, [int(value) for value in values], count)


def _mix(salt, values, count):
    outputs = []
    for i in range(count):
        mixed = salt + 7 * i
        for value in values:
            mixed = (mixed * 31 + value * (value + i + 1)) % MODULUS
        outputs.append(mixed)
    return outputs


_traced = jax.jit(_mix, static_argnums=2)


def listed(packed, count):
    return list(packed) if count > 1 else [packed] * count


def lens_maps(salt, inputs, outputs):
    """A lens as two plain functions on lists."""
    return lambda xs: mix(salt, xs, outputs), lambda xs, dys: mix(salt + 1, [*xs, *dys], inputs)


def lens(maps, inputs, outputs):
    get, put = maps
    return optics.Lens(
        lambda *xs: pack(get(xs)), lambda *both: pack(put(both[:inputs], both[inputs:])), dom=inputs, cod=outputs
    )


def stochastic(salt, inputs, outputs):
    def forward(*xs, noise):
        seen = [*xs, (noise * 1000).astype(jnp.int32)]
        return seen, pack(mix(salt, seen, outputs))

    def backward(seen, *dys):
        return pack(mix(salt + 1, [*seen, *dys], inputs))

    return optics.Optic(forward, backward, dom=inputs, cod=outputs, noise=optics.Uniform())


def stateful(salt, inputs, outputs):
    para = optics.Para(lens(lens_maps(salt, inputs + 1, outputs), inputs + 1, outputs))
    return para.close(optics.Iteration(salt))


class Generator:
    """Draws diagrams whose boxes all have different names."""

    def __init__(self, data):
        self.draw, self.numbers = data.draw, itertools.count()

    def salt(self):
        return self.draw(st.integers(0, 999))

    def widths(self, count, least=0):
        return [self.draw(st.integers(least, 2)) for _ in range(count)]

    def maps(self, inputs, outputs):
        return lens_maps(self.salt(), inputs, outputs)

    def diagram(self, inputs, outputs, depth=2):
        kind = self.draw(st.sampled_from(["stochastic", "stateful", "lens"] + ["then", "beside"] * bool(depth)))
        if kind == "then":
            (middle,) = self.widths(1)
            return self.diagram(inputs, middle, depth - 1) >> self.diagram(middle, outputs, depth - 1)
        if kind == "beside":
            i, o = self.draw(st.integers(0, inputs)), self.draw(st.integers(0, outputs))
            return self.diagram(i, o, depth - 1) @ self.diagram(inputs - i, outputs - o, depth - 1)
        if kind == "lens":
            return lens(self.maps(inputs, outputs), inputs, outputs)
        make = stochastic if kind == "stochastic" else stateful
        return make(self.salt(), inputs, outputs).named(f"box {next(self.numbers)}")


def closed(diagram):
    """The diagram between a source and a sink that hear everything that it does."""
    inputs, outputs = len(diagram.dom), len(diagram.cod)
    source = optics.Iteration(
        1, lambda m: pack(mix(0, [m], inputs + 1)), lambda m, *dxs: mix(1, [m, *dxs], 1)[0], cod=inputs + 1
    )
    sink = optics.Continuation(lambda *ys: pack(mix(2, ys, outputs + 1)), dom=outputs + 1)
    return source.named("source") >> diagram @ optics.identity() >> sink


def plain(memory):
    return jax.tree.map(lambda x: np.asarray(x).tolist(), memory)


@jax.jit
def _uniform(key, clock):
    return streams.draw([(optics.Uniform(), key)], clock, 1)[""][0]


def memory_after(diagram, steps=3, seed=0):
    """All the memory of a closed diagram after some eager steps.

    Each box's noise is drawn alone, which is quick. A compiled run draws it all at once, and must agree.
    """
    diagram = resolve(diagram)
    snapshot = init(diagram, seed)
    noises = streams.declared(diagram, snapshot.stream)
    for _ in range(steps):
        samples = {noise.label: _uniform(key, snapshot.clock) for noise, key in noises}
        snapshot = fold.step(diagram, snapshot, samples)[0]
    return plain(snapshot.memory)


def behaviour(diagram):
    return memory_after(closed(diagram))
