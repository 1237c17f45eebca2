"""The signature learners under dead time and bounds, and what they hand out where they cannot hold a plant."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.linalg import solve_discrete_are

import rl
import systems
from rl.cli import main
from rl.features.lenses import HistoryWindow
from tests.released import late_actuator

LEARNERS = rl.value_gradient, rl.ctac


def lag(dead_time, rate=-1.0, start=1.0, **more):
    given = {"control_cost": 0.1, "dt": 0.1, "horizon": 20, "history": [start], "dead_time": dead_time} | more
    return systems.DelaySystem(drift=lambda t, x, past: rate * x, input_gain=[[1.0]], **given)


def smith(dead_time, rate, dt=0.1):
    """The least cost of `lag`: that of drifting through the dead time, and then the Riccati value from there."""
    times = (np.arange(2000) + 0.5) * dt / 2000
    rows = np.stack([np.exp(rate * times), np.expm1(rate * times) / rate])
    (q, s), (_, r) = rows @ rows.T * dt / 2000
    value = solve_discrete_are([[np.exp(rate * dt)]], [[np.expm1(rate * dt) / rate]], [[q]], [[r + 0.1 * dt]], s=[[s]])
    return np.expm1(2 * rate * dead_time) / (2 * rate) + value[0, 0] * np.exp(2 * rate * dead_time)


def test_moments_are_legendres_and_their_derivative_is_by_the_endpoint():
    ages = np.linspace(1, 0, 401)
    lens = rl.Moments.of(ages, np.array([0, 3]), np.array([0, 0.01]), np.array([1.0, 2.0]))
    window = HistoryWindow(jnp.column_stack([0 * ages + 0.7, 2 * ages - 1]), 1 - ages, 1 / 400, jnp.zeros((0, 2)))
    pending = -0.02 * np.sqrt([1, 3, 5]) * [1, -1, 1]
    np.testing.assert_allclose(lens.samples(window), [0.7, *(np.array([0, 2 / 3**0.5, 0]) + pending)], atol=0.015)
    features, pull_back = lens.split(window)
    slope = jnp.sin(jnp.arange(len(features)))
    expected = jax.grad(lambda knots: lens(window._replace(knots=knots)) @ slope)(window.knots)[-1]
    np.testing.assert_allclose(pull_back(slope), expected, rtol=1e-4, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("learner", LEARNERS)
def test_a_late_control_is_nearly_as_good_as_smiths_predictor(learner):
    for rate in -0.25, -0.05:
        costs = rl.evaluate(rl.train(learner(lag(3.05, rate)), seeds=2)).costs
        np.testing.assert_allclose(costs, smith(3.05, rate), rtol=0.02)


@pytest.mark.slow
def test_so_is_one_behind_a_quick_state_that_acts_late():
    plant = late_actuator(4.0, 1.0)
    assert rl.evaluate(rl.train(rl.value_gradient(plant), seeds=2)).costs.max() < 1.05 * rl.optimal_control(plant).cost


@pytest.mark.slow
def test_a_one_sided_bound_is_learnt_within():
    plant = systems.make("hutchinson", control_bounds=(0, 1))
    assert rl.evaluate(rl.train(rl.value_gradient(plant), seeds=2)).costs.max() < 1.1 * rl.optimal_control(plant).cost


@pytest.mark.slow
def test_a_plant_that_cannot_be_held_gives_no_controller(capsys):
    """With x' = 0.4 x + u and |u| ≤ 0.3, nothing turns x = 1 back."""
    run = rl.train(rl.value_gradient(lag(0.0, 0.4, control_bounds=(-0.3, 0.3))), episodes=40)
    assert run.failures == {0: 8000} and np.isnan(rl.evaluate(run).costs).all()
    with pytest.raises(ValueError, match="no controller.*runs away.*rl.design"):
        run.controller()
    with pytest.raises(SystemExit, match="1"):
        main(["run", "value-gradient", "oscillator", "--set", "control_bounds=[-0.5,0.5]", "--episodes", "8"])
    assert "rl.design" in capsys.readouterr().out


@pytest.mark.slow
def test_a_plant_that_starts_at_rest_is_judged_after_a_push():
    assert rl.train(rl.value_gradient(lag(0.0, 0.4, start=0.0)), episodes=0).failures == {0: 0}
    assert rl.train(rl.value_gradient(lag(0.0, 0.4, start=0.0)), episodes=200).failures == {}


@pytest.mark.slow
def test_a_controller_that_pays_only_in_the_long_run_says_so():
    plant = systems.DelaySystem(
        drift=lambda t, x, past: 0.2 * x + 0.1 * past[0],
        input_gain=[[1.0]],
        delays=[0.5],
        history=[1.0],
        control_cost=10,
        dt=0.05,
        horizon=2,
    )
    result = rl.evaluate(rl.train(rl.value_gradient(plant)))
    assert result.costs.mean() > systems.simulate(plant).cost and not result.failures
    assert "for running on: over 20 horizons" in repr(result)


@pytest.mark.slow
def test_a_seed_is_judged_on_a_plant_without_a_fence():
    for rate, failures in (-1.0, {}), (0.4, {0: 0}):
        plant = lag(0.0, rate)
        assert rl.train(rl.value_gradient(plant).swap(environment=plant.environment()), episodes=0).failures == failures
