"""The laws of the category, sample by sample. Each is also run on something broken, and must notice."""

import itertools
import operator
from dataclasses import dataclass
from typing import Any

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import optics
from optics import Continuation, Iteration, Para, identity
from optics.laws import LawError, check_composition, composition
from optics.wires import pack
from tests.optics.generated import Generator, behaviour, closed, lens, lens_maps, listed, memory_after, mix, plain


@dataclass(frozen=True)
class Category:
    then: Any = operator.rshift
    beside: Any = operator.matmul
    braid: Any = optics.braid
    optic: Any = optics.Optic
    box: Any = identity


def smudge(width):
    return lens(lens_maps(0, width, width), width, width)


def smudged_then(f, g):
    return smudge(len(f.dom)) >> f >> g


def smudged_beside(f, g):
    return (f >> smudge(len(f.cod))) @ g


def half_braid(m, n):
    """Crosses the forward lanes and forgets the backward ones."""
    return lens((lambda xs: [*xs[m:], *xs[:m]], lambda xs, dys: dys), m + n, m + n)


def forgetful_optic(forward, backward, **options):
    """Keeps the input where it should keep the residual."""
    return optics.Optic(lambda *xs: (list(xs), forward(*xs)[1]), backward, **options)


def impure_box(width):
    """Counts its calls in Python, behind the interpreter's back."""
    calls = itertools.count()
    return lens((lambda xs: mix(next(calls), xs, width), lambda xs, dys: dys), width, width)


def the_tensor_is_associative(g, c):
    a, b, d = (g.diagram(*g.widths(2), depth=1) for _ in range(3))
    return behaviour(c.beside(c.beside(a, b), d)), behaviour(c.beside(a, c.beside(b, d)))


def the_empty_diagram_is_the_unit(g, c):
    f = g.diagram(*g.widths(2))
    return [behaviour(c.beside(identity(0), f)), behaviour(c.beside(f, identity(0)))], [behaviour(f)] * 2


def interchange(g, c):
    u, v, w, x, y, z = g.widths(6)
    a, b, d, e = (g.diagram(*ends, depth=1) for ends in ((u, v), (v, w), (x, y), (y, z)))
    return behaviour(c.beside(a >> b, d >> e)), behaviour(c.beside(a, d) >> c.beside(b, e))


def boxes_slide_through_the_braid(g, c):
    w, x, y, z = g.widths(4)
    a, b = g.diagram(w, x), g.diagram(y, z)
    return behaviour(a @ b >> c.braid(x, z)), behaviour(c.braid(w, y) >> b @ a)


def the_braid_is_its_own_inverse(g, c):
    x, y = g.widths(2)
    return behaviour(c.braid(x, y) >> optics.braid(y, x)), behaviour(identity(x + y))


def the_hexagon(g, c):
    x, y, z = g.widths(3)
    in_two = optics.braid(x, y) @ identity(z) >> identity(y) @ optics.braid(x, z)
    return behaviour(c.braid(x, y + z)), behaviour(in_two)


def as_optic(c, maps, inputs, outputs):
    get, put = maps
    return c.optic(lambda *xs: (xs, pack(get(xs))), lambda xs, *dys: pack(put(xs, dys)), dom=inputs, cod=outputs)


def composed(first, second):
    """The textbook composite of two lenses."""
    (get_1, put_1), (get_2, put_2) = first, second
    return lambda xs: get_2(get_1(xs)), lambda xs, dzs: put_1(xs, put_2(get_1(xs), dzs))


def lenses_embed_in_optics(g, c):
    x, y, z = g.widths(3)
    a, b = g.maps(x, y), g.maps(y, z)
    return behaviour(c.then(as_optic(c, a, x, y), as_optic(c, b, y, z))), behaviour(lens(composed(a, b), x, z))


def the_embedding_keeps_the_tensor(g, c):
    w, x, y, z = g.widths(4)
    a, b = g.maps(w, x), g.maps(y, z)
    product = (
        lambda xs: a[0](xs[:w]) + b[0](xs[w:]),
        lambda xs, dys: a[1](xs[:w], dys[:x]) + b[1](xs[w:], dys[x:]),
    )
    return behaviour(c.beside(as_optic(c, a, w, x), as_optic(c, b, y, z))), behaviour(lens(product, w + y, x + z))


