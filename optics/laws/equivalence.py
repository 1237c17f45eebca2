"""Observational equivalence: two diagrams that nothing outside them can tell apart."""

import math
from collections.abc import Callable, Iterable
from typing import Unpack

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from optics.batching import span
from optics.counts import seed_list, whole
from optics.diagram import Diagram
from optics.interpreter import fold
from optics.interpreter.fold import Snapshot
from optics.interpreter.initialisation import init
from optics.interpreter.program import Compiled, Program
from optics.interpreter.resolution import remembered
from optics.laws import passes
from optics.laws.claims import TOLERANCE, Claim, apart, inexact, layout, magnitude
from optics.laws.search import Case, Options, Trial, relative
from optics.para import Para
from optics.wires import PyTree, WireError, keyless, same_type

__tracebackhide__ = True

LAW, SIDES = "equivalence", ("first", "second")

Pair = tuple[Diagram, Diagram]
Paths = str | Iterable[str] | None
Observe = Callable[[dict[str, PyTree]], PyTree]
Carry = tuple[Array, Array, Array, Snapshot, Snapshot]
"""The step, whether the two differ, whether anything has moved, and the snapshot of each."""


def check_equivalent(
    first: Diagram | Para,
    second: Diagram | Para,
    *inputs: PyTree,
    feedback: PyTree = None,
    requests: PyTree = None,
    steps: int | None = None,
    seeds: int | Iterable[int] | None = None,
    observe: Paths | Observe = None,
    **options: Unpack[Options],
) -> None:
    """Check that two diagrams behave alike, sample by sample. Boxes at the same path get the same noise.

    Open diagrams must give the same outputs and send the same back, on generated inputs and feedback.
    Closed ones must have the same memory after every step, and a failure shows the earliest difference.

    >>> from optics import Lens
    >>> check_equivalent(Lens(lambda x: x + x), Lens(lambda x: 2 * x), 1.0, examples=5)

    Args:
        inputs, feedback, requests: for open diagrams, as in `check_composition`.
        steps: for closed diagrams, by default 1,000. For open ones, as in `check_composition`.
        seeds: for closed diagrams, a count or a list. By default, 5.
        observe: for closed diagrams, the paths whose memory is compared, or a JAX function of the
            memory by path. By default, every path that both have.
    """
    pair = passes.as_diagram(first, "first"), passes.as_diagram(second, "second")
    if len({(len(diagram.dom), len(diagram.cod)) for diagram in pair}) > 1:
        wires = (f"{diagram} maps {list(diagram.dom)} to {list(diagram.cod)}" for diagram in pair)
        raise WireError(f"first and second must have the same wires, but {' and '.join(wires)}")
    closed, name = not pair[0].dom and not pair[0].cod, " and ".join(dict.fromkeys(map(str, pair)))
    for_open = {"inputs": inputs or None, "feedback": feedback, "requests": requests, **options, "tolerance": None}
    for argument, value in (for_open if closed else {"seeds": seeds, "observe": observe}).items():
        if value is not None:
            raise ValueError(f"{argument} does not apply to {'closed' if closed else 'open'} diagrams, such as {name}")
    if closed:
        steps, seeds = whole(1000 if steps is None else steps, "steps"), seed_list(5 if seeds is None else seeds)
        return _check_closed(name, pair, steps, seeds, observe, relative(options.get("tolerance", TOLERANCE)))

    one, other = (passes.asked(diagram, requests) for diagram in pair)
    trial = Trial(name, (one, other), _open_claims, options)
    episodes = passes.episodes(one, inputs, feedback, steps, passes.lasting(one, other))
    trial.search(passes.cases(episodes | passes.seeded(one) | passes.seeded(other)))


def _open_claims(pair: Pair, case: Case) -> list[Claim]:
    seen = (passes.behaviour(diagram, case, case["inputs"], case["feedback"]) for diagram in pair)
    left, right = ({lane: behaviour[lane] for lane in ("forward", "backward")} for behaviour in seen)
    return [Claim(LAW, SIDES, left, right, passes.last_place(case))]


