"""Each check in `optics.laws` passes what is lawful, and catches what is broken."""

import itertools
import traceback

import hypothesis
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.internal.conjecture import providers

import optics
from optics import Continuation, Iteration, Lens, Optic, Para, identity
from optics.laws import LawError, arrays, check_composition, check_equivalent, check_gradient, check_lens, like
from tests.optics.generated import stateful, stochastic

FEW = {"examples": 25}


def failure(check, *arguments, **options):
    with pytest.raises(LawError) as caught:
        check(*arguments, **options)
    return caught.value


@given(st.data(), st.sampled_from([(), (3,), (40, 50)]), st.sampled_from([(-1, 1), (0.25, 0.5), (-3e4, -2), (7, 7)]))
def test_arrays_keep_their_shape_and_bounds(data, shape, bounds):
    array = data.draw(arrays(shape, float, *bounds))
    assert (array.shape, array.dtype) == (shape, np.float32)
    assert bounds[0] <= array.min() <= array.max() <= bounds[1]


@given(like({"x": np.ones(2), "index": 3, "rest": (jax.ShapeDtypeStruct((2,), bool), st.just("own"), None, abs)}))
def test_a_strategy_follows_its_example(value):
    assert (value["x"].shape, value["x"].dtype, value["rest"][0].dtype) == ((2,), np.float32, bool)
    assert 0 <= value["index"] <= 3
    assert value["rest"][1:] == ("own", None, abs)


FIRST = Lens(lambda pair: pair[0], lambda pair, new: (new, pair[1]), name="first")


@pytest.mark.parametrize(
    ("lens", "example"),
    [
        (FIRST, (np.ones(2), 3)),
        (FIRST, ("a", "b")),
        (Lens(lambda celsius: celsius * 1.8 + 459.67, lambda _, rankine: (rankine - 459.67) / 1.8), 1.0),
    ],
)
def test_a_lawful_lens_passes_in_spite_of_rounding(lens, example):
    check_lens(lens, example, **FEW)


COUNTING = Lens(lambda s: s[0], lambda s, new: (new, s[1] + (new != s[0])))


@pytest.mark.parametrize(
    ("law", "lens", "example"),
    [
        ("get-put", Lens(lambda s: s[0], lambda s, new: (new, 0 * s[1])), (1.0, 1.0)),
        ("put-get", Lens(lambda s: s, lambda s, new: s), 1.0),
        ("put-put", COUNTING, (1.0, 0)),
        ("get-put", Lens(str.upper, lambda _, new: new), "a"),
    ],
)
def test_a_broken_lens_law_is_named(law, lens, example):
    assert failure(check_lens, lens, example, laws=law).law == law


def test_a_lens_is_held_only_to_what_it_claims():
    check_lens(COUNTING, (1.0, 0), laws=["get-put", "put-get"], **FEW)


def test_a_failure_is_short_and_shrunk_and_shows_both_sides():
    error = failure(check_lens, Lens(lambda x: x, lambda _, y: jnp.minimum(y, 4.5), name="cap"), 1.0, laws="put-get")
    assert str(error).splitlines() == [
        "put-get fails for cap: expected get(put(x, y)) = y, but 4.5 ≠ 5",
        "  x = 0",
        "  y = 5",
        "  get(put(x, y)) = 4.5",
    ]
    assert (error.counterexample, error.left, error.right) == ({"x": 0, "y": 5}, 4.5, 5)
    assert not any("hypothesis" in frame.filename for frame in traceback.extract_tb(error.__traceback__))
    assert error.__context__ is None


def test_a_fault_of_one_part_in_fifty_thousand_is_no_rounding():
    assert failure(check_lens, Lens(lambda x: x, lambda _, y: y * 1.00002), 1.0, laws="put-get").law == "put-get"


