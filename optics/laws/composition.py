"""The laws of a symmetric monoidal category, with a given diagram in them.

The interpreter keeps these laws for any box whose passes are pure functions. A box breaks them when it
keeps its residual, its memory or its randomness in Python, or composes in a way of its own.
"""

from typing import Unpack

import jax
import jax.numpy as jnp

from optics.diagram import Diagram, Group, braid, identity
from optics.laws import passes
from optics.laws.claims import Claim
from optics.laws.search import Case, Options, Trial
from optics.optic import Continuation, K, Lens
from optics.para import Para
from optics.wires import PyTree, Wires, pack, unpack

__tracebackhide__ = True

LAWS = {
    "identity": ("identity >> f >> identity", "f"),
    "associativity": ("(a >> f) >> b", "a >> (f >> b)"),
    "interchange": ("(a >> f) @ (g >> b)", "a @ g >> f @ b"),
    "naturality of the braid": ("f @ g >> braid", "braid >> g @ f"),
    "functoriality of K": ("K(f >> b)(k)", "K(f)(K(b)(k))"),
}


def check_composition(
    diagram: Diagram | Para,
    *inputs: PyTree,
    feedback: PyTree = None,
    requests: PyTree = None,
    steps: int | None = None,
    **options: Unpack[Options],
) -> None:
    """Check identity, associativity, interchange, naturality of the braid and functoriality of K, sample by sample.

    In a failure, f and g are two copies of the diagram, each with its own noise, memory and inputs.
    The lens a changes what they send back, b changes their outputs, and k is a continuation.

    >>> from optics import Lens
    >>> check_composition(Lens(lambda x: 2 * x, lambda x, dy: 2 * dy), 1.0, examples=5)

    Args:
        inputs: an example or a strategy for each input wire.
        feedback: one for what comes back, as a tuple if on several wires. By default, like the outputs.
        requests: what is asked of the outputs at the start, for a box that sizes its memory from that.
        steps: by default 3 with noise, memory or a schedule, and otherwise 1.
    """
    given = passes.as_diagram(diagram, "diagram")
    if not given.dom and not given.cod:
        raise ValueError(f"nothing to test: {given} is closed, so it has no wire to compose along")
    subject = passes.asked(given, requests)
    trial = Trial(str(given), subject, _claims, options)
    first = passes.episodes(subject, inputs, feedback, steps, passes.lasting(subject))
    second = {f"{name} of g": strategy for name, strategy in first.items()}
    trial.search(passes.cases(first | second | passes.seeded(subject)))


def _changed(*values: PyTree) -> PyTree:
    def change(x: PyTree) -> PyTree:
        return 1 - x if hasattr(x, "dtype") and jnp.issubdtype(x.dtype, jnp.number) else x

    return pack(jax.tree.map(change, values))


def _claims(diagram: Diagram, case: Case) -> list[Claim]:
    f, g, dom, cod = diagram.named("f"), diagram.named("g"), diagram.dom, diagram.cod
    # These leave what reaches the diagram as it was generated, so that it stays within the diagram's domain.
    a = Lens(lambda *xs: pack(xs), lambda *both: _changed(*both[len(dom) :]), dom=dom, cod=dom, name="a")
    b = Lens(_changed, lambda *both: pack(both[len(cod) :]), dom=cod, cod=cod, name="b")
    # k answers with the feedback, which it gets on wires of its own, and sends what it heard back along those.
    k, wires = Continuation(lambda *both: pack(both[len(cod) :] + both[: len(cod)]), dom=cod + cod), identity(cod)

    def beside(left: str, left_wires: Wires, right: str, right_wires: Wires) -> list[PyTree]:
        pairs = zip(case[left], case[right], strict=True)
        return [pack(unpack(x, left_wires, left) + unpack(y, right_wires, right)) for x, y in pairs]

    alone = case["inputs"], case["feedback"]
    both = beside("inputs", dom, "inputs of g", dom), beside("feedback", cod, "feedback of g", cod)
    answered = beside("inputs", dom, "feedback", cod), [None] * len(case["inputs"])
    sides = {
        "identity": (identity(dom) >> f >> wires, f, alone),
        "associativity": (Group(a >> f) >> b, a >> Group(f >> b), alone),
        "interchange": ((a >> f) @ (g >> b), a @ g >> f @ b, both),
        "naturality of the braid": (f @ g >> braid(cod, cod), braid(dom, dom) >> g @ f, both),
        "functoriality of K": (K((f >> b) @ wires)(k), K(f @ wires)(K(b @ wires)(k)), answered),
    }
    scale = passes.last_place(case)
    return [
        Claim(law, LAWS[law], passes.behaviour(left, case, *on), passes.behaviour(right, case, *on), scale)
        for law, (left, right, on) in sides.items()
    ]
