import chex
import equinox as eqx
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.linalg import expm

import optics
import rl
import systems
from systems import DelaySystem

LEARNERS = {rl.value_gradient: 1.03, rl.ctac: 1.05}
"""How far above the optimum each may end."""


def costs(diagram, seeds=2):
    return rl.evaluate(rl.train(diagram, episodes=1000, seeds=seeds)).costs


@pytest.fixture(scope="module")
def hutchinson():
    return systems.make("hutchinson")


@pytest.fixture(scope="module")
def trained(hutchinson):
    return rl.train(rl.value_gradient(hutchinson), seeds=2)


@pytest.mark.slow
@pytest.mark.parametrize(("learner", "mean"), [(rl.value_gradient, 0.0243), (rl.ctac, 0.0249)])
def test_the_reactor(reactor, learner, mean):
    found = costs(learner(reactor, depth=2), seeds=6)
    assert 0.02373 < found.min() <= found.mean() < mean
    assert found.max() < 0.027


@pytest.mark.slow
@pytest.mark.parametrize("learner", LEARNERS)
@pytest.mark.parametrize(
    ("name", "optimum"), [("oscillator", 27.05), ("hutchinson", 0.25795), ("mackey-glass", 0.4530)]
)
def test_the_defaults_reach_the_optimum(learner, name, optimum):
    assert costs(learner(systems.make(name)), seeds=1).max() < LEARNERS[learner] * optimum


def plant(drift, **settings):
    defaults = {"input_gain": [[1.0]], "delays": [1.0], "history": [1.0], "dt": 0.05, "horizon": 15}
    return DelaySystem(drift=drift, **defaults | settings)