def _check_closed(
    name: str, pair: Pair, steps: int, seeds: Iterable[int], observe: Paths | Observe, tolerance: float
) -> None:
    one, other = (Program(diagram).diagram for diagram in pair)
    observe = observe if callable(observe) else _at_paths(observe, remembered(one), remembered(other))

    compiled, earliest, changed = Compiled((one, other)), None, False
    for seed in seeds:
        arguments = np.uint32(seed), np.uint32(steps)
        step, differs, moved, seen = compiled.call(_in_step, *arguments, observe=observe, tolerance=tolerance)
        changed |= bool(moved)
        if differs:
            earliest, steps = ({"seed": seed, "step": int(step)}, seen), int(step) - 1
            if steps < 0:
                break
    if earliest is not None:
        case, (left, right) = earliest
        claim = Claim(LAW, SIDES, *_differing(left, right, tolerance))
        raise claim.error(name, claim.fault(tolerance) or claim.fault(0) or "", case)
    if not changed:
        raise ValueError(f"nothing to test: what is observed of {name} never changed in {steps:,} steps")


def _at_paths(paths: Paths, first: list[str], second: list[str]) -> Observe:
    shared = [path for path in first if path in second]
    chosen = shared if paths is None else [paths] if isinstance(paths, str) else list(paths)
    if not shared:
        raise ValueError(f"nothing to test: no path has memory in both; first has {first}, and second has {second}")
    if not chosen or not set(chosen) <= set(shared):
        raise ValueError(f"observe must be one or more of the paths with memory in both, {shared}, found {paths!r}")
    return lambda memory: {path: memory[path] for path in chosen}


def _differing(left: PyTree, right: PyTree, tolerance: float) -> tuple[PyTree, PyTree]:
    """Of two dictionaries, only the entries that differ."""
    if not isinstance(left, dict) or not isinstance(right, dict) or left.keys() != right.keys():
        return left, right
    keys = [key for key in left if Claim(LAW, SIDES, left[key], right[key]).fault(tolerance)] or list(left)
    return {key: left[key] for key in keys}, {key: right[key] for key in keys}


def _in_step(
    pair: Pair, seed: Array, steps: Array, observe: Observe, tolerance: float
) -> tuple[Array, Array, Array, tuple[PyTree, PyTree]]:
    """Run both until they differ: the step, whether they do, whether anything moved, and what is seen of each.

    Rounding is taken out after each step. Left in, it would grow, break a tie, and part the two runs.
    """
    stride = math.lcm(*map(span, pair))

    def advance(diagram: Diagram, snapshot: Snapshot) -> Snapshot:
        return jax.lax.fori_loop(0, stride // span(diagram), lambda _, now: fold.step(diagram, now)[0], snapshot)

    def seen(snapshot: Snapshot) -> PyTree:
        return jax.tree.map(lambda x: jnp.asarray(keyless(x)), observe(snapshot.memory))

    def far(x: Array, y: Array, before: Array) -> Array:
        return apart(x, y, tolerance, magnitude(before, jnp) if inexact(before) else 0, jnp)

    def anywhere(flags: PyTree) -> Array:
        return jnp.any(jnp.array([False, *(flag.any() for flag in jax.tree.leaves(flags))]))

    def levelled(x: Array, y: Array, before: Array) -> Array:
        return jnp.where(far(x, y, before), y, x) if inexact(x) else y

    def both(carry: Carry) -> Carry:
        step, _, moved, old, other = carry
        one, other = advance(pair[0], old), advance(pair[1], other)
        differs = anywhere(jax.tree.map(far, seen(one), seen(other), seen(old)))
        moved |= anywhere(jax.tree.map(jnp.not_equal, seen(one), seen(old)))
        level = {path: jax.tree.map(levelled, one.memory[path], other.memory[path], old.memory[path]) for path in alike}
        return step + 1, differs, moved, one, other._replace(memory=other.memory | level)

    one, other = (init(diagram, seed) for diagram in pair)
    alike = [path for path in one.memory if path in other.memory and same_type(one.memory[path], other.memory[path])]
    left, right = seen(one), seen(other)
    if layout(left) != layout(right):
        return jnp.uint32(0), jnp.bool(True), jnp.bool(False), (left, right)
    start = jnp.uint32(0), anywhere(jax.tree.map(far, left, right, left)), jnp.bool(False), one, other
    step, differs, moved, one, other = jax.lax.while_loop(lambda c: (c[0] < steps) & ~c[1], both, start)
    return step, differs, moved, (seen(one), seen(other))
