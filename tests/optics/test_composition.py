import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import optics
import rl
from optics import Continuation, Iteration, Lens, Optic, State, WireError, identity


def after(diagram, steps=1, seed=0):
    program = optics.compile(diagram)
    return program.run(program.init(seed), steps).memory


def shape(*dimensions):
    return jax.ShapeDtypeStruct(dimensions, jnp.float32)


@pytest.mark.slow
def test_five_thousand_boxes_compose_print_and_run():
    box, chain = Lens(lambda x: x + 1, lambda x, dy: dy, name="add"), identity()
    for _ in range(5000):
        chain = chain >> box
    assert repr(chain).count("add") == 5000
    assert chain.get(0) == 5000
    assert chain.swap(add=Lens(lambda x: x + 2)).get(0) == 10000
    assert after(Iteration(0) >> chain >> Continuation(lambda x: x), steps=2)["iteration"] == 10000


def test_diagrams_are_immutable():
    with pytest.raises(dataclasses.FrozenInstanceError):
        Lens(abs).label = "other"


def test_wires_that_differ_in_number_are_refused_at_once():
    with pytest.raises(WireError, match=r"one gives the wires \['a'\], but two takes \['b', 'c'\]"):
        Lens(abs, cod="a", name="one") >> Lens(max, dom=["b", "c"], name="two")


def test_wires_that_differ_in_type_name_both_boxes_and_both_types():
    diagram = Iteration(jnp.zeros(3), name="maker") >> Continuation(lambda x: x, accepts=[shape(4)], name="taker")
    with pytest.raises(WireError, match=r"'maker' sends float32\[3\] but 'taker' takes float32\[4\]"):
        optics.compile(diagram)


def test_the_backward_lane_is_checked_too():
    middle = Lens(lambda x: x, lambda x, dy: dy, accepts_back=[shape()], name="middle")
    with pytest.raises(WireError, match=r"'end' sends int32\[\] but 'middle' takes float32\[\]"):
        optics.compile(Iteration(0.0) >> middle >> Continuation(lambda x: 1, name="end"))


def test_a_box_that_declares_no_types_is_still_named_with_its_sender():
    diagram = Iteration(jnp.zeros(3), name="maker") >> Continuation(lambda x: x + jnp.ones(4), name="taker")
    with pytest.raises(WireError, match=r"^in 'taker': .*\(4,\).* It was sent float32\[3\] from 'maker'"):
        optics.compile(diagram)


def test_memory_keeps_its_type():
    with pytest.raises(WireError, match=r"'cell' remembers float32\[3\].*float32\[\] from 'sum'"):
        optics.compile(Iteration(jnp.zeros(3), name="cell") >> Continuation(jnp.sum, name="sum"))


def test_an_optic_must_give_a_residual():
    with pytest.raises(WireError, match="residual, output"):
        Optic(lambda x: x, lambda m, dy: dy).get(1)


def test_only_a_closed_diagram_compiles():
    with pytest.raises(WireError, match="only a closed diagram runs"):
        optics.compile(Iteration(0))


def test_only_a_continuation_without_memory_or_noise_can_be_called():
    with pytest.raises(TypeError, match="only a continuation"):
        Lens(abs)(1)
    with pytest.raises(TypeError, match="optics.compile"):
        Continuation(lambda x, noise: x, noise=optics.Uniform())(1)
    with pytest.raises(TypeError, match="optics.compile"):
        (Iteration(0) >> Continuation(abs))()


def walker():
    return Iteration(0.0) >> Continuation(lambda x, noise: x + noise, noise=optics.Normal())


@pytest.mark.parametrize("box", [Iteration(0.0) >> Continuation(abs), State(0.0) >> walker().factors[1]])
def test_a_stateful_or_stochastic_box_used_twice_is_refused(box):
    with pytest.raises(ValueError, match=r"\.named"):
        optics.compile(box @ box)


def test_once_named_two_uses_have_their_own_noise_and_memory():
    memory = after(walker().named("a") @ walker().named("b"), steps=5)
    assert memory["a/iteration"] != memory["b/iteration"]
    assert memory["a/iteration"] == after(walker().named("a"), steps=5)["a/iteration"]


def test_parts_go_by_name_and_by_path_where_names_repeat():
    inner = Lens(abs, name="f") >> Lens(abs, name="g")
    diagram = inner.named("left") @ Lens(abs, name="f").named("h") @ (identity(0) @ Lens(abs, name="f")).named("right")
    assert list(diagram.parts) == ["left", "left/f", "g", "h", "right", "right/f"]
    assert diagram.swap(**{"right/f": Lens(lambda x: 0)}).get(-1, -2, -3) == (1, 2, 0)


