"""`policy_search`, `rl.design` and its verdict, against closed forms and published optima."""

import json

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.linalg import solve_discrete_are
from scipy.optimize import brentq

import optics
import rl
import systems
from optics.batching import Axes
from rl.cli import main
from systems.spaces import Continuous

slow = pytest.mark.slow


def first_order(pole=0.0, **settings):
    defaults = {"input_gain": [[1.0]], "history": [1.0], "dt": 0.1, "horizon": 10.0}
    return systems.DelaySystem(drift=_Pole(float(pole)), **defaults | settings)


class _Pole(eqx.Module):
    pole: float

    def __call__(self, t, x, past):
        return self.pole * x


@pytest.fixture(scope="module")
def integrator():
    return rl.design(first_order())


@pytest.fixture(scope="module")
def late():
    return rl.design(first_order(0.4, control_cost=0.1, horizon=20.0, control_bounds=(-1, 1), dead_time=1.0))


def gain_of(design):
    design.controller.reset()
    return -design.controller([1.0])[0]


@pytest.mark.slow
@slow
def test_an_integrator_gets_the_gain_and_cost_of_the_sampled_riccati_equation(integrator):
    h = 0.1
    q, cross, r = h, h**2 / 2, h + h**3 / 3
    value = solve_discrete_are([[1.0]], [[h]], [[q]], [[r]], s=[[cross]]).item()
    assert gain_of(integrator) == pytest.approx((h * value + cross) / (r + h * h * value), rel=5e-3)
    assert integrator.verdict.cost == pytest.approx(value, rel=1e-4)
    assert integrator.verdict.uncontrolled == pytest.approx(10)


@slow
def test_the_margins_of_an_integrator_are_their_closed_forms(integrator):
    gain, verdict = gain_of(integrator), integrator.verdict
    assert verdict.gain_margin == pytest.approx(2 / (gain * 0.1), rel=0.01)
    assert verdict.delay_margin == pytest.approx(np.pi / (2 * gain) - 0.1 / 2, rel=0.01)


@slow
def test_the_margins_of_an_unstable_lag_are_their_closed_forms():
    design = rl.design(first_order(1.0))
    gain, verdict, growth = gain_of(design), design.verdict, np.exp(0.1)
    assert verdict.lower_gain_margin == pytest.approx(1 / gain, rel=0.01)
    assert verdict.gain_margin == pytest.approx((growth + 1) / (growth - 1) / gain, rel=0.01)
    crossover = brentq(lambda w: gain / np.hypot(w, 1) - 1, 0, 10)
    assert verdict.delay_margin == pytest.approx(np.arctan(crossover) / crossover - 0.1 / 2, rel=0.02)


@pytest.mark.slow
@slow
def test_a_late_unstable_bounded_plant_is_held_at_the_optimum_that_ipopt_finds(late):
    verdict = late.verdict
    assert (verdict.stable, verdict.held) == (True, 16)
    assert verdict.cost == pytest.approx(3.8335, rel=0.01)
    assert verdict.offset < 1e-9


@slow
def test_the_controller_is_the_loop_that_was_judged_and_evaluated(late):
    asked = []

    def feedback(y):
        asked.append(late.controller(y))
        return asked[-1]

    late.controller.reset()
    path = systems.simulate(late.plant.replace(horizon=60.0), feedback=feedback)
    assert path.costs[:200].sum() == pytest.approx(late.verdict.cost, rel=1e-4)
    assert rl.evaluate(late.run).costs.item() == pytest.approx(late.verdict.cost, rel=1e-4)
    assert np.abs(asked).max() <= 1 and abs(path.states[-1, 0]) < 1e-6


@slow
def test_a_saved_design_gives_the_same_controller(late, tmp_path):
    late.run.save(tmp_path)
    late.controller.reset()
    control = rl.load(tmp_path, rl.policy_search(late.plant, **late.run.settings)).controller()
    assert [control([x]) for x in (0.1, 0.05)] == [late.controller([x]) for x in (0.1, 0.05)]


@pytest.mark.slow
@slow
def test_a_rate_limit_and_a_hidden_state_are_respected():
    plant = systems.DelaySystem(
        drift=lambda t, x, past: [x[1], 0.0], input_gain=[0, 1.0], history=[2.0, 0.0], observe=[0],
        control_cost=0.1, dt=0.1, horizon=20, rate_limits=0.5, dead_time=0.25,
    )  # fmt: skip
    design = rl.design(plant)
    assert design.verdict.cost < 1.01 * design.verdict.optimum
    assert np.abs(np.diff([0, *(design.controller([2.0])[0] for _ in range(9))])).max() <= 0.05 + 1e-6


@pytest.mark.slow
@slow
def test_a_steady_control_leaves_the_offset_that_its_cost_makes_optimal():
    # At rest u = x, and (x − 1)² + 0.1 u² is least at x = 1 / 1.1.
    design = rl.design(first_order(-1.0, history=[0.0], set_point=[1.0], control_cost=0.1, horizon=30.0))
    assert design.verdict.offset == pytest.approx(1 - 1 / 1.1, rel=0.05)


@slow
def test_a_plant_that_starts_at_an_unstable_rest_is_pushed():
    assert gain_of(rl.design(first_order(1.0, history=[0.0]))) == pytest.approx(1 + np.sqrt(2), rel=0.1)


