"""A closed diagram, compiled."""

import operator
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import partial
from typing import Any
from weakref import WeakSet

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from optics.diagram import Diagram
from optics.interpreter import fold, streams
from optics.interpreter.fingerprint import flatten
from optics.interpreter.fold import Snapshot, Taps
from optics.interpreter.initialisation import init
from optics.interpreter.resolution import resolve
from optics.wires import WireError
from optics.xla.indexing import read
from optics.xla.kernel import compiler_options, one_kernel

BLOCK_WORDS = 4096
"""About how many random words are drawn at a time: few enough to stay in the fastest cache."""

MOST_STEPS = 2**30
"""The most steps in one call of the compiled loop, which counts them in 32 bits."""


class Compiled:
    """A pytree made ready for compiled functions.

    Its floats and arrays are their arguments, and the rest is their cache key. Two trees that
    differ only in numbers therefore share every compilation.
    """

    def __init__(self, tree: Any) -> None:
        self._tree, (leaves, structure, read) = tree, flatten(tree)
        numeric = [isinstance(leaf, float) or eqx.is_array(leaf) for leaf in leaves]
        self._numbers = jax.device_put([x if number else None for x, number in zip(leaves, numeric, strict=True)])
        rest = tuple(None if number else x for x, number in zip(leaves, numeric, strict=True))
        self._skeleton = structure, rest, read

    def __getstate__(self) -> dict[str, Any]:
        """The structure of a pytree does not survive a copy, so it is found again."""
        return {name: value for name, value in vars(self).items() if name not in ("_numbers", "_skeleton")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        Compiled.__init__(self, self._tree)

    def call(self, function: Callable[..., Any], *arguments: Any, **static: Any) -> Any:
        """`function(tree, *arguments, **static)`, compiled."""
        if _ahead and (compiling := _ahead.get((function, self._skeleton))):
            wait([compiling])
        return _call(function, self._skeleton, tuple(static.items()), self._numbers, *arguments)

    def trace(self, function: Callable[..., Any], *arguments: Any, **static: Any) -> Any:
        """The same call as JAX traces it, which raises any wire error. The arguments may be just types."""
        return _call.trace(function, self._skeleton, tuple(static.items()), self._numbers, *arguments)

    def prepare(self, function: Callable[..., Any], *arguments: Any, **static: Any) -> None:
        """Trace the call now, and compile it on another core, so that it is ready by the time it is made."""
        traced, key = self.trace(function, *arguments, **static), (function, self._skeleton)
        if traced.jaxpr not in _prepared:
            _prepared.add(traced.jaxpr)
            _ahead[key] = compiling = _compiler.submit(traced.lower().compile)
            compiling.add_done_callback(lambda _: _ahead.pop(key, None))


_compiler = ThreadPoolExecutor()
_ahead: dict[Any, Future[Any]] = {}
_prepared: WeakSet[Any] = WeakSet()


@partial(jax.jit, static_argnums=(0, 1, 2), compiler_options=compiler_options())
def _call(function: Callable[..., Any], skeleton: Any, static: Any, numbers: list[Any], *arguments: Any) -> Any:
    structure, rest, _ = skeleton
    tree = structure.unflatten([other if x is None else x for x, other in zip(numbers, rest, strict=True)])
    return function(tree, *arguments, **dict(static))


class Program(Compiled):
    """A closed diagram as `init` and `run`."""

    def __init__(self, diagram: Diagram) -> None:
        if not isinstance(diagram, Diagram):
            raise TypeError(f"expected a diagram, found {type(diagram).__name__}")
        if diagram.dom or diagram.cod:
            raise WireError(
                f"only a closed diagram runs, but {diagram} has the inputs {list(diagram.dom)} "
                f"and the outputs {list(diagram.cod)}"
            )
        self.diagram = resolve(diagram)
        super().__init__(self.diagram)
        self.shapes: Snapshot = self.trace(init, np.uint32(0)).out_info

    def init(self, seed: int = 0) -> Snapshot:
        """The snapshot before the first step."""
        if not 0 <= operator.index(seed) < 2**32:
            raise ValueError(f"seed must be from 0 to 2**32 - 1, found {seed}")
        return self.call(init, np.uint32(seed))

    def step(self, snapshot: Snapshot) -> Snapshot:
        """One step without compiling, so that a box can print or stop in a debugger."""
        return fold.step(self.diagram, snapshot)[0]

    def run(self, snapshot: Snapshot, steps: int, until: Callable[[dict[str, Any]], Array] | None = None) -> Snapshot:
        """`steps` steps, or fewer if the memory meets `until`, which is a pytree or a function."""
        if operator.index(steps) < 0:
            raise ValueError(f"steps must not be negative, found {steps}")
        if until is not None and not isinstance(until, eqx.Module | jax.tree_util.Partial):
            until = jax.tree_util.Partial(until)
        for done in range(0, steps, MOST_STEPS):
            snapshot = self.call(advance, snapshot, np.int32(min(MOST_STEPS, steps - done)), until)
        return snapshot

    def record(self, snapshot: Snapshot, steps: int, pick: Callable[[Taps], Any]) -> tuple[Snapshot, Any]:
        """`steps` steps, stacking what `pick` takes from the wires of each."""
        return self.call(_record, snapshot, steps=steps, pick=pick)


def _one_step(diagram: Diagram, snapshot: Snapshot) -> None:
    fold.step(diagram, snapshot)


def _record(diagram: Diagram, snapshot: Snapshot, steps: int, pick: Callable[[Taps], Any]) -> tuple[Snapshot, Any]:
    return fold.scan(diagram, snapshot, steps, lambda _, taps: pick(taps))


def advance(diagram: Diagram, snapshot: Snapshot, steps: Any, until: Callable[..., Array] | None = None) -> Snapshot:
    """The loop behind `Program.run`: draw a block of noise, step through it, and repeat."""
    noises = streams.declared(diagram, snapshot.stream)
    block = max(1, BLOCK_WORDS // max(4, sum(noise.words * key.size // 2 for noise, key in noises)))

    def unfinished(left: Array, memory: dict[str, Any]) -> Array:
        return left > 0 if until is None else (left > 0) & ~until(memory)

    def one_block(carry: tuple[Array, Snapshot]) -> tuple[Array, Snapshot]:
        left, start = carry
        samples, count = streams.draw(noises, start.clock, block), jnp.minimum(left, block)

        def one_step(carry: tuple[Array, dict[str, Any]]) -> tuple[Array, dict[str, Any]]:
            i, memory = carry
            now = jax.tree.map(lambda x: read(x, i), samples)
            return i + 1, fold.step(diagram, Snapshot(memory, start.clock.plus(i), start.stream), now)[0].memory

        taken, memory = one_kernel(
            partial(jax.lax.while_loop, lambda c: unfinished(count - c[0], c[1])),
            one_step,
            (jnp.int32(0), start.memory),
        )
        return left - taken, Snapshot(memory, start.clock.plus(taken), start.stream)

    return jax.lax.while_loop(lambda c: unfinished(c[0], c[1].memory), one_block, (jnp.int32(steps), snapshot))[1]


def compile(diagram: Diagram) -> Program:
    """Check a closed diagram and make it ready to run."""
    program = Program(diagram)
    program.trace(_one_step, program.shapes)
    return program