def test_a_swapped_part_takes_the_name_and_so_the_noise_of_its_slot():
    other = Continuation(lambda x, noise: x + noise, noise=optics.Normal(), name="other")
    swapped = walker().swap(continuation=other)
    assert list(swapped.parts) == ["iteration", "continuation"]
    assert after(swapped, 5) == after(walker(), 5)


def test_a_misspelt_swap_lists_the_names():
    with pytest.raises(ValueError, match="no part is named 'iteratoin'; the parts are: iteration, continuation"):
        walker().swap(iteratoin=Iteration(1.0))


def test_a_refused_swap_says_how_to_change_a_number_and_what_to_subclass(cliff):
    diagram = rl.q_learning(cliff)
    with pytest.raises(ValueError, match=r"algorithm's function .* swap\(policy=EpsilonGreedy\(epsilon=\.\.\.\)\)"):
        diagram.swap(epsilon=0.3)
    bases = {"choice": "rl.Choice", "loss": "rl.Loss", "values": "rl.Approximator", "model": "optics.Box"}
    for slot, base in bases.items():
        with pytest.raises(TypeError, match=f"found function; to write your own, subclass {base}$"):
            diagram.swap(**{slot: lambda values: values})


def test_an_error_in_a_box_that_is_run_alone_names_no_sender():
    with pytest.raises(WireError, match=r"^in 'lens': 'int' object has no attribute 'x'. It was sent int32\[\]$"):
        Lens(lambda value: value.x).get(1)


def test_a_box_may_leave_out_a_pass_until_that_is_run():
    class Forward(optics.Box):
        dom = cod = ("x",)

        def forward(self, x):
            return None, x + 1

    y, backward = Forward().split(1)
    assert y == 2
    with pytest.raises(NotImplementedError, match="Forward must define backward"):
        backward(1)


def test_a_swap_must_fit_its_slot():
    with pytest.raises(WireError, match="the slot 'iteration'"):
        walker().swap(iteration=Lens(abs))
    with pytest.raises(TypeError, match="found float"):
        walker().swap(iteration=0.5)


class Twice(optics.Box):
    inner: optics.Diagram
    dom = cod = ("x",)

    def forward(self, x):
        return None, self.inner.get(self.inner.get(x))

    def backward(self, _, dy):
        return dy


def test_a_held_diagram_can_be_swapped_and_gets_its_noise():
    diagram = Iteration(1.0) >> Twice(Lens(lambda x: 3 * x, name="held")) >> Continuation(lambda x: x)
    assert after(diagram)["iteration"] == 9
    noisy = diagram.swap(held=Lens(lambda x, noise: x + noise, noise=optics.Uniform()))
    assert 1 < after(noisy)["iteration"] < 3
    with pytest.raises(TypeError, match="'twice/held/iteration' has memory"):
        optics.compile(diagram.swap(held=optics.Para(Lens(max, dom=2)).close(Iteration(0.0))))


class Doubling(optics.Comb):
    def sides(self):
        return Lens(lambda x: 2 * x), Lens(lambda y: y + 1, lambda y, dz: dz), 0


def test_combs_nest():
    context = optics.Context((0, 5), lambda m, y: (m + y, y), lambda m, _: (m, 5))
    nested, filled_in_turn = (context >> Doubling())(identity()), context(Doubling() >> identity())
    assert after(nested, 3)["context/iterate"][0] == after(filled_in_turn, 3)["context/iterate"][0] == 33


def test_a_hole_refuses_the_wrong_wires():
    with pytest.raises(WireError, match="the hole of context"):
        optics.Context((0, 0), max, max)(identity(2))


def test_copies_share_their_input_and_stack_their_feedback():
    inner = optics.Para(Continuation(lambda m, x: (m + x, m), dom=2)).close(Iteration(0, name="own"))
    hear = Iteration(jnp.zeros((2, 3), int), lambda m: 10, name="heard")
    memory = after(hear >> optics.Unroll(optics.Copies(inner, 3), 2), steps=2)
    np.testing.assert_array_equal(memory["own"], [40, 40, 40])
    np.testing.assert_array_equal(memory["heard"], [[20] * 3, [30] * 3])


def test_python_control_flow_in_a_box_is_explained():
    with pytest.raises(optics.WireError, match="'sign' must be written with jax.numpy"):
        optics.compile(optics.Iteration(1.0) >> optics.Continuation(lambda x: 1.0 if x else 0.0, name="sign"))


def test_a_field_that_was_not_declared_is_named_with_the_remedy():
    class Soft(optics.Box):
        dom = cod = ("x",)

        def __init__(self, temperature):
            self.temperature = temperature

    with pytest.raises(AttributeError, match="Soft.temperature.*`temperature: float`"):
        Soft(1.0)
