import dataclasses

import jax.numpy as jnp
import numpy as np
import pytest
from scipy.integrate import quad
from scipy.optimize import lsq_linear, minimize

import rl
import systems
from rl.reporting.solutions import of_plant


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "settings", "cost"),
    [
        ("reactor", {}, 0.023730),
        ("linear-delay", {}, 1.8571),
        ("oscillator", {}, 27.05),
        ("hutchinson", {}, 0.25795),
        ("mackey-glass", {"delay": 8}, 0.4520),
        ("mackey-glass", {"delay": 17}, 0.4530),
        ("mackey-glass", {"delay": 30}, 0.4544),
    ],
)
def test_the_optimum_is_that_of_an_independent_transcription(name, settings, cost):
    """The expected costs are IPOPT's, on a direct transcription in CasADi."""
    plant = systems.make(name, **settings)
    best = rl.optimal_control(plant)
    assert best.cost == pytest.approx(cost, rel=1e-3)
    assert (best.states.shape, best.actions.shape) == ((plant.steps + 1, plant.states), (plant.steps, plant.controls))


def scalar(rate, **settings):
    defaults = {"input_gain": [[1.0]], "delays": [], "history": [1.0], "dt": 0.01, "horizon": 20}
    return systems.DelaySystem(drift=lambda t, x, past: rate * x, **defaults | settings)


def test_a_plant_too_unstable_to_simulate_has_riccatis_cost():
    """ẋ = 5x + u grows by e¹⁰⁰ over the horizon, and P = 5 + √26."""
    assert rl.optimal_control(scalar(5)).cost == pytest.approx(5 + np.sqrt(26), rel=1e-3)


def test_bounds_and_a_set_point_agree_with_bounded_least_squares():
    """ẋ = u is linear over a step, where ∫x² = dt (midpoint² + (u dt)² / 12)."""
    dt, steps = 0.1, 40
    plant = scalar(0, set_point=[3.0], control_cost=0.2, control_bounds=(0.1, 1.5), dt=dt, horizon=4)
    midpoints = dt * (np.tril(np.ones((steps, steps)), -1) + np.eye(steps) / 2)
    matrix = np.vstack([midpoints, np.sqrt(0.2 + dt**2 / 12) * np.eye(steps)])
    fit = lsq_linear(matrix, np.append(np.full(steps, 2.0), np.zeros(steps)), (0.1, 1.5), method="bvls")
    best = rl.optimal_control(plant)
    assert best.cost == pytest.approx(2 * dt * fit.cost, rel=1e-6)
    np.testing.assert_allclose(best.actions[:, 0], fit.x, atol=1e-3)


@pytest.mark.slow
def test_the_controls_replay_to_the_same_states_with_delays_off_the_grid():
    plant = systems.make("hutchinson", delay=0.777, history=lambda t: 0.5 + t / 2)
    best = rl.optimal_control(plant)
    replay = systems.simulate(plant, best.actions)
    np.testing.assert_allclose(replay.states, best.states, atol=1e-6)
    nudges = 0.01 * np.random.default_rng(0).normal(size=(5, *best.actions.shape))
    assert all(systems.simulate(plant, best.actions + nudge).cost > best.cost for nudge in nudges)


def test_a_plant_at_rest_costs_nothing():
    assert rl.optimal_control(scalar(1, history=[0.0], horizon=1)).cost == pytest.approx(0, abs=1e-12)


def test_a_plant_that_no_control_can_save_is_an_error():
    doomed = scalar(0, horizon=2, dt=0.1, control_bounds=(-0.1, 0.1)).replace(drift=lambda t, x, past: 3 * x**2)
    with pytest.raises(ValueError, match="no optimum"):
        rl.optimal_control(doomed)


@pytest.mark.slow
def test_a_bound_that_leaves_no_way_to_stop_a_blow_up_has_no_optimum(capfd):
    doomed = systems.DelaySystem(
        drift=lambda t, x, past: 1.5 * x + x**2 / 2 + past[0] / 50,
        input_gain=lambda t, x, past: 2 + jnp.tanh(x),
        delays=[0.3],
        history=0.5,
        dt=0.05,
        horizon=8,
        control_bounds=(0, np.inf),
    )
    with pytest.raises(ValueError, match="no optimum"):
        rl.optimal_control(doomed)
    assert capfd.readouterr() == ("", "")


