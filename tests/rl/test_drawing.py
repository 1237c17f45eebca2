"""The pictures of the algorithms, and `optics-rl draw`."""

from functools import cache
from xml.etree import ElementTree

import pytest

import rl
import systems
from optics import Box
from optics.interpreter.resolution import resolve
from optics.part import walk
from rl.algorithms.catalogue import algorithm
from rl.cli import main
from tests.optics.geometry import connections, crossings, marks, overlaps
from tests.rl.test_catalogue import ROWS

make = cache(systems.make)


def texts(sheet, role=None, changed=None):
    return [mark.text for mark in marks(sheet, "text") if role in (None, mark.role) and changed in (None, mark.changed)]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "system"), ROWS)
def test_every_algorithm_is_drawn_whole_and_typed_with_no_overlap_and_no_needless_crossing(name, system):
    diagram = algorithm(name)(make(system))
    (sheet,) = diagram.draw().sheets
    assert overlaps(sheet) == []
    # The second player's policy must pass the first player's action to reach its agent.
    assert crossings(sheet) == (name == "independent-q-learning")
    # These fit an actor by least squares, so nothing runs along the three wires of its loss.
    assert len(texts(sheet, "forward")) == len(texts(sheet, "wire")) - 3 * (name == "ctac") > 0
    boxes = {part.name.rpartition("/")[2] for _, part in walk(resolve(diagram)) if isinstance(part, Box)}
    assert boxes <= set(texts(sheet, "name"))


def test_combs_side_by_side_are_drawn_without_overlaps():
    plant = systems.DelaySystem(
        drift=lambda t, x, past: -past[0],
        input_gain=[[1.0], [0.0]],
        delays=[1.0],
        history=[0.5, 0.1],
        dt=0.1,
        horizon=5.0,
        observe=[0],
    )
    (sheet,) = rl.ctac(plant).draw().sheets
    assert overlaps(sheet) == []
    assert {"history", "insight", "Signature"} <= set(texts(sheet))


def test_q_learning_is_a_sampled_step_and_then_a_max(cliff):
    drawing = rl.q_learning(cliff).draw()
    (sheet,) = drawing.sheets
    assert {"SampledStep", "Max", "discount = 0.99", "epsilon = 0.1", "step_size = 0.1", "f32[48,4]"} <= set(
        texts(sheet)
    )
    loop = [
        ("update", "head"),
        ("head", "backup"),
        ("backup", "agent"),
        ("agent", "respond"),
        ("observe", "respond"),
        ("step", "choice"),
    ]
    assert set(map(frozenset, loop)) <= set(connections(sheet, "forward")) & set(connections(sheet, "backward"))
    assert max(map(len, drawing.text.splitlines())) <= 80


def test_sarsa_differs_from_q_learning_in_its_choice_and_its_agent(cliff):
    sheets = rl.q_learning(cliff).draw(against=rl.sarsa(cliff)).sheets
    assert [texts(sheet, changed=True) for sheet in sheets] == [["*Max", "*Agent"], ["*Taken", "*CommittedAgent"]]


@pytest.mark.parametrize(("name", "system"), [("dqn", "CartPole-v1"), ("value-gradient", "hutchinson")])
def test_an_algorithm_built_twice_does_not_differ_from_itself(name, system):
    first, second = (algorithm(name)(make(system)) for _ in range(2))
    assert not any(mark.changed for sheet in first.draw(against=second).sheets for mark in sheet.marks)


def command(capsys, *arguments):
    with pytest.raises(SystemExit) as stop:
        main(["draw", *map(str, arguments)])
    return stop.value.code, *capsys.readouterr()


def test_the_command_prints_text(cliff, capsys):
    expected = rl.sarsa(cliff, step_size=0.5).draw(depth=0).text + "\n"
    assert command(capsys, "sarsa", "CliffWalking-v1", "--set", "step-size=0.5", "--depth", 0) == (0, expected, "")


def test_a_setting_goes_to_each_algorithm_that_has_it(capsys, tmp_path):
    settings = ["--set", "n=7", "--set", "discount=0.5", "--out", tmp_path / "pair.svg"]
    assert command(capsys, "sarsa", "CliffWalking-v1", "--against", "n-step-sarsa", *settings) == (0, "", "")
    found = [element.text for element in ElementTree.parse(tmp_path / "pair.svg").iter()]
    assert (found.count("discount = 0.5"), found.count("steps = 7"), found.count("n-step-sarsa")) == (2, 1, 1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--out", "picture.png"], "--out must be a .svg or .txt file"),
        (["--out", "absent/picture.svg"], "in a folder that exists"),
        (["--depth", "-1"], "--depth"),
        (["--against", "salsa"], "no algorithm is named 'salsa'"),
        (["--against", "sarsa", "--set", "n=3"], "there is no setting 'n'"),
    ],
)
def test_a_mistake_is_one_line(arguments, message, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    status, out, error = command(capsys, "q-learning", "CliffWalking-v1", *arguments)
    assert (status, out, error.count("\n")) == (2, "", 1)
    assert message in error
