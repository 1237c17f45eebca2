"""A backward pass that claims to be the reverse derivative of its forward pass."""

from typing import Unpack

import equinox as eqx
import jax
import numpy as np

from optics.diagram import Diagram
from optics.laws import passes
from optics.laws.claims import Claim, inexact
from optics.laws.search import Case, Options, Trial, numeric
from optics.para import Para
from optics.wires import PyTree

__tracebackhide__ = True

NUDGE = 1e-4
"""How far, relative to its size, an input is moved to get it off a kink."""


def check_gradient(optic: Diagram | Para, *inputs: PyTree, **options: Unpack[Options]) -> None:
    """Check that the backward pass is the vector-Jacobian product that JAX derives from the forward pass.

    Where the backward pass sends None, it claims nothing. At a kink, such as ReLU's, any slope will do.

    >>> from optics import Optic
    >>> check_gradient(Optic(lambda x: (2 * x, x * x), lambda slope, dy: slope * dy), 1.0, examples=10)

    Args:
        inputs: an example or a strategy for each input wire.
    """
    optic = passes.as_diagram(optic, "optic")

    def claims(optic: Diagram, case: Case) -> list[Claim]:
        running, dy = passes.start(optic, case), case["dy"]
        floats, rest = eqx.partition(case["x"], inexact)

        def get(floats: PyTree) -> PyTree:
            return eqx.filter(passes.split(*running, eqx.combine(floats, rest))[0], inexact)

        y, derivative = jax.vjp(get, floats)
        (expected,) = derivative(jax.tree.map(lambda y, dy: dy.astype(y.dtype), y, eqx.filter(dy, inexact)))
        found, expected = _claimed(passes.split(*running, case["x"])[1](dy)[0], expected)
        return [Claim("the gradient", ("backward(x, dy)", "vjp(x, dy)"), found, expected, passes.last_place(case))]

    trial, points = Trial(str(optic), optic, claims, options, _nudged), passes.generated_inputs(optic, inputs)
    trial.search(passes.cases({"x": points, "dy": passes.generated_outputs(optic, points)} | passes.seeded(optic)))


def _claimed(found: PyTree, expected: PyTree) -> tuple[PyTree, PyTree]:
    """The two gradients, without the places where either is None."""
    if found is None or expected is None:
        return None, None
    (ours, structure), (theirs, other) = _children(found), _children(expected)
    if structure != other or jax.tree_util.treedef_is_leaf(structure):
        return found, expected
    pairs = [_claimed(x, y) for x, y in zip(ours, theirs, strict=True)]
    return structure.unflatten([x for x, _ in pairs]), structure.unflatten([y for _, y in pairs])


def _children(tree: PyTree) -> tuple[list[PyTree], PyTree]:
    return jax.tree.flatten(tree, is_leaf=lambda x: x is not tree)


def _nudged(case: Case) -> Case:
    random = np.random.default_rng(0)

    def moved(x: PyTree) -> PyTree:
        if not inexact(x):
            return x
        return np.asarray(x + NUDGE * (abs(x) + 1) * random.uniform(0.5, 1, x.shape)).astype(x.dtype)

    return case | {"x": jax.tree.map(moved, numeric(case["x"]))}