def a_map_slides_along_the_residual(g, c):
    (x, y), salt = g.widths(2), g.salt()
    get, put = g.maps(x, y)

    def optic(early, late):
        return c.optic(
            lambda *xs: (early(mix(salt, xs, 2)), pack(get(xs))), lambda m, *dys: pack(put(late(m), dys)), dom=x, cod=y
        )

    def slid(m):
        return mix(salt + 1, m, 3)

    return behaviour(optic(slid, list)), behaviour(optic(list, slid))


def continuation(salt, width):
    return Continuation(lambda *zs: pack(mix(salt, zs, width)), dom=width)


def k_gives_the_function_that_it_should(g, c):
    (x, y), salt = g.widths(2), g.salt()
    (get, put), xs = g.maps(x, y), mix(g.salt(), [], x)
    pulled = c.then(lens((get, put), x, y), continuation(salt, y))
    return listed(pulled(*xs), x), put(xs, mix(salt, get(xs), y))


def para_k_is_a_functor(g, c):
    """Closing the ports before composing or after gives the same continuation."""
    p, q, x, y, z = g.widths(5)
    a, b, k = Para(g.diagram(p + x, y, 1), p), Para(g.diagram(q + y, z, 1), q), continuation(g.salt(), z)
    first, second = g.diagram(0, p, 1), g.diagram(0, q, 1)
    left = (c.then(a, b) >> k).close(first @ second)
    return behaviour(left), behaviour(a.close(first) >> (b >> k).close(second))


def para_keeps_the_tensor(g, c):
    p, q, w, x, y, z = g.widths(6)
    a, b = Para(g.diagram(p + w, x, 1), p), Para(g.diagram(q + y, z, 1), q)
    first, second = g.diagram(0, p, 1), g.diagram(0, q, 1)
    return behaviour(c.beside(a, b).close(first @ second)), behaviour(a.close(first) @ b.close(second))


def reparametrisations_compose(g, c):
    r, q, p, x, y = g.widths(5)
    para, near, far = Para(g.diagram(p + x, y, 1), p), g.diagram(q, p, 1), g.diagram(r, q, 1)
    once = para.reparametrise(c.then(far, near))
    return behaviour(once.optic), behaviour(para.reparametrise(near).reparametrise(far).optic)


def iteration_is_a_functor(g, c):
    """(M, x0, i) pushed through a lens is (M × X, get x0, put then i then get), run here in plain Python."""
    (x, y), start, salt = g.widths(2, least=1), g.salt(), g.salt()
    (emit, _), (get, put) = g.maps(1, x), g.maps(x, y)
    iteration = Iteration(start, lambda m: pack(emit([m])), lambda m, *dxs: mix(salt, [m, *dxs], 1)[0], cod=x)
    found = memory_after(iteration >> c.then(lens((get, put), x, y), continuation(3, y)), steps=4)

    m, xs = start, emit([start])
    for _ in range(4):
        m = mix(salt, [m, *put(xs, mix(3, get(xs), y))], 1)[0]
        xs = emit([m])
    return found, {"iteration": m}


def iterations_side_by_side_are_independent(g, c):
    x, y = g.widths(2)
    a, b = Iteration(g.salt(), name="a") >> g.diagram(1, x), Iteration(g.salt(), name="b") >> g.diagram(1, y)
    k, h = continuation(1, x), continuation(2, y)
    return memory_after(c.beside(a, b) >> k @ h), memory_after(a >> k) | memory_after(b >> h)


class Remembering(optics.Stateful):
    maps: Any
    start: int
    dom = cod = ("x",)

    def initial(self, *_):
        return self.start

    def forward(self, memory, x):
        return [memory, x], self.maps[0]([memory, x])[0]

    def backward(self, residual, dy):
        return tuple(self.maps[1](residual, [dy]))


def a_box_with_memory_is_a_para_closed_by_an_iteration(g, c):
    maps, start = g.maps(2, 1), g.salt()
    by_parts = Para(lens(maps, 2, 1) >> c.box(1)).close(Iteration(start, name="memory"))
    return behaviour(by_parts), behaviour(Remembering(maps, start).named("memory"))


def a_context_is_its_three_maps(g, c):
    (get, put), m, x = g.maps(1, 1), g.salt(), g.salt()
    respond, iterate = (lambda m, y: tuple(mix(1, [m, y], 2))), (lambda m, dx: tuple(mix(2, [m, dx], 2)))
    found = memory_after(optics.Context((m, x), respond, iterate)(lens((get, put), 1, 1) >> c.box(1)))
    for _ in range(3):
        m, dy = respond(m, *get([x]))
        m, x = iterate(m, *put([x], [dy]))
    return found, {"context/iterate": (m, x)}


