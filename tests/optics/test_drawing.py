"""Drawing diagrams that know nothing of rewards."""

import itertools
import random
import sys
from collections import Counter
from functools import reduce
from operator import matmul, rshift
from typing import NamedTuple
from xml.etree import ElementTree

import jax
import jax.numpy as jnp
import pytest
from rich.cells import cell_len

from optics import (
    Box,
    Comb,
    Context,
    Continuation,
    Copies,
    Diagram,
    Iteration,
    Lens,
    Para,
    State,
    Unroll,
    braid,
    identity,
)
from optics.diagram import Permutation
from tests.optics.geometry import connections, crossings, marks, overlaps

SVG = "{http://www.w3.org/2000/svg}"


def box(name, dom=1, cod=1):
    return Lens(lambda *x: x[0], dom=dom, cod=cod, name=name)


def texts(drawing, sheet=0, changed=None):
    return [mark.text for mark in marks(drawing.sheets[sheet], "text") if changed in (None, mark.changed)]


def place(drawing, text):
    return next(mark.points[0] for mark in marks(drawing.sheets[0], "text") if mark.text == text)


class Scale(Box):
    factor: float
    dom = cod = ("x",)

    def forward(self, x):
        return None, self.factor * x

    def backward(self, _, dy):
        return self.factor * dy


class Holder(Box):
    """Runs the diagram that it holds."""

    body: Diagram
    dom = cod = ("x",)

    def forward(self, x):
        y, pull_back = self.body.split(x)
        return pull_back, y

    def backward(self, pull_back, dy):
        return pull_back(dy)


class Sides(Comb):
    before: Diagram
    after: Diagram
    residuals: int

    def sides(self):
        return self.before, self.after, self.residuals


def closed(middle):
    return Iteration(jnp.zeros(3), name="memory") >> middle >> Continuation(lambda x: x, name="end")


