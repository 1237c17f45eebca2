"""A closed diagram, compiled."""

import operator
import threading
import uuid
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import lru_cache, partial
from weakref import WeakSet

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import find_top_trace
from jax.stages import Traced, Wrapped

from optics.diagram import Diagram
from optics.interpreter import fold, streams
from optics.interpreter.fingerprint import flatten
from optics.interpreter.fold import Snapshot, Taps
from optics.interpreter.initialisation import init
from optics.interpreter.resolution import resolve
from optics.interpreter.settings import inheriting, standard_promotion
from optics.sources import Noise
from optics.wires import PyTree, WireError, describe
from optics.xla.indexing import read
from optics.xla.kernel import compiler_options, one_kernel

Until = Callable[[dict[str, PyTree]], Array]
"""Whether a run should stop, given its memory."""

BLOCK_WORDS, LONG_BLOCK_WORDS = 2048, 16_384
"""About how many random words are drawn at a time: in an episode, which may end at once, and in a long run."""

MOST_STEPS = 2**30
"""The most steps in one call of the compiled loop, which counts them in 32 bits."""

KEPT = 64
"""So many compiled functions are kept, and the one that was used longest ago makes room for the next."""

with jax.core.eval_context():
    _UNTRANSFORMED = find_top_trace(())


def _transformed() -> bool:
    """Whether the caller is inside `jax.jit`, `jax.vmap`, `jax.grad` or the like."""
    return find_top_trace(()) is not _UNTRANSFORMED


class Compiled:
    """A pytree made ready for compiled functions.

    Its floats and arrays are their arguments, and the rest is their cache key. Two trees that
    differ only in numbers therefore share every compilation.
    """

    def __init__(self, tree: PyTree) -> None:
        self._tree = tree
        try:
            leaves, structure, read = flatten(tree)
        except jax.errors.TracerArrayConversionError:
            # A function in the tree closes over a traced value, so no other tree computes the same.
            (leaves, structure), read = jax.tree.flatten(tree), (uuid.uuid4().hex,)
        numeric = [isinstance(leaf, float) or eqx.is_array(leaf) for leaf in leaves]
        self._numbers = jax.device_put([x if number else None for x, number in zip(leaves, numeric, strict=True)])
        rest = tuple(None if number else x for x, number in zip(leaves, numeric, strict=True))
        self._skeleton = structure, rest, read, tuple(map(np.shape, self._numbers))

    def __getstate__(self) -> dict[str, object]:
        """The structure of a pytree does not survive a copy, so it is found again."""
        return {name: value for name, value in vars(self).items() if name not in ("_numbers", "_skeleton")}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        Compiled.__init__(self, self._tree)

    def _jitted(
        self, function: Callable[..., PyTree], arguments: tuple[PyTree, ...], donate: bool, static: dict[str, Hashable]
    ) -> Wrapped:
        shapes = tuple(getattr(argument, "shape", None) for argument in arguments)
        with _looking:
            return _jit(function, self._skeleton, tuple(static.items()), shapes, donate, _transformed())(
                self._numbers, *arguments
            )

    def call(
        self, function: Callable[..., PyTree], *arguments: PyTree, donate: bool = False, **static: Hashable
    ) -> PyTree:
        """`function(tree, *arguments, **static)`, compiled. With `donate`, the first argument is used up."""
        jitted = self._jitted(function, arguments, donate, static)
        if compiling := _ahead.get(jitted):
            wait([compiling])
        return jitted(self._numbers, *arguments)

    def trace(
        self, function: Callable[..., PyTree], *arguments: PyTree, donate: bool = False, **static: Hashable
    ) -> Traced:
        """The same call as JAX traces it, which raises any wire error. The arguments may be just types."""
        return self._jitted(function, arguments, donate, static).trace(self._numbers, *arguments)

    def prepare(
        self, function: Callable[..., PyTree], *arguments: PyTree, donate: bool = False, **static: Hashable
    ) -> None:
        """Trace the call now, and compile it on another core, so that it is ready by the time it is made."""
        jitted = self._jitted(function, arguments, donate, static)
        traced = jitted.trace(self._numbers, *arguments)
        if traced.jaxpr not in _prepared:
            _prepared.add(traced.jaxpr)
            _ahead[jitted] = compiling = _compiler.submit(inheriting(traced.lower().compile))
            compiling.add_done_callback(lambda _: _ahead.pop(jitted, None))


_compiler, _looking = ThreadPoolExecutor(), threading.RLock()
_ahead: dict[Wrapped, Future[jax.stages.Compiled]] = {}
_prepared: WeakSet[object] = WeakSet()


@lru_cache(KEPT)
def _jit(
    function: Callable[..., PyTree],
    skeleton: PyTree,
    static: tuple[tuple[str, Hashable], ...],
    _shapes: Hashable,
    donate: bool,
    nested: bool,
) -> Callable[..., Wrapped]:
    """JAX keeps what it traces and compiles for as long as the function lives, so each key has its own function."""
    structure, rest, *_ = skeleton

    @standard_promotion()
    def call(numbers: list[PyTree], *arguments: PyTree) -> PyTree:
        tree = structure.unflatten([other if x is None else x for x, other in zip(numbers, rest, strict=True)])
        return function(tree, *arguments, **dict(static))

    jit, made = partial(jax.jit, call, donate_argnums=(1,) if donate else ()), list[Wrapped]()

    def jitted(*given: PyTree) -> Wrapped:
        """Only the outermost `jit` may give options to the compiler. The two here share one trace."""
        if not made:
            made.append(jit(compiler_options=None if nested else compiler_options(jit().trace(*given).jaxpr.jaxpr)))
        return made[0]

    return jitted


