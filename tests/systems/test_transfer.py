"""Plants from transfer functions, against step responses that SciPy or a formula gives."""

from types import SimpleNamespace

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import signal

import rl
import systems

COLUMN = {
    "gains": [[12.8, -18.9], [6.6, -19.4]],
    "lags": [[16.7, 21], [10.9, 14.4]],
    "dead_times": [[1.2, 3], [7, 3.1]],
}


def outputs(plant, controls):
    path = systems.simulate(plant, controls)
    return path.times, np.array([plant.sensor.exact(x) for x in path.states]), path


def test_each_path_of_a_matrix_has_its_own_dead_time():
    plant = systems.from_transfer(**COLUMN, dt=0.5, horizon=30, operating_point=([2, 1], [96, 0.5]))
    times, found, _ = outputs(plant, [2.1, 0.8])
    gains, lags, late = map(np.array, COLUMN.values())
    steps = gains * (1 - np.exp(-np.maximum(times[:, None, None] - late, 0) / lags))
    np.testing.assert_allclose(found, [96, 0.5] + steps @ [0.1, -0.2], atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    "system",
    [
        signal.lti([-3, 1], [10, 7, 1]),
        signal.lti([0.2], [4, 1, 0]),
        signal.lti([2, 1], [5, 1]),
        signal.lti([1, 2], [1, 0.4, 2, 0]).to_ss(),
        SimpleNamespace(num=[[np.array([1.0])]], den=[[np.array([1.0, 0, 0])]], dt=0),
    ],
)
def test_a_step_response_is_scipys_after_the_dead_time(system):
    times, found, _ = outputs(systems.from_transfer(system, dead_times=1.0, dt=0.25, horizon=10), 1.0)
    known = system if isinstance(system, signal.lti) else (system.num[0][0], system.den[0][0])
    np.testing.assert_allclose(found[5:, 0], signal.step(known, T=times[:-4])[1][1:], atol=2e-4)
    assert not found[:5].any()


def test_two_integrators_on_one_output_can_rest():
    plant = systems.from_transfer(
        numerators=[[[1], [-2]]], denominators=[[[1, 0], [3, 1, 0]]], dt=0.5, horizon=5, set_point=4
    )
    times, found, _ = outputs(plant, [1.0, 1.0])
    np.testing.assert_allclose(found[:, 0], times - 2 * (times - 3 + 3 * np.exp(-times / 3)), atol=1e-4)
    assert plant.sensor.exact(plant.set_point) == pytest.approx(4)


def test_the_cost_is_on_the_error_and_the_moves():
    plant = systems.from_transfer(gains=2, lags=1, dt=0.1, horizon=20, set_point=1, move_cost=0.3)
    assert systems.simulate(plant, 0.5).cost == pytest.approx(0.5 + 0.3 * 0.5**2 / 0.1, rel=1e-5)
    assert systems.simulate(plant.replace(set_point=3)).cost == pytest.approx(9 * 20)


@pytest.mark.slow
def test_the_optimum_with_a_move_cost_is_that_of_least_squares():
    plant = systems.from_transfer(**COLUMN, dt=1, horizon=20, set_point=[1, 0], move_cost=5)
    (gains, lags, late), fine = map(np.array, COLUMN.values()), (np.arange(2000) + 0.5) / 100
    since = fine[:, None, None, None] - np.arange(20)[:, None] - late[:, None]
    by_moves = (gains[:, None] * (1 - np.exp(-np.maximum(since, 0) / lags[:, None]))).reshape(4000, 40) / 10
    aim = np.append(np.tile([0.1, 0], 2000), np.zeros(40))
    least = np.linalg.lstsq(np.vstack([by_moves, np.sqrt(5) * np.eye(40)]), aim)[1].item()
    assert rl.optimal_control(plant).cost == pytest.approx(least, rel=1e-4)


def test_a_set_point_on_an_output_finds_the_steady_state_of_a_nonlinear_plant():
    plant = systems.DelaySystem(
        dynamics=lambda t, x, past, u, leak: [u[0] - leak * jnp.sqrt(x[0]), jnp.sqrt(x[0]) - x[1]],
        parameters={"leak": 2.0},
        history=[1.0, 1.0],
        outputs=[1],
        output_set_point=3,
        dt=0.5,
        horizon=50,
    )
    np.testing.assert_allclose([*plant.set_point, *plant.duty.control], [9, 3, 6], rtol=1e-6)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"numerators": [1, 0, 1], "denominators": [2, 1]}, "control 0 to output 0 is improper"),
        ({"gains": 0.9, "lags": 5, "set_point": 99, "control_bounds": (0, 100)}, "needs a steady control of 110,"),
        ({"numerators": [1, 0], "denominators": [1, 2, 1], "set_point": 1}, "no steady control holds"),
        ({"gains": [[1, 2]], "lags": [[1], [2]]}, r"lags must be shaped \(1, 2\)"),
        ({"gains": 1, "lags": 1, "uncertainty": 20}, "0.2 for 20%"),
        ({"gains": 1, "lags": 1, "uncertainty": {"flows": 0.1}}, "not one of gain, dead_time"),
        ({"gains": [[1, 0]], "lags": 1}, "control 1 moves no output"),
        ({"system": signal.dlti([1], [1, -0.5], dt=1)}, "continuous time"),
    ],
)
def test_bad_input_is_named(settings, message):
    with pytest.raises(ValueError, match=message):
        systems.from_transfer(**settings, dt=0.5, horizon=50)