AWKWARD = {
    "a zero delay and a state without cost": plant(
        lambda t, x, past: [x[1], 9.8 * jnp.sin(past[0, 0])],
        **{"input_gain": [0, 1], "delays": [0], "history": [0.4, 0], "state_cost": [1, 0], "dt": 0.02, "horizon": 4},
    ),
    "a set point that takes a steady control": plant(
        lambda t, x, past: -0.05 * (x - 20) - 0.03 * (past[0] - 20),
        **{"input_gain": 1e-3, "delays": [12.3], "history": 20, "set_point": 60, "control_cost": 1e-6},
        **{"dt": 1, "horizon": 300, "control_bounds": (0, 5000)},
    ),
    "forcing": plant(lambda t, x, past: 0.5 * jnp.sin(t) - 0.5 * past[0]),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", AWKWARD)
def test_the_defaults_hold_on_other_plants(name):
    awkward = AWKWARD[name]
    result = rl.evaluate(rl.train(rl.value_gradient(awkward)))
    assert result.costs.max() < 1.03 * rl.optimal_control(awkward).cost
    np.testing.assert_allclose(result.actions, np.clip(result.actions, *awkward.control_bounds))


class Rescaled(eqx.Module):
    """The oscillator's drift, with its states and its time in other units."""

    units: np.ndarray
    clock: float

    def __call__(self, t, x, past):
        x, past = x / self.units, past / self.units
        return self.units * jnp.stack([x[1], -0.5 * x[1] - 5 * past[0, 0]]) / self.clock


@pytest.mark.slow
@pytest.mark.parametrize("learner", LEARNERS)
def test_units_do_not_matter(learner):
    def cost(units, control, clock):
        units = np.array(units, float)
        settings = {"delays": [0.65 * clock], "dt": 0.05 * clock, "horizon": 15 * clock, "history": units * [1, 0]}
        settings |= {"state_cost": [1 / units[0] ** 2 / clock, 0], "control_cost": 1 / control**2 / clock}
        rescaled = plant(Rescaled(units, clock), input_gain=[0, units[1] / control / clock], **settings)
        return costs(learner(rescaled, depth=3), seeds=1)

    np.testing.assert_allclose(cost([1e4, 1e-5], 1e3, 60.0), cost([1, 1], 1, 1.0), rtol=0.01)


@pytest.mark.slow
def test_history_matters_on_hutchinson(hutchinson):
    assert costs(rl.value_gradient(hutchinson).swap(features=rl.Current()), seeds=1).min() > 1.5 * 0.25795


@pytest.mark.slow
@pytest.mark.parametrize(
    "swap", [{"values": rl.MLP()}, {"derivative": rl.ChenFormula()}, {"features": rl.RawWindow()}], ids=repr
)
def test_each_variant_is_one_swap(hutchinson, trained, swap):
    found = costs(trained.diagram.swap(**swap))
    assert found.max() < 1.1 * 0.25795
    assert not np.array_equal(found, rl.evaluate(trained).costs)


@pytest.mark.slow
def test_history_controls_what_the_current_observation_cannot():
    """Only the position of a spring that gains energy is seen. No feedback on position alone can damp it."""
    spring = plant(
        lambda t, x, past: [x[1], 0.1 * x[1] - x[0]], input_gain=[0, 1], delays=[], history=[1, 0], observe=[0]
    )
    diagram, optimum = rl.ctac(spring), rl.optimal_control(spring).cost
    run = rl.train(diagram)
    assert rl.evaluate(run).costs.max() < 1.05 * optimum
    assert list(rl.train(diagram.swap(features=rl.Current())).failures) == [0]
    with pytest.raises(ValueError, match="use ctac"):
        rl.value_gradient(spring)

    control, x = run.controller(), np.array([-0.6, 0.3])
    step = expm(0.05 * np.array([[0, 1, 0], [-1, 0.1, 1], [0, 0, 0]]))[:2]
    for _ in range(600):
        x = step @ np.append(x, control(x[0]))
    assert np.linalg.norm(x) < 0.01


def step_by_step(taps):
    return taps.backward["model"]["policy"], taps.forward["model"]["parameters"]


def test_the_update_at_every_step_is_doyas(hutchinson):
    """δ = r + (V' − V) / dt − V' / τ, and the weights move by δ ∇V and δ (n / σ) ∇u, in natural units and weights."""
    dt, foresight, (critic_rate, actor_rate) = 0.05, 4.0, (0.02, 0.03)
    diagram = rl.ctac(hutchinson).swap(
        update=rl.GradientStep(critic_rate, actor_rate),
        bellman=rl.SampledStep(1 - dt / foresight),
        features=rl.Current(),
        actor=rl.Linear(),
    )
    program, unit = optics.compile(diagram), diagram.parts["policy"].controls.unit[0]
    experience, weights = program.record(program.init(), 400, step_by_step)[1]

    critic, actor = np.zeros(3), np.zeros(3)
    for t in range(400):
        np.testing.assert_allclose(np.append(weights.critic[t], weights.actor[t]), np.append(critic, actor), atol=1e-5)
        now, then = (
            np.asarray(experience.observation.features[t]),
            np.asarray(experience.feedback.observation.features[t]),
        )
        rate = float(experience.feedback.reward[t]) / dt
        delta = (rate + (critic @ then - critic @ now) / dt - critic @ then / foresight) * experience.feedback.valid[t]
        noise = float(experience.action[t, 0] / unit) - actor @ now
        critic, actor = critic + critic_rate * dt * delta * now, actor + actor_rate * dt * delta * noise * now
    assert np.abs(actor).max() > 1e-3


def scipy_loop(control, history):
    """Hutchinson's equation under a controller, by SciPy: the cost, and the final state."""
    pieces, state = [], np.array([history(0), 0.0])

    def field(t, y, u):
        past = history(t - 1) if t <= 1 else pieces[min(int((t - 1) / 0.05), len(pieces) - 1)](t - 1)[0]
        return [-1.8 * (1 + y[0]) * past + u, y[0] ** 2 + u**2]

    for i in range(300):
        (u,) = control(state[:1])
        piece = solve_ivp(field, (i * 0.05, (i + 1) * 0.05), state, args=(u,), dense_output=True, rtol=1e-8, atol=1e-10)
        pieces.append(piece.sol)
        state = piece.y[:, -1]
    return state[1], state[0]


def test_the_controller_is_the_evaluated_policy(trained):
    cost, _ = scipy_loop(trained.controller(seed=1), lambda t: 0.5)
    assert cost == pytest.approx(rl.evaluate(trained).costs[1, 0], rel=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    "history",
    [lambda t: -0.3, lambda t: 0.25 * np.cos(4 * t), lambda t: 0.4 if t >= 0 else 0.0],
    ids=["low", "wave", "jump"],
)
def test_the_controller_is_near_optimal_from_starts_that_training_never_saw(hutchinson, trained, history):
    control = trained.controller()
    control(5.0)
    control.reset(history=lambda t: history(t))
    cost, last = scipy_loop(control, history)
    assert cost < 1.1 * rl.optimal_control(hutchinson.replace(history=history)).cost
    assert abs(last) < 0.01


def test_simulating_with_the_controller_gives_the_evaluated_cost(hutchinson, trained):
    control = trained.controller()
    for _ in range(2):
        assert systems.simulate(hutchinson, feedback=control).cost == pytest.approx(
            rl.evaluate(trained).costs[0, 0], 1e-4
        )
    with pytest.raises(TypeError, match="feedback="):
        systems.simulate(hutchinson, control)


def test_a_simulated_controller_keeps_its_own_dt_and_is_told_the_history(hutchinson, trained):
    def wave(t):
        return 0.5 * np.cos(3 * t)

    control = trained.controller()
    control.reset(history=wave)
    expected, _ = scipy_loop(control, wave)
    finer = hutchinson.replace(history=wave, dt=0.025)
    assert systems.simulate(finer, feedback=control).cost == pytest.approx(expected, rel=1e-3)
    with pytest.raises(ValueError, match="acts every 0.05"):
        systems.simulate(hutchinson.replace(dt=0.1), feedback=control)


def test_the_controller_checks_what_it_is_given(trained):
    for observation in [1.0, 2.0], np.nan:
        with pytest.raises(ValueError, match="1 finite numbers"):
            trained.controller()(observation)
    with pytest.raises(ValueError, match=r"\[0, 1\]"):
        trained.controller(seed=2)


def test_resuming_within_a_batch_is_exact(trained):
    for budgets in [{"episodes": 10}] * 2, [{"steps": 3000}] * 2:
        resumed = rl.train(trained.diagram, **budgets[0]).resume(**budgets[1])
        whole = rl.train(trained.diagram, episodes=20)
        chex.assert_trees_all_equal(resumed.states[0].snapshot, whole.states[0].snapshot)


def test_evaluation_keeps_states_and_actions(hutchinson, trained):
    result = rl.evaluate(trained)
    assert (result.states.shape, result.actions.shape) == ((2, 1, 301, 1), (2, 1, 300, 1))
    replay = systems.simulate(hutchinson, result.actions[0, 0])
    np.testing.assert_allclose(replay.states[:100], result.states[0, 0, :100], atol=1e-4)
    assert trained.episodes.tolist() == [1000, 1000]


@pytest.mark.slow
def test_a_seed_that_meets_nan_is_reported_with_its_step_and_the_others_go_on():
    """The drift is NaN above 1.004, where a noisy sensor leads only some of these barely trained seeds."""
    cliff_edge = plant(lambda t, x, past: 0 * jnp.sqrt(1.004 - x), history=1, measurement_noise=0.5, horizon=1)
    diagram = rl.ctac(cliff_edge, depth=2).swap(update=rl.GradientStep(0, 0), actor=Twitch())
    result = rl.evaluate(rl.train(diagram, episodes=2, seeds=12), episodes=1)
    failed = np.isnan(result.costs[:, 0])
    assert 0 < failed.sum() < 12
    assert np.isnan(result.costs.mean())
    for seed in np.flatnonzero(failed):
        step = np.isnan(result.states[seed, 0, :, 0]).argmax()
        assert result.failures[seed] == f"at step {step} of evaluation"
    assert len(result.failures) == failed.sum()


class Twitch(rl.Linear):
    """Pushes along the measured error from 1, which is pure noise."""

    def apply(self, parameters, inputs):
        return 0.3 * (inputs[1] - 1) + 0 * parameters.sum()


@pytest.mark.slow
def test_a_plant_that_blows_up_whatever_the_control_fails_on_every_seed():
    doomed = plant(lambda t, x, past: x**2, control_bounds=(-0.01, 0.01), horizon=3)
    result = rl.evaluate(rl.train(rl.value_gradient(doomed, depth=2), episodes=40, seeds=2))
    assert list(result.failures) == [0, 1]
    assert (result.lengths >= 20).all()
    assert "failed" in rl.plot(result).axes[0].get_legend().get_texts()[0].get_text()


def test_the_plot_shows_each_quantity_as_a_mean(hutchinson, trained, tmp_path):
    result = rl.evaluate(trained)
    figure = rl.plot({"<b>$1": result, "uncontrolled": systems.simulate(hutchinson)}, tmp_path / "plot.svg")
    assert [axes.get_ylabel() for axes in figure.axes] == ["state norm", "cumulative cost", "x1", "u1"]
    assert figure.axes[1].lines[0].get_ydata()[-1] == pytest.approx(result.costs.mean(), rel=1e-5)
    assert "<b>" not in (tmp_path / "plot.svg").read_text()


def test_the_controller_of_a_plant_that_depends_on_time_stops_at_the_horizon():
    control = rl.train(rl.value_gradient(AWKWARD["forcing"]), episodes=0).controller()
    for _ in range(300):
        control(0.0)
    with pytest.raises(ValueError, match="for 300 steps"):
        control(0.0)
    control.reset()
    assert control(0.0).shape == (1,)


def test_a_plant_that_starts_at_rest_learns_to_undo_a_push(hutchinson):
    control = rl.train(rl.value_gradient(hutchinson.replace(history=[0.0]))).controller()
    cost, _ = scipy_loop(control, lambda t: 0.2)
    assert cost < 1.1 * rl.optimal_control(hutchinson.replace(history=[0.2])).cost


@pytest.mark.slow
def test_a_gradient_step_at_every_step_controls_the_reactor():
    """Jobard's best published cost is 0.027."""
    diagram = rl.value_gradient(systems.make("reactor"), 2).swap(update=rl.GradientStep())
    assert (rl.evaluate(rl.train(diagram, seeds=4)).costs < 0.03).all()
