import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.random import threefry_2x32
from scipy import stats

import optics
from optics import Continuation, Iteration, Lens
from optics.interpreter.clock import Clock
from optics.interpreter.streams import threefry


def drawing(noise, convert=lambda x: x, name="draw"):
    shape = jax.eval_shape(lambda: convert(noise.sample(jnp.zeros(noise.words, jnp.uint32)))).shape
    draw = Continuation(lambda _, noise: convert(noise), noise=noise)
    return (Iteration(jnp.zeros(shape)) >> draw).named(name)


def heard(taps):
    return taps.backward["draw/iteration"]["x"]


def samples(diagram, steps, seed=0, start=0):
    program = optics.compile(diagram)
    return np.asarray(program.record(program.init(seed)._replace(clock=Clock.at(start)), steps, heard)[1])


@pytest.mark.parametrize(
    ("diagram", "distribution"),
    [
        (drawing(optics.Uniform((3,))), "uniform"),
        (drawing(optics.Normal((3,))), "norm"),
        (drawing(optics.Key(), lambda key: jax.random.exponential(key, (3,))), "expon"),
    ],
)
def test_noise_has_its_distribution_and_no_correlation(diagram, distribution):
    first, second = samples(diagram, 20_000), samples(diagram, 20_000, seed=1)
    assert stats.kstest(first.ravel(), distribution).pvalue > 1e-3
    correlations = np.corrcoef(np.hstack([first[1:], first[:-1], second[1:]]).T)
    assert np.abs(correlations - np.eye(9)).max() < 4 / np.sqrt(20_000)


def test_noise_ignores_the_other_boxes():
    alone, other = drawing(optics.Uniform()), drawing(optics.Normal((5,)), name="other")
    np.testing.assert_array_equal(samples(other @ alone, 10), samples(alone, 10))


@pytest.mark.parametrize("boundary", [2**31, 2**32, 2**40])
def test_the_clock_outlasts_32_bits(boundary):
    diagram = drawing(optics.Uniform())
    across = samples(diagram, 8, start=boundary - 4)
    np.testing.assert_array_equal(across[4:], samples(diagram, 8, start=boundary)[:4])
    assert not np.isin(across, samples(diagram, 8)).any()
    program = optics.compile(diagram)
    end = program.run(program.init()._replace(clock=Clock.at(boundary - 4)), 8)
    assert (int(end.clock), end.memory["draw/iteration"]) == (boundary + 4, across[-1])


def test_unrolled_steps_are_numbered_past_32_bits():
    diagram = drawing(optics.Uniform())
    program = optics.compile(optics.Unroll(diagram, 1000))
    end = program.run(program.init()._replace(clock=Clock.at(2**30)), 1)
    assert end.memory["draw/iteration"] == samples(diagram, 8, start=1000 * 2**30 + 999)[0]


def test_copies_have_independent_noise_however_they_nest():
    inner = drawing(optics.Uniform())
    program = optics.compile(optics.Copies(optics.Unroll(optics.Copies(inner, 3), 2), 3))
    assert len(np.unique(program.run(program.init(), 1).memory["draw/iteration"])) == 9


def walk(rate):
    def move(rate, x, noise):
        return rate * x + noise

    return Iteration(0.0) >> Continuation(jax.tree_util.Partial(move, rate), noise=optics.Normal())


def test_a_run_does_not_depend_on_its_chunks():
    program = optics.compile(walk(0.999))
    pieces = program.init(7)
    for steps in 1, 1022, 0, 3, 1500, 474:
        pieces = program.run(pieces, steps)
    chex.assert_trees_all_equal(pieces, program.run(program.init(7), 3000))


def test_until_stops_at_the_very_step():
    program = optics.compile(Iteration(0) >> Continuation(lambda x: x + 2))
    end = program.run(program.init(), 10**6, until=lambda memory: memory["iteration"] >= 5001)
    assert (end.memory["iteration"], int(end.clock)) == (5002, 2501)


class Adding(optics.Box):
    amount: float
    dom, cod = ("x",), ()

    def forward(self, x):
        return x, None

    def backward(self, x):
        return x + self.amount


def test_a_schedule_stands_in_for_a_number_and_counts_batched_steps():
    def total(diagram, steps):
        program = optics.compile(diagram)
        return float(program.run(program.init(), steps).memory["iteration"])

    diagram = Iteration(0.0) >> Adding(optics.LinearSchedule(4, 0, steps=4))
    assert total(diagram, 10) == total(optics.Unroll(diagram, 5), 2) == 4 + 3 + 2 + 1
    assert total(diagram @ optics.Unroll(optics.identity(0), 2), 5) == 4 + 2


