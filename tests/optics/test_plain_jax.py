"""A compiled diagram goes under JAX's transformations and settings, and its code is let go."""

import gc
import operator
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import optics
import rl
import systems
from optics import Continuation, Iteration
from optics.interpreter import program as programs
from optics.interpreter.clock import Clock
from optics.interpreter.settings import inheriting
from optics.xla.kernel import one_kernel


class Scale(optics.Box):
    factor: float
    dom, cod = ("x",), ()

    def forward(self, x):
        return x, None

    def backward(self, x):
        return self.factor * x


def end(diagram, steps, **memory):
    program = optics.compile(diagram)
    start = program.init()
    return program.run(start._replace(memory=start.memory | memory), steps).memory["x"]


@pytest.mark.slow
def test_init_run_and_record_go_under_jit_and_vmap():
    program = optics.compile(Iteration(0.0) >> Continuation(lambda x, noise: x + noise, noise=optics.Uniform()))

    def both(seed, steps=1030):
        return program.record(program.run(program.init(seed), steps), 3, lambda taps: taps.backward["iteration"])

    each = [both(seed) for seed in (4, 9)]
    chex.assert_trees_all_close(jax.jit(both)(4), each[0])
    chex.assert_trees_all_close(jax.jit(both)(9, 1030), each[1])
    chex.assert_trees_all_close(jax.vmap(both)(jnp.array([4, 9])), jax.tree.map(lambda *x: jnp.stack(x), *each))
    with pytest.raises(TypeError, match=r"seed must be a whole number, found float32\[\]"):
        jax.jit(program.init)(0.5)


@pytest.mark.parametrize("derivative", [jax.grad, jax.jacfwd])
@pytest.mark.parametrize(
    ("make", "steps"),
    [(Scale, 1030), (lambda a: Continuation(lambda x: a * x), 1), (lambda a: Continuation(lambda x: a * x), 7)],
)
def test_the_derivative_of_a_power_by_a_number_in_the_diagram(derivative, make, steps):
    found = derivative(lambda a: end(Iteration(1.0, name="x") >> make(a), steps))(0.999)
    assert found == pytest.approx(steps * 0.999 ** (steps - 1), rel=1e-3)


def test_derivatives_by_the_memory_pass_through_batches_and_repeat():
    cubing = optics.Unroll(Iteration(0.0, name="x") >> Continuation(lambda x: x**3), 2)
    assert jax.grad(jax.grad(lambda x: end(cubing, 1, x=x)))(1.0) == 9 * 8


def test_the_derivative_by_the_start_of_a_schedule():
    found = jax.grad(lambda a: end(Iteration(1.0, name="x") >> Scale(optics.LinearSchedule(a, 1, 2)), 4))(3.0)
    assert found == pytest.approx(3.5), "the product is a (a + 1) / 2"


@pytest.mark.slow
def test_the_gradient_of_a_learnt_value_by_the_first_table():
    """With one state, one action and a discount of 0, each step keeps 1 − α of the entry."""
    mdp = systems.MDP.from_arrays(np.ones((1, 1, 1)), np.ones((1, 1)))
    program = optics.compile(rl.q_learning(mdp, discount=0.0, step_size=0.1))

    def learnt(table):
        start = program.init()
        return program.run(start._replace(memory=start.memory | {"update": table}), 10).memory["update"].sum()

    assert jax.jit(jax.grad(learnt))(jnp.zeros((1, 1))).item() == pytest.approx(0.9**10, rel=1e-5)


def test_an_input_that_does_not_move_adds_nothing_to_a_derivative():
    def total(x, zero):
        return one_kernel(partial(jax.lax.scan, length=3), lambda y, _: (y + jnp.sqrt(zero), None), x)[0]

    assert jax.jit(jax.jacfwd(total))(1.0, 0.0) == jax.jit(jax.grad(total))(1.0, 0.0) == 1


def test_running_leaves_the_snapshot_as_it_was():
    program = optics.compile(Iteration(jnp.ones(5000), name="x") >> Scale(2.0))
    start = program.init()
    assert program.run(start, 3).memory["x"][0] == 8 and (start.memory["x"] == 1).all()


@pytest.mark.slow
def test_old_programs_are_let_go_and_a_recent_one_is_not_traced_again(monkeypatch):
    monkeypatch.setattr(programs, "_jit", lru_cache(4)(programs._jit.__wrapped__))
    traces, functions, alive = [], [], []
    favourite = optics.compile(Iteration(1.0) >> Continuation(lambda x: traces.append(x) or x))
    favourite.run(favourite.init(), 2)
    before = len(traces)
    for i in range(6):

        def step(x, i=i):
            return one_kernel(partial(jax.lax.scan, length=2), lambda x, _: (x + i, None), x)[0]

        assert programs.Compiled(step).call(operator.call, 0.0) == 2 * i
        favourite.run(favourite.init(), 2)
        functions.append(weakref.ref(step))
        gc.collect()
        alive.append(len(jax.devices()[0].client.live_executables()))
    assert len(traces) == before and alive[-1] <= alive[2]
    assert not any(function() for function in functions[:3])


def test_a_thread_inherits_the_settings_and_gives_them_back():
    def settings():
        config = jax.config
        return config.jax_enable_x64, config.jax_default_prng_impl, config.jax_disable_jit, config.jax_debug_nans

    with jax.enable_x64(), jax.default_prng_impl("rbg"), jax.disable_jit(), jax.debug_nans(True):
        inherited = inheriting(settings)
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(inherited).result() == (True, "rbg", True, True)
        assert pool.submit(settings).result() == settings()


@pytest.mark.parametrize("step", [0, 2**24 + 1, 2**32 - 1, 2**32, 3 * 2**40 + 12345, 2**43 - 1])
def test_a_schedule_is_right_at_any_step(step):
    program = optics.compile(Iteration(1.0, name="x") >> Scale(optics.LinearSchedule(0, 1, 2**43)))
    after = program.run(program.init()._replace(clock=Clock.at(step)), 1)
    assert after.memory["x"].item() == pytest.approx(step / 2**43, rel=2e-7, abs=0)


@pytest.mark.parametrize(("start", "last"), [(1, 1e-9), (1e6, 0.01)])
def test_a_schedule_ends_on_its_end_however_small(start, last):
    program = optics.compile(Iteration(1.0, name="x") >> Scale(optics.LinearSchedule(start, last, 10)))
    assert program.run(program.init()._replace(clock=Clock.at(10)), 1).memory["x"] == np.float32(last)
