"""Keeping a loop of small operations in one CPU kernel.

XLA's CPU runtime launches a kernel for each fused operation, at about 50 ns each. It compiles a
whole loop as one kernel only if the body touches under a kilobyte, so a step that grows a little
becomes thirty times slower. `one_kernel` asks for that treatment for any loop that can have it, with
the attribute that XLA's own pass sets. It changes the speed and never the meaning.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend.core import Jaxpr, JaxprEqn, jaxprs_in_params

from optics.wires import PyTree, keyless

C = TypeVar("C")
T = TypeVar("T")

LARGEST = 4000
"""Arrays with more elements than this are better left to XLA's threads and libraries."""

MATRIX = 2**17
"""The same for a matrix that multiplies a vector."""

WIDEST = 400
"""The most inputs of a kernel. The work of compiling one grows with their square, and at 512 may never end."""

_STRUCTURE = {"while", "scan", "cond", "jit", "closed_call", "custom_jvp_call", "custom_vmap_call"}
_IN_PLACE = {"dynamic_slice", "dynamic_update_slice", "xla_metadata_value", "optimization_barrier"}
_COSTLY = {"tanh", "logistic", "exp", "log", "sqrt", "rsqrt", "sin", "cos", "gather", "scatter", "scatter-add"}
_SIMPLE = set(
    """abs add add_any and argmax argmin atan2 broadcast_in_dim ceil clamp clz concatenate convert_element_type
    cos cumsum div eq erf erf_inv exp expm1 floor gather ge gt integer_pow iota is_finite le log log1p logistic
    lt max min mul ne neg not or pad pow reduce_and reduce_max reduce_min reduce_or reduce_sum rem reshape rev
    round rsqrt select_n shift_left shift_right_arithmetic shift_right_logical sign sin slice split sqrt square
    squeeze stack stop_gradient sub tan tanh tile transpose unstack xor
    acos asin atan bitcast_convert_type cosh exp2 le_to lgamma lt_to one_minus_square sinh
    random_bits random_fold_in random_gamma random_split random_unwrap random_wrap""".split()  # noqa: SIM905
)


def compiler_options(jaxpr: Jaxpr | None = None) -> dict[str, bool | int | str]:
    """Those that suit this program, or else any."""
    # Without the analysis, JAX 0.10 copies a table at each step that both reads and writes it.
    options: dict[str, bool | int | str] = {"xla_cpu_copy_insertion_use_region_analysis": True}
    options["xla_cpu_prefer_vector_width"] = 512
    equations = [] if jaxpr is None else list(_equations(jaxpr))
    if any(equation.primitive.name == "buffer_callback" for equation in equations):
        # Fewer operations are then ready at once, so a loop that calls Python more often stays in its thread.
        options["xla_cpu_scheduler_type"] = "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"
    elif equations and jax.__version_info__ < (0, 11) and not any(map(_is_large, equations)):
        # The older code generator takes a third less time, and is slower only on large arrays.
        options["xla_cpu_use_fusion_emitters"] = False
    return options


def _equations(jaxpr: Jaxpr) -> Iterator[JaxprEqn]:
    """The operations at every depth, without the loops and calls that hold them."""
    for equation in jaxpr.eqns:
        inner = [x for held in jaxprs_in_params(equation.params) for x in _equations(held)]
        yield from inner or [equation]


def _is_large(equation: JaxprEqn) -> bool:
    most = 1000 if equation.primitive.name in _COSTLY else 100_000
    return any(getattr(array.aval, "size", 0) > most for array in equation.outvars)


def fits(jaxpr: Jaxpr) -> bool:
    """Whether XLA's single-kernel emitter supports every operation, and gains from it."""
    return all(map(_fits, jaxpr.eqns))


def _fits(equation: JaxprEqn) -> bool:
    name = equation.primitive.name
    if name in _STRUCTURE:
        return all(map(fits, jaxprs_in_params(equation.params)))
    touched = [*equation.outvars, *(() if name in ("gather", "slice") else equation.invars)]
    shapes = [getattr(array.aval, "shape", ()) for array in touched]
    if name == "dot_general":
        limits = [MATRIX if len(shape) > 1 else LARGEST for shape in shapes]
        return LARGEST in limits and all(math.prod(shape) <= most for shape, most in zip(shapes, limits, strict=True))
    return name in _IN_PLACE or (name in _SIMPLE and all(math.prod(shape) <= LARGEST for shape in shapes))