@pytest.mark.slow
@pytest.mark.parametrize(
    "move",
    [
        lambda x: jnp.sort(x)[::-1] + 1,
        lambda x: x.at[jnp.array([0, 0, 2])].add(1.0),
        lambda x: jnp.linalg.solve(2 * jnp.eye(3), x + 1),
        lambda x: jnp.ones(3),
        lambda x: x,
        lambda x: jax.lax.cond(x[0] > 3, jnp.sqrt, jnp.exp, x),
        lambda x: jnp.outer(x, x) @ x / 9,
    ],
)
def test_a_step_may_hold_any_operation(move):
    diagram = Iteration(jnp.arange(3.0)) >> Lens(lambda x: x, lambda _, x: x) >> Continuation(move)
    program, expected = optics.compile(diagram), jnp.arange(3.0)
    for _ in range(3):
        expected = move(expected)
    np.testing.assert_allclose(program.run(program.init(), 3).memory["iteration"], expected, rtol=1e-5)


@pytest.mark.parametrize("steps", [1, 2])
@pytest.mark.parametrize("move", [lambda x: jnp.ones(3), lambda x: x[:0].sum() + jnp.ones(3), lambda x: 1 + x * 0])
def test_memory_that_is_never_read_can_be_unrolled(steps, move):
    program = optics.compile(optics.Unroll(Iteration(jnp.arange(3.0)) >> Continuation(move), steps))
    assert program.run(program.init(), 2).memory["iteration"].tolist() == [1, 1, 1]


@pytest.mark.parametrize("steps", [1, 2])
def test_memory_that_the_optimiser_finds_unused_can_be_unrolled(steps):
    program = optics.compile(optics.Unroll(Iteration(jnp.arange(3)) >> Continuation(lambda x: 0 * x + 1), steps))
    assert program.run(program.init(), 2).memory["iteration"].tolist() == [1, 1, 1]


def test_the_generator_is_threefry():
    key, x, y = np.random.default_rng(0).integers(2**32, size=(3, 2, 50), dtype=np.uint32)
    expected = threefry_2x32((key[0, 0], key[1, 0]), jnp.stack([x[0], y[0]]))
    np.testing.assert_array_equal(threefry(key[:, 0], x[0], y[0]), expected)


@pytest.mark.parametrize("steps", [0, 1, 2])
@pytest.mark.parametrize("size", [3, 5000])
def test_a_memory_that_is_overwritten_unread_can_be_recorded(steps, size):
    """A kernel with an input that it does not use aborts the process on JAX 0.10."""
    memory = optics.Iteration(jnp.zeros(size), lambda _: 1.0, lambda _, x: jnp.full(size, x), name="memory")
    program = optics.compile(memory >> optics.Continuation(lambda x: 2 * x, name="double"))
    after, seen = program.record(program.init(), steps, lambda taps: taps.forward["double"]["x"])
    assert seen.tolist() == [1] * steps and (after.memory["memory"] == 2 * (steps > 0)).all()


@pytest.mark.parametrize("steps", [3, 5000])
def test_a_batch_whose_answers_nobody_reads_still_runs(steps):
    counting = optics.Iteration(0, absorb=lambda n, _: n + 1, name="count") >> optics.Discard()
    program = optics.compile(optics.State(1.0) >> optics.Unroll(optics.Continuation(jnp.sin) @ counting, steps))
    assert program.run(program.init(), 2).memory["count"] == 2 * steps


@pytest.mark.slow
@pytest.mark.parametrize("generator", ["threefry2x32", "rbg"])
def test_a_step_that_draws_from_keys_compiles_to_what_it_does_eagerly(generator):
    def draws(x, key, noise):
        first, second = jax.random.split(jax.random.fold_in(key, 1))
        u, n = jax.random.uniform(noise) / 2, jax.random.choice(first, 3, p=jnp.ones(3) / 3)
        curves = jnp.arccos, jnp.arcsin, jnp.arctan, jnp.cosh, jnp.exp2, jnp.sinh, jax.lax.lgamma
        return x + n + jax.random.gamma(first, 2.0) + sum(curve(u) for curve in curves), second

    memory = optics.Iteration((0.0, jax.random.key(1, impl=generator)), cod=2, name="memory")
    unused = optics.State(0) >> optics.Continuation(lambda x, noise: x, noise=optics.Key(), name="unused")
    program = optics.compile((memory >> optics.Continuation(draws, dom=2, noise=optics.Key())) @ unused)
    eager = program.step(program.step(program.init()))
    np.testing.assert_allclose(program.run(program.init(), 2).memory["memory"][0], eager.memory["memory"][0], rtol=1e-5)


WEIGHT = 1.0


class Config:
    weight = 1.0


class Weighing(optics.Box):
    dom, cod = ("x",), ()

    def forward(self, x):
        return x, None

    def backward(self, x):
        return weighed(x)


def weighed(x):
    return sum(WEIGHT * Config.weight * x for _ in range(1))


@pytest.mark.parametrize("make", [Weighing, lambda: optics.Continuation(weighed)])
def test_a_new_program_sees_a_changed_global_variable(make, monkeypatch):
    def once():
        program = optics.compile(optics.Iteration(1.0, name="x") >> make())
        return program.run(program.init(), 1).memory["x"]

    assert once() == 1
    monkeypatch.setitem(globals(), "WEIGHT", 2.0)
    assert once() == 2
    monkeypatch.setattr(Config, "weight", 3.0)
    assert once() == 6