def test_nan_equals_nothing():
    root = Lens(jnp.sqrt)
    error = failure(check_equivalent, root, root, 1.0)
    assert "NaN" in str(error) and error.counterexample["inputs"] == [-1]
    check_equivalent(root, root, arrays(low=0), **FEW)


def test_a_check_compiles_once_and_ignores_the_profile_and_the_loaded_modules(monkeypatch):
    traces, drawn = [], [[], []]
    lens = Lens(lambda x: x, lambda _, y: traces.append(y) or y)
    check_lens(lens, arrays(2).map(lambda x: drawn[0].append(x.tolist()) or x), laws="put-get", **FEW)
    assert len(traces) == 1

    monkeypatch.setattr(providers, "_get_local_constants", lambda: pytest.fail("this writes to .hypothesis"))
    hypothesis.settings.register_profile("idle", max_examples=1, phases=[hypothesis.Phase.explicit])
    hypothesis.settings.load_profile("idle")
    try:
        check_lens(lens, arrays(2).map(lambda x: drawn[1].append(x.tolist()) or x), laws="put-get", **FEW)
    finally:
        hypothesis.settings.load_profile("quick")
    assert drawn[0] == drawn[1] and len(drawn[0]) >= 25


def layer(slope):
    def backward(residual, dy):
        w, x, y = residual
        return jnp.outer(slope(y) * dy, x), w.T @ (slope(y) * dy)

    return Para(Optic(lambda w, x: ((w, x, jnp.tanh(w @ x)), jnp.tanh(w @ x)), backward, dom=2))


def test_a_gradient_passes_where_rounding_is_all_that_is_left_of_it():
    check_gradient(layer(lambda y: 1 - y * y), np.ones((5, 4)), np.ones(4), **FEW)


def test_a_wrong_gradient_is_caught():
    error = failure(check_gradient, Lens(lambda x: 1e-4 * x**3, lambda x, dy: 2.99e-4 * x**2 * dy), 1.0)
    x, dy = error.counterexample.values()
    assert (error.law, error.right) == ("the gradient", pytest.approx(3e-4 * x**2 * dy))


def test_any_slope_will_do_at_a_kink():
    check_gradient(Lens(lambda x: jnp.maximum(x, 0), lambda x, dy: (x > 0) * dy), np.ones(2), **FEW)


def test_a_gradient_may_have_noise_and_leave_a_wire_out():
    def forward(x, y, noise):
        return noise * y, noise * x * y

    check_gradient(Optic(forward, lambda m, dz: (m * dz, None), dom=2, noise=optics.Normal()), 1.0, 1.0, **FEW)


class Sized(optics.Stateful):
    """Adds up its inputs, in as many cells as it is asked for."""

    dom = cod = ("x",)

    def initial(self, key, cells):
        return jnp.zeros(cells)

    def forward(self, total, x):
        return total + x, total + x

    def backward(self, total, dy):
        return total, dy.sum()


@pytest.mark.slow
def test_boxes_with_noise_and_memory_compose():
    check_composition(stochastic(1, 1, 2).named("noisy") >> stateful(2, 2, 1), 9, steps=2, examples=10)
    check_composition(Sized(), 1.0, requests=2, steps=2, examples=10)


def test_a_residual_kept_in_python_breaks_composition():
    kept = {}
    square = Optic(lambda x: (kept.update(x=x), x * x), lambda _, dy: 2 * kept["x"] * dy)
    assert failure(check_composition, square, 1.0).law in ("interchange", "naturality of the braid")


def test_memory_kept_in_python_breaks_composition():
    calls = itertools.count()
    assert failure(check_composition, Lens(lambda x: x + next(calls)), 1.0).law == "identity"


def test_open_diagrams_are_equivalent_up_to_rounding():
    def scale(k):
        return Lens(lambda x: k * x, lambda _, dy: k * dy)

    check_equivalent(scale(0.1) >> scale(0.7), scale(0.07), np.ones(2), **FEW)
    error = failure(check_equivalent, identity(), Lens(lambda x: x, lambda _, dy: -dy), 1.0)
    assert error.counterexample == {"inputs": [0], "feedback": [1]}