@pytest.mark.slow
@slow
def test_no_controller_is_handed_out_where_none_can_hold(tmp_path, capsys):
    (tmp_path / "lost.py").write_text(
        "import systems\nplant = systems.DelaySystem(drift=lambda t, x, past: x, input_gain=[[1.0]], history=[2.0],"
        " control_bounds=(-1, 1), dt=0.25, horizon=4)"
    )
    with pytest.raises(SystemExit) as stop:
        main(["design", f"{tmp_path / 'lost.py'}:plant", "--out", str(tmp_path / "out")])
    assert stop.value.code == 1
    assert "No controller was found" in capsys.readouterr().out
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["design.png", "verdict.txt"]


@slow
def test_an_untrained_policy_on_an_unstable_plant_is_refused():
    plant = first_order(0.01)
    run = rl.train(rl.policy_search(plant), episodes=0)
    design = rl.Design(plant, run, rl.Verdict(plant, run))
    with pytest.raises(ValueError, match="runs away"):
        _ = design.controller


@pytest.mark.slow
@slow
def test_the_command_reports_and_saves(tmp_path, capsys):
    with pytest.raises(SystemExit) as stop:
        main(["design", "hutchinson", "--set", "control_bounds=(0,1)", "--out", str(tmp_path), "--json"])
    found = json.loads(capsys.readouterr().out)
    assert (stop.value.code, found["stable"]) == (0, True)
    assert found["cost"] == pytest.approx(0.3527, rel=0.01)
    diagram = rl.policy_search(systems.make("hutchinson", control_bounds=(0, 1)))
    assert rl.evaluate(rl.load(tmp_path, diagram)).costs.item() == pytest.approx(found["cost"], rel=1e-4)


@pytest.mark.slow
@slow
def test_any_optimiser_descends_the_same_objective():
    diagram = rl.policy_search(first_order()).swap(update=rl.Optimiser("adam", 0.05))
    assert rl.evaluate(rl.train(diagram, episodes=150)).costs.item() == pytest.approx(1.0, rel=0.02)


@pytest.mark.slow
@slow
def test_it_learns_on_a_system_made_of_functions():
    # x ← x + u at the cost x² + u² has the golden ratio for its value.
    system = systems.from_functions(
        lambda key: jnp.ones(1),
        lambda x, u: (x + u, -(x**2 + u**2).sum(), False),
        actions=Continuous(1),
        time_limit=12,
    )
    run = rl.train(rl.policy_search(system, starts=2))
    assert rl.evaluate(run, episodes=1).costs.item() == pytest.approx((1 + np.sqrt(5)) / 2, rel=0.005)


def test_newton_finds_the_bottom_of_rosenbrocks_valley():
    valley = optics.Lens(lambda p, _: jnp.array([10 * (p[1] - p[0] ** 2), 1 - p[0]]), dom=2)
    examples = rl.Examples(jnp.zeros(1), None, None, jnp.zeros(1), axes=Axes(("batch",)))

    class Fit(optics.Box):
        dom, cod = ("parameters",), ()

        def request(self):
            return lambda key: jnp.array([-1.2, 1.0])

        def forward(self, parameters):
            return parameters, None

        def backward(self, parameters):
            return rl.Objective(valley, parameters, examples, rl.SumOfSquares())

    assert rl.train(rl.Newton() >> Fit(), steps=30).values[0] == pytest.approx([1, 1], abs=1e-4)


def test_a_window_shows_the_controls_given_so_far():
    plant = first_order(dead_time=0.3)
    history = rl.History.of(plant, np.asarray, rl.RawWindow(1), 0.3, np.ones(1)).with_controls(
        np.zeros(1), 2 * np.ones(1)
    )
    counting = optics.Lens(lambda view: (1.0 + view.step) * jnp.ones(1), name="count")
    program = optics.compile(plant.environment()(history(counting)))
    seen = program.record(program.init(), 5, lambda taps: jax.tree.leaves(taps.forward["count"])[0])[1]
    assert seen[-1, 2::2].tolist() == [2.0, 1.5, 1.0, 0.5]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: rl.design(systems.make("CliffWalking-v1")), "takes a DelaySystem"),
        (lambda: rl.design(first_order(), seed=-1), "seed"),
        (lambda: rl.policy_search(systems.make("CliffWalking-v1")), "real actions"),
        (lambda: rl.policy_search(first_order(), starts=0), "starts"),
    ],
)
def test_bad_input_is_refused_by_name(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


def pendulum(bound):
    return systems.DelaySystem(
        dynamics=lambda t, x, past, u: [x[1], 9.81 * jnp.sin(x[0]) - 0.1 * x[1] + u],
        dead_time=0.13, control_bounds=(-bound, bound), history=[0.5, 0.0], control_cost=0.01, dt=0.05, horizon=5.0,
    )  # fmt: skip


@slow
def test_a_pendulum_that_falls_at_a_low_gain_has_a_lower_gain_margin():
    # At the start, gravity pulls with 9.81 sin 0.5, and the control with at most 8 times the gain.
    verdict = rl.design(pendulum(8)).verdict
    assert verdict.stable and 9.81 * np.sin(0.5) / 8 < verdict.lower_gain_margin < 1


@slow
def test_a_pendulum_that_hangs_is_not_held():
    plant = pendulum(3)
    run = rl.train(rl.policy_search(plant), episodes=0)
    verdict = rl.Verdict(plant, run)
    assert (verdict.stable, verdict.held) == (False, 0) and "falls away" in repr(verdict)