class Program(Compiled):
    """A closed diagram as `init` and `run`, which are plain JAX: they work under `jit`, `vmap` and `grad`.

    >>> import optics
    >>> program = compile(optics.Iteration(1.0, name="x") >> optics.Continuation(lambda x: 2 * x))
    >>> def end(x):
    ...     return program.run(program.init()._replace(memory={"x": x}), steps=3).memory["x"]
    >>> float(jax.grad(end)(1.0))
    8.0
    """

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

    def init(self, seed: int | Array = 0) -> Snapshot:
        """The snapshot before the first step."""
        if isinstance(seed, jax.core.Tracer):
            return self.call(init, _traced_count(seed, "seed").astype(jnp.uint32))
        if not 0 <= operator.index(seed) < 2**32:
            raise ValueError(f"seed must be from 0 to 2**32 - 1, found {seed}")
        return self.call(init, np.uint32(seed))

    @standard_promotion()
    def step(self, snapshot: Snapshot) -> Snapshot:
        """One step without compiling, so that a box can print or stop in a debugger."""
        return fold.step(self.diagram, snapshot)[0]

    def run(self, snapshot: Snapshot, steps: int | Array, until: Until | None = None) -> Snapshot:
        """`steps` steps, or fewer if the memory meets `until`, which is a pytree or a function.

        `jax.grad` needs a number of steps that is not traced, and no `until`.
        """
        if until is not None and not isinstance(until, eqx.Module | jax.tree_util.Partial):
            until = jax.tree_util.Partial(until)
        if isinstance(steps, jax.core.Tracer):
            return self.call(advance, snapshot, _traced_count(steps, "steps"), until)
        if (steps := operator.index(steps)) < 0:
            raise ValueError(f"steps must not be negative, found {steps}")
        for done in range(0, steps, MOST_STEPS):
            more = min(MOST_STEPS, steps - done)
            if until is None and _transformed():
                snapshot = self.call(_repeat, snapshot, steps=more)
            else:
                snapshot = self.call(advance, snapshot, np.int32(more), until)
        return snapshot

    def record(self, snapshot: Snapshot, steps: int, pick: Callable[[Taps], PyTree]) -> tuple[Snapshot, PyTree]:
        """`steps` steps, stacking what `pick` takes from the wires of each."""
        return self.call(_record, snapshot, steps=steps, pick=pick)


def _traced_count(number: Array, name: str) -> Array:
    if number.shape or not jnp.issubdtype(number.dtype, jnp.integer):
        raise TypeError(f"{name} must be a whole number, found {describe(number)}")
    return number


def _one_step(diagram: Diagram, snapshot: Snapshot) -> None:
    fold.step(diagram, snapshot)


def _record(
    diagram: Diagram, snapshot: Snapshot, steps: int, pick: Callable[[Taps], PyTree]
) -> tuple[Snapshot, PyTree]:
    return fold.scan(diagram, snapshot, steps, lambda _, taps: pick(taps))


def _block(noises: list[tuple[Noise, Array]], words: int) -> int:
    """The steps whose noise is drawn at once."""
    return max(1, words // max(4, sum(noise.words * key.size // 2 for noise, key in noises)))


def _repeat(diagram: Diagram, snapshot: Snapshot, steps: int) -> Snapshot:
    """`advance` by loops of known length, the only kind that JAX differentiates in reverse."""

    def stretch(start: Snapshot, length: int) -> Snapshot:
        return fold.scan(diagram, start, length, lambda *_: None)[0] if length else start

    block = _block(streams.declared(diagram, snapshot.stream), BLOCK_WORDS)
    if steps >= block:
        snapshot = jax.lax.fori_loop(0, steps // block, lambda _, start: stretch(start, block), snapshot)
    return stretch(snapshot, steps % block)


def advance(
    diagram: Diagram,
    snapshot: Snapshot,
    steps: int | Array,
    until: Until | None = None,
    words: int = LONG_BLOCK_WORDS,
) -> Snapshot:
    """The loop behind `Program.run`: draw a block of noise, step through it, and repeat."""
    noises = streams.declared(diagram, snapshot.stream)
    block = _block(noises, words)

    def unfinished(left: Array, memory: dict[str, PyTree]) -> Array:
        return left > 0 if until is None else (left > 0) & ~until(memory)

    def one_block(carry: tuple[Array, Snapshot]) -> tuple[Array, Snapshot]:
        left, start = carry
        samples, count = streams.draw(noises, start.clock, block), jnp.minimum(left, block)

        def one_step(carry: tuple[Array, dict[str, PyTree]]) -> tuple[Array, dict[str, PyTree]]:
            i, memory = carry
            now = jax.tree.map(lambda x: read(x, i), samples)
            return i + 1, fold.step(diagram, Snapshot(memory, start.clock.plus(i), start.stream), now)[0].memory

        taken, memory = one_kernel(
            partial(jax.lax.while_loop, lambda c: unfinished(count - c[0], c[1])),
            one_step,
            (jnp.int32(0), start.memory),
        )
        # Under `vmap`, a count that might differ between the copies would make each step select the whole memory.
        taken = count if until is None else taken
        return left - taken, Snapshot(memory, start.clock.plus(taken), start.stream)

    return jax.lax.while_loop(lambda c: unfinished(c[0], c[1].memory), one_block, (jnp.int32(steps), snapshot))[1]


def compile(diagram: Diagram) -> Program:
    """Check a closed diagram and make it ready to run."""
    program = Program(diagram)
    program.trace(_one_step, program.shapes)
    return program