@pytest.mark.slow
def test_the_optimum_with_a_dead_time_is_that_of_an_independent_transcription():
    """IPOPT's, for an unstable lag and for a cart."""
    late = {"dt": 0.1, "control_cost": 0.1}
    lag = scalar(0.4, dead_time=1.0, control_bounds=(-1, 1), **late)
    cart = scalar(0, dead_time=0.8, control_bounds=(-0.5, 0.5), **late).replace(
        drift=lambda t, x, past: [x[1], 0], input_gain=[0, 1], history=[2, 0]
    )
    assert [rl.optimal_control(plant).cost for plant in (lag, cart)] == pytest.approx([3.8335, 10.682], rel=1e-4)


def test_a_dead_time_off_the_grid_and_a_rate_limit_agree_with_bounded_least_squares():
    """For ẋ = u(t − 0.437), x is a sum of ramps, one for each change of u."""
    plant = scalar(0, dead_time=0.437, rate_limits=0.8, control_cost=0.2, dt=0.1, horizon=4)
    ramps = np.maximum((np.arange(4000)[:, None] + 0.5) / 1000 - 0.1 * np.arange(40) - 0.437, 0)
    matrix = np.vstack([ramps / np.sqrt(1000), np.sqrt(0.02) * np.tri(40)])
    fit = lsq_linear(matrix, np.append(-np.ones(4000) / np.sqrt(1000), np.zeros(40)), (-0.08, 0.08), method="bvls")
    best = rl.optimal_control(plant)
    assert best.cost == pytest.approx(2 * fit.cost, rel=1e-6)
    np.testing.assert_allclose(best.actions[:, 0], fit.x.cumsum(), atol=1e-3)


@pytest.mark.slow
def test_the_optimum_of_dynamics_that_are_not_affine():
    """ẋ = −u² x with the cost x² + u² is best served by all of u at first; compare with SciPy on the closed form."""
    plant = systems.DelaySystem(
        dynamics=lambda t, x, past, u: -(u**2) * x, history=1, control_bounds=(-1, 2), dt=0.25, horizon=3
    )

    def cost(rates):
        squares = np.exp(-0.5 * np.append(0, rates.cumsum()))
        return (-np.diff(squares) / (2 * rates) + 0.25 * rates).sum()

    fit = minimize(cost, np.ones(12), bounds=[(1e-6, 4)] * 12)
    assert rl.optimal_control(plant).cost == pytest.approx(fit.fun, rel=1e-3)


@pytest.mark.slow
def test_a_tank_that_starts_or_ends_empty_has_an_optimum():
    """To empty ẋ = u − √x, Bellman's equation gives V′ = 2 (√(x + x²) − √x). Filling is checked by replay."""
    emptying = scalar(0, dt=0.05, horizon=5).replace(drift=lambda t, x, past: -jnp.sqrt(jnp.maximum(x, 0)))
    value = quad(lambda x: 2 * (np.sqrt(x + x**2) - np.sqrt(x)), 0, 1)[0]
    assert rl.optimal_control(emptying).cost == pytest.approx(value, rel=1e-3)
    filling = emptying.replace(drift=lambda t, x, past: -jnp.sqrt(x), history=0, set_point=1, control_bounds=(0, 2))
    best = rl.optimal_control(filling)
    assert best.converged
    assert systems.simulate(filling, best.actions).cost == pytest.approx(best.cost, rel=1e-3)


@pytest.mark.slow
def test_dry_friction_gets_the_best_path_found_and_is_labelled_so():
    """A mass that friction can hold still, beside one whose friction is smoothed."""
    mass = {"input_gain": [0, 1], "history": [1, 0], "dt": 0.1, "horizon": 4, "control_cost": 0.1}
    rough = systems.DelaySystem(drift=lambda t, x, past: [x[1], -jnp.sign(x[1]) / 2], **mass)
    smooth = rl.optimal_control(rough.replace(drift=lambda t, x, past: [x[1], -jnp.tanh(x[1] / 0.01) / 2]))
    summary, table = of_plant("mass", rough)
    assert (summary["converged"], table.rows[0][0]) == (False, "best found")
    assert summary["optimum_cost"] == pytest.approx(smooth.cost, rel=0.01)
    assert summary["optimum_cost"] == pytest.approx(systems.simulate(rough, summary["actions"]).cost, rel=1e-3)
    assert "best found" in repr(dataclasses.replace(smooth, converged=False)) and "best found" not in repr(smooth)


@pytest.mark.slow
def test_the_optimum_takes_a_dose_and_a_stiff_zero_delay_into_account():
    """With a control too dear to use, the cost is that of ẋ = −60 x after a dose of 1."""
    plant = scalar(0, delays=[0], history=[0], dt=0.05, horizon=1, control_cost=1e3).replace(
        drift=lambda t, x, past: -60 * past[0] + 1e5 * ((t > 0.51) & (t < 0.51001))
    )
    assert rl.optimal_control(plant).cost == pytest.approx(1 / 120, rel=1e-3)