def one_kernel(loop: Callable[[Callable[..., PyTree], C], T], body: Callable[..., PyTree], carry: C) -> T:
    """`loop(body, carry)`, as a single kernel where that is possible. It must not be known to run just once.

    Its batches and its derivatives are those of the plain loop.
    """
    if jax.default_backend() != "cpu":
        return loop(body, carry)
    # JAX 0.12 declines a loop whose body could run in parallel, unless the body is one call.
    step = partial(_one_call, body) if jax.__version_info__ >= (0, 12) else body
    closed, shapes = jax.make_jaxpr(partial(loop, step), return_shape=True)(carry)
    traced = [i for i, constant in enumerate(closed.consts) if isinstance(constant, jax.core.Tracer)]
    inputs = [closed.consts[i] for i in traced] + [jnp.asarray(x) for x in jax.tree.leaves(carry)]
    # The other constants stay in the kernel's code.
    jaxpr, known = closed.jaxpr, [None if i in traced else constant for i, constant in enumerate(closed.consts)]

    def plain(*inputs: Array) -> list[Array]:
        given = iter(inputs)
        return jax.core.eval_jaxpr(jaxpr, [next(given) if x is None else x for x in known], *given)

    possible = len(inputs) <= WIDEST and all(x.size for x in inputs) and fits(jaxpr)
    outputs = (_kernel(plain, len(traced)) if possible else plain)(*inputs)
    return jax.tree.unflatten(jax.tree.structure(shapes), outputs)


def _kernel(plain: Callable[..., list[Array]], constants: int) -> Callable[..., list[Array]]:
    """JAX 0.10 aborts if the optimiser leaves an input of a kernel unused, so each one is given a use."""

    def witnessed(*inputs: Array) -> tuple[list[Array], Array | int]:
        # The loop itself uses what it carries, and reading a large buffer here would copy it.
        unsure = [keyless(x) for i, x in enumerate(inputs) if i < constants or x.size <= LARGEST]
        return plain(*inputs), sum(x[(0,) * x.ndim].real.astype(jnp.float32) for x in unsure)

    @jax.custom_batching.custom_vmap
    def fused(*inputs: Array) -> list[Array]:
        # An input whose value XLA knows would be moved into the kernel, and so lose its use.
        return _tagged(witnessed, *map(jax.lax.optimization_barrier, inputs))[0]

    @fused.def_vmap
    def batched(size: int, mapped: list[bool], *inputs: Array) -> tuple[list[Array], list[bool]]:
        outputs = jax.vmap(plain, [0 if is_mapped else None for is_mapped in mapped], axis_size=size)(*inputs)
        return outputs, [True] * len(outputs)

    def derivative(inputs: tuple[Array, ...], changes: tuple[Array, ...]) -> tuple[list[Array], list[Array]]:
        moving = {i: change for i, change in enumerate(changes) if not isinstance(change, SymbolicZero)}

        def at(moved: dict[int, Array]) -> list[Array]:
            return plain(*(moved.get(i, x) for i, x in enumerate(inputs)))

        return jax.jvp(at, ({i: inputs[i] for i in moving},), (moving,))

    differentiable = jax.custom_jvp(lambda *inputs: fused(*inputs))
    differentiable.defjvp(derivative, symbolic_zeros=True)
    return differentiable


def _one_call(body: Callable[..., PyTree], *inputs: PyTree) -> PyTree:
    """XLA takes a call whose results are the loop's carry, in order, for one that changes nothing. So reverse them."""
    structures = []

    def step(*inputs: PyTree) -> list[Array]:
        leaves, structure = jax.tree.flatten(body(*inputs))
        structures.append(structure)
        return leaves[::-1]

    leaves = _tagged(step, *inputs)[::-1]
    return jax.tree.unflatten(structures[0], leaves)


def _tagged(function: Callable[..., T], *inputs: PyTree) -> T:
    return set_xla_metadata(jax.jit(function)(*inputs), xla_cpu_small_call="true", inlineable="false")


def settled(array: Array) -> Array:
    """The same array, as one that XLA keeps in memory.

    XLA copies cheap arithmetic into each of its uses, which can multiply the code of a loop's body, and so the
    time to compile and to run it. It does not copy a quotient. The divisor is hidden from it, and is
    found to be 1 only when machine code is made.
    """
    return array / jax.lax.optimization_barrier(jnp.ones_like(array))