def context(g, name):
    salt = g.salt()

    def respond(m, y, noise):
        return tuple(mix(salt, [m, y, (1000 * noise).astype(int)], 2))

    return optics.Context(
        (salt, 1), respond, lambda *both: tuple(mix(salt, both, 2)), name=name, noise=optics.Uniform()
    )


def contexts_side_by_side_are_the_product(g, c):
    left, right, a, b = context(g, "left"), context(g, "right"), g.diagram(1, 1), g.diagram(1, 1)
    return memory_after((left @ right)(c.beside(a, b))), memory_after(left(a)) | memory_after(right(b))


def compiled_equals_eager(g, c):
    x, y = g.widths(2, least=1)
    diagram, seed = closed(g.diagram(x, y) >> c.box(y)), g.salt()
    program = optics.compile(diagram)
    return plain(program.run(program.init(seed), 3).memory), memory_after(diagram, 3, seed)


def unrolling_is_stepping(g, c):
    x, y = g.widths(2, least=1)
    diagram = closed(g.diagram(x, y) >> c.box(y))
    return memory_after(optics.Unroll(diagram, 3), steps=2), memory_after(diagram, steps=6)


SMUDGED_THEN, SMUDGED_BESIDE = Category(then=smudged_then), Category(beside=smudged_beside)
BROKEN = {
    the_tensor_is_associative: SMUDGED_BESIDE,
    the_empty_diagram_is_the_unit: SMUDGED_BESIDE,
    interchange: SMUDGED_BESIDE,
    boxes_slide_through_the_braid: Category(braid=half_braid),
    the_braid_is_its_own_inverse: Category(braid=half_braid),
    the_hexagon: Category(braid=half_braid),
    lenses_embed_in_optics: SMUDGED_THEN,
    the_embedding_keeps_the_tensor: SMUDGED_BESIDE,
    a_map_slides_along_the_residual: Category(optic=forgetful_optic),
    k_gives_the_function_that_it_should: SMUDGED_THEN,
    para_k_is_a_functor: SMUDGED_THEN,
    para_keeps_the_tensor: SMUDGED_BESIDE,
    reparametrisations_compose: SMUDGED_THEN,
    iteration_is_a_functor: SMUDGED_THEN,
    iterations_side_by_side_are_independent: SMUDGED_BESIDE,
    a_box_with_memory_is_a_para_closed_by_an_iteration: Category(box=smudge),
    a_context_is_its_three_maps: Category(box=smudge),
    contexts_side_by_side_are_the_product: SMUDGED_BESIDE,
    compiled_equals_eager: Category(box=impure_box),
    unrolling_is_stepping: Category(box=impure_box),
}


def check(law, category):
    @settings(phases=[Phase.generate], max_examples=8 if law in (compiled_equals_eager, unrolling_is_stepping) else 20)
    @given(st.data())
    def holds(data):
        left, right = law(Generator(data), category)
        assert left == right, "the law is broken"

    holds()


@pytest.mark.slow
@pytest.mark.parametrize("law", BROKEN)
def test_the_law_holds(law):
    check(law, Category())


@pytest.mark.parametrize("law", BROKEN)
def test_the_law_catches_what_is_broken_on_purpose(law):
    with pytest.raises(AssertionError, match="the law is broken"):
        check(law, BROKEN[law])


@pytest.mark.slow
@settings(phases=[Phase.generate], max_examples=4)
@given(st.data())
def test_generated_diagrams_keep_the_laws_of_composition(data):
    g = Generator(data)
    x, y, z = *g.widths(1), *g.widths(2, least=1)
    diagram = g.diagram(x, y, depth=0) >> g.diagram(y, z, depth=1)
    check_composition(diagram, *[999] * x, steps=2, examples=3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("law", "name", "broken"),
    [
        ("identity", "identity", lambda wires: smudge(len(wires))),
        ("associativity", "Group", lambda inner: inner >> smudge(len(inner.cod))),
        ("naturality of the braid", "braid", lambda m, n: half_braid(len(m), len(n))),
        ("functoriality of K", "K", lambda optic: lambda k: smudged_then(optic, k)),
    ],
)
def test_the_kit_catches_a_category_that_is_broken_on_purpose(law, name, broken, monkeypatch):
    monkeypatch.setattr(composition, name, broken)
    with pytest.raises(LawError, match=f"^{law} fails"):
        check_composition(smudge(1), 9)