def test_memory_tells_open_diagrams_apart_at_a_later_step():
    def source(absorb):
        return Iteration(0.0, absorb=absorb)

    error = failure(check_equivalent, source(lambda m, dx: m + dx), source(lambda m, dx: dx))
    assert "['forward'][2]" in str(error)


def chaos(rule, name="x"):
    return Iteration(0.3, name=name) >> Continuation(rule)


def test_rounding_does_not_part_closed_diagrams_even_in_chaos():
    check_equivalent(chaos(lambda x: 3.7 * x * (1 - x)), chaos(lambda x: 0.925 - 3.7 * (x - 0.5) ** 2))


def test_closed_diagrams_part_at_the_earliest_step():
    counting, capped = chaos(lambda x: x + 1), chaos(lambda x: jnp.minimum(x + 1, 700))
    assert failure(check_equivalent, counting, capped, seeds=[4, 2]).counterexample == {"seed": 4, "step": 700}
    check_equivalent(counting, optics.Unroll(capped, 3), steps=200, seeds=1)


def test_only_what_is_observed_must_agree():
    def noisy(size, **options):
        return Iteration(jnp.zeros(size), name="x") >> Continuation(lambda x, noise: x + noise, **options)

    one, two = (noisy(size, noise=optics.Normal()) for size in (1, 2))
    check_equivalent(one, two, observe=lambda memory: memory["x"][0], steps=10)
    assert "the types differ" in str(failure(check_equivalent, one, two))


def test_a_box_that_insists_on_float32_is_checked_on_the_type_that_it_declares():
    def scale(k):
        return Lens(lambda x: 3 * x, lambda _, y: k * y, accepts=[jax.ShapeDtypeStruct((2,), np.float32)])

    check_lens(scale(1 / 3), **FEW)
    assert failure(check_lens, scale(0.333), laws="get-put").law == "get-put"


@pytest.mark.parametrize(
    "check",
    [
        lambda: check_lens(Lens(abs), 1.0),
        lambda: check_lens(FIRST, st.nothing()),
        lambda: check_gradient(Lens(abs), 1.0, examples=2),
        lambda: check_gradient(identity(), 3, examples=2),
        lambda: check_composition(chaos(abs)),
        lambda: check_equivalent(chaos(abs), chaos(abs, "y")),
        lambda: check_equivalent(chaos(abs), chaos(abs), steps=2),
    ],
)
def test_a_check_that_can_test_nothing_says_so(check):
    with pytest.raises(ValueError, match="nothing to test"):
        check()


@pytest.mark.parametrize(
    ("check", "message"),
    [
        (lambda: check_lens(abs, 1.0), "lens must be a diagram"),
        (lambda: check_lens(FIRST), r"inputs must be .* \['x'\] of first, found 0"),
        (lambda: check_lens(FIRST, (1, 2), laws="putput"), "laws must be one or more of get-put"),
        (lambda: check_lens(FIRST, (1, 2), examples=0), "examples must be from 1"),
        (lambda: check_lens(FIRST, (1, 2), exampels=1), "no option is named 'exampels'"),
        (lambda: check_lens(FIRST, (1, 2), tolerance=float("nan")), "tolerance must be"),
        (lambda: check_equivalent(identity(1), identity(2), 1.0), "must have the same wires"),
        (lambda: check_equivalent(FIRST, FIRST, (1, 2), seeds=3), "seeds does not apply to open"),
        (lambda: check_equivalent(chaos(abs), chaos(abs), observe="y"), r"observe must be .* \['x'\], found 'y'"),
        (lambda: arrays(low=1, high=0), "in order"),
    ],
)
def test_bad_arguments_are_refused(check, message):
    with pytest.raises((TypeError, ValueError), match=message):
        check()
