"""The lens laws, for an optic whose backward pass writes what its forward pass reads."""

from collections.abc import Iterable
from typing import Unpack

import jax

from optics.diagram import Diagram
from optics.laws import passes
from optics.laws.claims import Claim
from optics.laws.search import Case, Options, Trial
from optics.para import Para
from optics.wires import PyTree

__tracebackhide__ = True

LAWS = ("get-put", "put-get", "put-put")


def check_lens(
    lens: Diagram | Para,
    *inputs: PyTree,
    laws: str | Iterable[str] = LAWS,
    outputs: PyTree = None,
    **options: Unpack[Options],
) -> None:
    """Check put(x, get(x)) = x, get(put(x, y)) = y, and put(put(x, y), z) = put(x, z).

    >>> from optics import Lens
    >>> check_lens(Lens(lambda pair: pair[0], lambda pair, new: (new, pair[1])), (1.0, 2.0), examples=10)

    Args:
        inputs: an example or a strategy for each input wire.
        laws: those that the lens claims, of "get-put", "put-get" and "put-put".
        outputs: an example or a strategy for what is put. By default, anything of the type that `get` gives.
    """
    lens, claimed = passes.as_diagram(lens, "lens"), [laws] if isinstance(laws, str) else list(laws)
    if not claimed or not set(claimed) <= set(LAWS):
        raise ValueError(f"laws must be one or more of {', '.join(LAWS)}, found {laws!r}")

    def claims(lens: Diagram, case: Case) -> list[Claim]:
        running, x, y, z = passes.start(lens, case), case["x"], case.get("y"), case.get("z")

        def get(x: PyTree) -> PyTree:
            return passes.split(*running, x)[0]

        def put(x: PyTree, y: PyTree) -> PyTree:
            sent = passes.split(*running, x)[1](y)[0]
            if not jax.tree.leaves(sent):
                raise ValueError(f"nothing to test: {lens} sends nothing back")
            return sent

        sides = {
            "get-put": lambda: (("put(x, get(x))", "x"), put(x, get(x)), x),
            "put-get": lambda: (("get(put(x, y))", "y"), get(put(x, y)), y),
            "put-put": lambda: (("put(put(x, y), z)", "put(x, z)"), put(put(x, y), z), put(x, z)),
        }
        return [Claim(law, *sides[law](), scale=passes.last_place(case | {"get": get(x)})) for law in claimed]

    trial, sources = Trial(str(lens), lens, claims, options), passes.generated_inputs(lens, inputs)
    views = passes.generated_outputs(lens, sources, outputs)
    cases = passes.cases({"x": sources, "y": views, "z": views} | passes.seeded(lens))
    unused = {"get-put": ("y", "z"), "put-get": ("z",), "put-put": ()}
    trial.search(cases, shown=lambda case, law: {name: case[name] for name in case if name not in unused[law]})