class Generator:
    """Random diagrams of every construction. Each box sends its name, and notes the names that it is sent."""

    def __init__(self, seed):
        self.random, self.numbers, self.joins = random.Random(seed), itertools.count(), Counter()

    def name(self):
        return f"{'b' * self.random.choice([1, 1, 12])}{next(self.numbers)}"

    def box(self, inputs, outputs):
        name = self.name()

        def get(*sources):
            self.joins.update(frozenset((source, name)) for source in sources)
            return name if outputs == 1 else (name,) * outputs

        return Lens(get, dom=inputs, cod=[self.random.choice(["w", "a long name"])] * outputs, name=name)

    def diagram(self, inputs, outputs, size):
        pick, smaller = self.random.randint, size - 1
        kind = (
            self.random.choice(["box", ">>", ">>", "@", "@", "braid", "group", "comb", "comb", "para"])
            if size
            else "box"
        )
        if kind == ">>":
            middle = pick(0, 3)
            return self.diagram(inputs, middle, smaller) >> self.diagram(middle, outputs, smaller)
        if kind == "@":
            i, o = pick(0, inputs), pick(0, outputs)
            return self.diagram(i, o, smaller) @ self.diagram(inputs - i, outputs - o, smaller)
        if kind == "braid":
            crossing = Permutation(("x",) * inputs, tuple(self.random.sample(range(inputs), inputs)))
            return crossing if inputs == outputs else crossing >> self.diagram(inputs, outputs, smaller)
        if kind == "para":
            own, ports = pick(0, inputs) * pick(0, 1), pick(1, 2)
            para = Para(self.diagram(ports + inputs - own, outputs, smaller), ports)
            return para.reparametrise(self.diagram(own, ports, smaller // 2)).optic
        if kind == "group":
            return (identity(0) @ self.diagram(inputs, outputs, smaller)).named(self.name())
        if kind == "comb":
            ports, given, taken, residuals = (
                self.random.choice([inputs, pick(0, inputs)]),
                pick(0, 2),
                pick(0, 2),
                pick(0, 2),
            )
            before = self.diagram(inputs - ports, given + residuals, smaller // 2)
            comb = Sides(before, self.diagram(taken + residuals, outputs, smaller // 2), residuals).named(self.name())
            return comb(self.diagram(ports + given, taken, smaller))
        return self.box(inputs, outputs)


@pytest.mark.parametrize("seed", range(30))
def test_any_diagram_is_drawn_without_overlaps_and_wired_as_it_runs(seed):
    generator = Generator(seed)
    inputs, outputs = seed % 4, seed % 3
    diagram = generator.box(0, inputs) >> generator.diagram(inputs, outputs, 4) >> generator.box(outputs, 0)
    diagram.get()
    wiring = generator.joins.copy()
    for depth in 0, 1, None:
        (sheet,) = diagram.draw(depth=depth).sheets
        assert overlaps(sheet) == []
        crossings(sheet)
    assert connections(sheet, "forward") == wiring


@pytest.mark.parametrize("order", list(itertools.permutations(range(4))), ids=str)
def test_a_permutation_has_one_crossing_for_each_inversion(order):
    sources, sinks = (
        reduce(matmul, [box(f"{name}{i}", *wires) for i in range(4)]) for name, wires in (("a", (0, 1)), ("b", (1, 0)))
    )
    (sheet,) = (box("open", 1, 0) >> sources >> Permutation(("x",) * 4, order) >> sinks).draw().sheets
    assert crossings(sheet) == sum(a > b for a, b in itertools.combinations(order, 2))
    expected = Counter([frozenset((None, "open")), *(frozenset((f"a{a}", f"b{b}")) for b, a in enumerate(order))])
    assert connections(sheet, "forward") == connections(sheet, "backward") == expected


def test_equal_diagrams_have_one_picture():
    f, g, h = box("f"), box("g"), box("h", 2, 1)
    assert (f @ g >> braid() >> braid() >> identity(2) >> h).draw().text == (f @ g >> h).draw().text


def test_the_forward_lane_runs_right_above_the_backward_lane():
    arrows = {mark.role: mark.points for mark in marks(box("f", 1, 0).draw().sheets[0], "arrow")}
    ((x, y), (ahead, _)), ((back_x, back_y), (back_ahead, _)) = arrows["forward"], arrows["backward"]
    assert ahead > x and back_ahead < back_x and y < back_y


@pytest.mark.parametrize(
    "finish",
    [
        lambda para: para,
        lambda para: para.reparametrise(box("r", "s", ["p", "q"])),
        lambda para: box("before") >> para.close(Iteration(0, cod="p") @ Iteration(0, cod="q")) >> box("after"),
    ],
    ids=["open", "reparametrised", "closed"],
)
def test_parameters_enter_from_above_without_crossing(finish):
    drawing = finish(Para(box("f", ["p", "x"])) >> Para(box("g", ["q", "x"]))).draw()
    (sheet,) = drawing.sheets
    assert (overlaps(sheet), crossings(sheet)) == ([], 0)
    ends = {mark.points[-1] for mark in marks(sheet, "line") if mark.role == "forward"}
    for name in "f", "g":
        x, y = place(drawing, name)
        assert y > max(place(drawing, "p")[1], place(drawing, "q")[1])
        assert any(abs(end_x - x) <= 2 and end_y == y - 1 for end_x, end_y in ends)


def test_a_context_is_a_comb_with_its_filling_between_the_teeth_and_its_memory_as_a_loop():
    total = Context((0, 1), lambda m, y: (m + y, y), lambda m, x: (m, x + 1), name="sum")
    for drawing, filling in (total(box("f")).draw(), "f"), (total.draw(), "hole"):
        (comb,) = [mark for mark in marks(drawing.sheets[0], "outline") if mark.role == "comb"]
        (left, _), (right, floor) = comb.points[2:4]
        x, y = place(drawing, filling)
        assert place(drawing, "iterate")[0] < left < x < right < place(drawing, "respond")[0]
        assert y < floor < place(drawing, "sum")[1] and ("Lens" in texts(drawing)) == (filling == "f")
        assert [mark.role for mark in marks(drawing.sheets[0], "line")].count("memory") == 1


class Pair(NamedTuple):
    left: jax.Array
    right: jax.Array


@pytest.mark.parametrize(
    ("get", "expected"),
    [
        (lambda x: jnp.outer(x, x).astype("int8"), "i8[3,3]"),
        (lambda x: Pair(x, x), "Pair"),
        (lambda x: lambda: x, "function"),
        (lambda x: jax.tree_util.Partial(jnp.add, x), "function"),
        (lambda x: (x, x[0] > 0), "(f32[3], bool[])"),
        (lambda x: [x] * 50, "list of 50"),
    ],
)
def test_a_wire_has_a_short_type(get, expected):
    diagram = State(jnp.zeros(3)) >> Lens(get) >> Continuation(lambda _: 1.0)
    assert expected in texts(diagram.draw())


def test_wires_have_their_own_types_among_namesakes_in_a_batch_and_inside_a_box():
    twice = Lens(lambda x: jnp.tile(x, 2), lambda x, dy: dy[: len(x)])
    inside = Unroll(Copies(Holder(twice >> twice >> twice) >> Continuation(lambda x: x), 5), 7)
    drawing = (State(jnp.zeros(3)) >> twice >> inside).draw()
    assert {f"f32[{n}]" for n in (3, 6, 12, 24, 48, "7,5,6")} <= set(texts(drawing))
    assert {"steps = 7", "copies = 5"} <= set(texts(drawing))


def test_drawing_compiles_nothing_and_runs_nothing(caplog):
    ran = []
    diagram = closed(Lens(lambda x: jax.debug.callback(ran.append, x) or jnp.sinh(x), lambda _, dy: dy))
    with jax.log_compiles():
        assert "f32[3]" in texts(diagram.draw())
        assert not ran and "Compiling" not in caplog.text
        jax.jit(lambda: 1)()
        assert "Compiling" in caplog.text


def test_an_open_or_ill_typed_diagram_has_names_alone():
    wrong = Lens(lambda x: x @ jnp.zeros(4), dom="vector", name="f")
    assert set(texts(wrong.draw())) == {"vector", "f", "Lens", "x"}
    assert set(texts(closed(wrong).draw())) == {
        "memory",
        "Iteration",
        "vector",
        "f",
        "Lens",
        "x",
        "end",
        "Continuation",
    }


def test_depth_opens_one_level_of_names_at_a_time():
    diagram = closed((Holder(Scale(2.0).named("inner") >> box("f")) >> box("g")).named("outer"))
    seen = [{"outer", "holder", "inner"} & set(texts(diagram.draw(depth=depth))) for depth in (0, 1, 2, None)]
    assert seen == [{"outer"}, {"outer", "holder"}, {"outer", "holder", "inner"}, {"outer", "holder", "inner"}]
    assert "f32[3]" in texts(closed(Holder(Scale(2.0)).named("a") >> Holder(Scale(2.0))).draw(depth=0))


def test_against_marks_changed_numbers_parts_and_wires_and_nothing_else():
    def changes(first, second, **options):
        drawing = first.draw(against=second, **options)
        assert not any(map(overlaps, drawing.sheets))
        return [texts(drawing, sheet, changed=True) for sheet in (0, 1)]

    f, g, scale = box("f", cod="a"), box("g", cod="b"), Scale(0.123456)
    assert changes(closed(scale >> box("f")), closed(Scale(0.123456) >> box("f"))) == [[], []]
    assert changes(f >> scale, f >> Scale(0.123457)) == [["*factor = 0.123456"], ["*factor = 0.123457"]]
    assert changes(f >> scale, (f >> scale).swap(scale=g.named("g"))) == [["*Scale"], ["*Lens"]]
    assert changes(Lens(abs), Lens(round))[0] == ["*maps = (function, nothing)"]
    sink = box("sink", 2, 0)
    assert [sorted(found) for found in changes(f @ g >> sink, f @ g >> braid() >> sink)] == [["*a", "*b"]] * 2


def test_a_folded_part_is_marked_if_anything_inside_it_differs():
    def marked(factor):
        drawing = Holder(Scale(1.0)).draw(depth=0, against=Holder(Scale(factor)))
        return [mark.changed for sheet in drawing.sheets for mark in marks(sheet, "outline")]

    assert (marked(1.0), marked(2.0)) == ([False, False], [True, True])


def test_the_svg_can_stand_in_a_page_many_times():
    root = ElementTree.fromstring(closed(Scale(2.0)).draw().svg)
    assert {element.tag.removeprefix(SVG) for element in root.iter()} == {"svg", "rect", "path", "text"}
    assert not {"id", "class"} & {name for element in root.iter() for name in element.attrib}


def test_all_text_has_the_contrast_that_wcag_asks_on_its_own_opaque_paper():
    def luminance(colour):
        channels = (int(colour[i : i + 2], 16) / 255 for i in (1, 3, 5))
        linear = (c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in channels)
        return sum(weight * c for weight, c in zip((0.2126, 0.7152, 0.0722), linear, strict=True)) + 0.05

    context = Context((0.0, 1.0), lambda m, y: (m + y, y), lambda m, x: (m, x))
    root = ElementTree.fromstring(context(Holder(Scale(1.0))).draw(against=context(Holder(Scale(2.0)))).svg)
    assert (root[0].get("width"), root[0].get("height")) == (root.get("width"), root.get("height"))
    papers = {root[0].get("fill")} | {e.get("fill") for e in root.iter(f"{SVG}path") if e.get("stroke")} - {"none"}
    inks = {element.get("fill") for element in root.iter(f"{SVG}text")}
    assert min(luminance(paper) / luminance(ink) for paper in papers for ink in inks) >= 4.5


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        ("<script>\"&amp;'", "<script>\"&amp;'"),
        ("a\nb\x1b[31m\x00", r"a\nb\x1b[31m\x00"),
        ("\u202eright\ud800", r"\u202eright\ud800"),
        ("価値関数🙂e\u0301", "価値関数🙂e\u0301"),
    ],
    ids=["markup", "controls", "direction", "wide"],
)
def test_a_name_stays_text(name, shown, tmp_path):
    drawing = Lens(abs, dom=name, cod=0, name=name).draw(tmp_path / "a.svg", captions=[name])
    root = ElementTree.parse(tmp_path / "a.svg").getroot()
    assert [element.text for element in root.iter(f"{SVG}text")].count(shown) == 3
    assert root.get("aria-label") == shown
    assert drawing.text.count(shown) == 3
    assert len({cell_len(line) for line in drawing.text.splitlines() if line.endswith(tuple("┐│┘"))}) == 1


def calls(function):
    """The number of Python calls that it makes, which unlike its time is the same in every run."""
    count = itertools.count()
    sys.setprofile(lambda *_: next(count))
    try:
        function()
    finally:
        sys.setprofile(None)
    return next(count)


def row(length):
    return closed(reduce(rshift, [Scale(1.0)] * length))


def test_the_work_is_linear_in_the_number_of_boxes():
    def work(length):
        diagram = row(length)
        return calls(lambda: (drawing := diagram.draw(against=diagram)).svg + drawing.text)

    work(1)
    few, more, most = map(work, (10, 40, 70))
    assert most - more < 1.05 * (more - few)


def test_five_thousand_boxes_in_a_row_are_drawn_but_not_unasked():
    diagram = reduce(rshift, [Scale(1.0)] * 5000)
    assert diagram.draw().text.count("scale") == 5000
    assert diagram._repr_svg_() is None


def test_a_notebook_shows_a_diagram_and_a_drawing():
    diagram = closed(Scale(2.0))
    drawing = diagram.draw()
    assert diagram._repr_svg_() == drawing._repr_svg_() == drawing.svg
    assert str(drawing) == drawing.text
    too_deep = reduce(lambda inner, _: Holder(inner), range(300), Scale(1.0))._repr_svg_()
    assert too_deep is None
    assert identity(0).draw().text == ""


def test_a_path_is_written_in_the_form_of_its_suffix(tmp_path):
    drawing = box("f").draw(tmp_path / "f.SVG")
    box("f").draw(str(tmp_path / "f.txt"))
    assert (tmp_path / "f.SVG").read_text("utf-8") == drawing.svg + "\n"
    assert (tmp_path / "f.txt").read_text("utf-8") == drawing.text + "\n"


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"path": "f.png"}, ValueError, "path must end in .svg or .txt, found 'f.png'"),
        ({"path": "absent/f.svg"}, FileNotFoundError, "there is no folder 'absent'"),
        ({"depth": -1}, ValueError, "depth must be from 0 to .*, found -1"),
        ({"depth": 1.5}, TypeError, "depth must be a whole number, found 1.5"),
        ({"against": "sarsa"}, TypeError, "against must be a diagram, found str"),
        ({"captions": ["a", "b"]}, ValueError, "a string for each diagram"),
    ],
)
def test_a_bad_argument_is_named(options, error, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(error, match=message):
        box("f").draw(**options)
    assert not list(tmp_path.iterdir())
