"""Under the defaults, units and origins do not matter, and single precision does not stall."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.linalg

import optics
import rl
import systems
from rl.algorithms.catalogue import NAMES, algorithm
from rl.memory.standardisation import Moments
from tests.systems.test_mdp import random_arrays

slow = pytest.mark.slow
SCALES = 2.0**-14, 2.0**14
"""Powers of two change no rounding, so a learner that has no units of its own takes the very same steps."""


def finite(scale):
    moves, rewards = random_arrays(4, 6, 3, 4)
    return systems.MDP.from_arrays(moves, scale * rewards, start=0, terminal=[5], time_limit=7)


def endless(scale):
    moves, rewards = random_arrays(4, 6, 3, 4)
    return systems.MDP.from_arrays(moves, scale * rewards, start=0, time_limit=7)


def hutchinson(scale):
    return systems.make("hutchinson", state_cost=scale, control_cost=scale, horizon=5.0)


def steering(scale):
    def step(x, action):
        return 0.9 * x + action, -scale * x[0] ** 2, False

    actions = systems.Continuous(1, (-1.0,), (2.0,))
    return systems.from_functions(lambda key: jax.random.normal(key, (1,)), step, actions=actions, time_limit=7)


SYSTEMS = dict.fromkeys(NAMES, finite) | {
    **dict.fromkeys(["sac", "td3", "td3-bc"], steering),
    **dict.fromkeys(["epsilon-greedy", "ucb", "thompson"], lambda k: systems.Bandit(k * np.arange(4.0), 2 * k)),
    "differential-q-learning": endless,
    "linucb": lambda k: systems.LinearBandit(k * np.array([[1.0, 0], [0, 1], [-1, 1]]), k),
    "lqr": lambda k: systems.make("double-integrator", state_cost=k, control_cost=k),
    "independent-q-learning": lambda k: systems.MatrixGame(k * np.array([[3, 0], [5, 1]]), k * np.eye(2)),
    **dict.fromkeys(NAMES[NAMES.index("value-gradient") :], hutchinson),
}


@pytest.mark.slow
@slow
@pytest.mark.parametrize("name", NAMES)
def test_rewards_in_any_units_give_the_same_policy(name):
    returns = []
    for scale in SCALES:
        diagram = algorithm(name)(SYSTEMS[name](scale))
        run = rl.train(diagram, steps=3000 if rl.train(diagram, 0).setup.environments else 5)
        returns.append(rl.evaluate(run, episodes=30).returns / scale)
    assert np.isfinite(returns).all()
    np.testing.assert_allclose(*returns, rtol=1e-3)


def sign_game(origin, unit):
    """Action 1 pays z, and action 0 pays −z, where the observation is origin + unit × z."""

    def step(z, action):
        return z, (2 * action - 1) * z[0], True

    return systems.from_functions(
        lambda key: jax.random.normal(key, (2,)), step, observe=lambda z: origin + unit * z, actions=2, time_limit=1
    )


@pytest.mark.slow
@slow
@pytest.mark.parametrize("name", ["epsilon-greedy", "thompson", "linucb", "fitted-q", "dqn", "actor-critic", "ppo"])
def test_observations_about_any_origin_in_any_units_give_the_best_policy(name):
    for origin, unit in (101_325.0, 20.0), (-0.003, 1e-6):
        run = rl.train(algorithm(name)(sign_game(origin, unit)), steps=3 if name == "fitted-q" else 20_000)
        control, z = run.controller(), np.random.default_rng(0).normal(size=(200, 2))
        earned = np.mean([(2 * control(origin + unit * x) - 1) * x[0] for x in z])
        assert earned > 0.97 * abs(z[:, 0]).mean(), (origin, unit)


@pytest.mark.slow
@slow
@pytest.mark.parametrize(
    ("low", "high", "best"), [(5, np.inf, 6), (-np.inf, -300, -302), (1000, 1000.5, 1000.4), (-2e4, 6e4, 0), (3, 3, 3)]
)
def test_an_action_is_found_in_any_legal_box(low, high, best):
    unit = (high - low) / 2 if 0 < high - low < np.inf else 1
    actions = systems.Continuous(1, (float(low),), (float(high),))
    system = systems.from_functions(lambda _: jnp.zeros(1), lambda x, a: (x, -abs(a[0] - best), True), actions=actions)
    assert abs(rl.train(rl.ppo(system), steps=30_000).controller()([0.0])[0] - best) < 0.1 * unit


@pytest.mark.slow
@slow
@pytest.mark.parametrize("prize", [1e-4, 1e4])
def test_dqn_finds_the_end_of_a_corridor_for_any_prize(prize):
    def step(cell, action):
        return (later := jnp.clip(cell + 2 * action - 1, 0, 9)), prize * (later == 9), later == 9

    corridor = systems.from_functions(lambda _: 0, step, actions=2, observations=10, time_limit=50)
    assert rl.evaluate(rl.train(rl.dqn(corridor), steps=40_000), episodes=1).returns.item() == pytest.approx(prize)


@slow
def test_a_bandit_keeps_its_means_over_twenty_million_pulls():
    run = rl.train(rl.epsilon_greedy(systems.Bandit([0.6, 0.7], bernoulli=True)), steps=2 * 10**7)
    np.testing.assert_allclose(run.values[0, 0], [0.6, 0.7], atol=1.5e-3)


@pytest.mark.slow
@slow
def test_a_regression_keeps_its_weights_and_its_covariance_over_forty_million_pulls():
    run = rl.train(rl.linucb(systems.LinearBandit([[0.7]], deviation=0.5), penalty=1), steps=4 * 10**7)
    assert run.values.item() == pytest.approx(0.7, abs=3e-4)
    assert run.memory("update").covariances.item() * 4e7 == pytest.approx(1, rel=1e-2)


def test_running_moments_go_on_past_the_last_whole_float():
    start = Moments.empty()._replace(seen=jnp.float32(2**25), mean=jnp.float32(100), variance=jnp.float32(1))
    end = jax.jit(
        lambda x: jax.lax.fori_loop(0, 2**16, lambda _, x: x.including(jnp.array([101.0]), jnp.array([True])), x)
    )(start)
    assert (end.seen, end.mean) == pytest.approx((2**25 + 2**16, 100 + 1 / 513), rel=2e-7)


def test_a_long_target_period_counts_single_steps(cliff):
    run = rl.train(rl.q_learning(cliff).swap(target=rl.TargetNetwork(10**8)), steps=50)
    assert run.memory("model/target").wait == 10**8 - 50


@pytest.mark.slow
@slow
@pytest.mark.parametrize(
    "optimiser", [optax.inject_hyperparams(optax.adam), "rprop", "adam"], ids=["injected", "rprop", "adam"]
)
def test_an_optimiser_that_keeps_its_rate_in_its_state_has_ours(cliff, optimiser):
    def largest(update):
        return abs(rl.train(rl.q_learning(cliff).swap(update=update), steps=5).values).max()

    finished = (getattr(optax, optimiser) if isinstance(optimiser, str) else optimiser)(1e-3)
    assert largest(rl.Optimiser(optimiser, 1e-3)) == pytest.approx(largest(rl.Optimiser(finished)))
    assert largest(rl.Optimiser(optimiser, 1e-3)) < 0.01


@slow
def test_an_injected_rate_follows_its_schedule(cliff):
    rate = optics.LinearSchedule(0.1, 0.0, 20)
    updates = rl.Optimiser(optax.inject_hyperparams(optax.adam), rate), rl.Optimiser(optax.adam, rate)
    np.testing.assert_allclose(*(rl.train(rl.q_learning(cliff).swap(update=x), steps=50).values for x in updates), 1e-4)


@slow
def test_the_values_of_an_optimiser_that_holds_a_key(cliff):
    update = rl.Optimiser(optax.noisy_sgd(0.1, eta=1e-6, key=0))
    run = rl.train(rl.q_learning(cliff).swap(update=update), steps=20, seeds=2)
    assert run.values.shape == run.memory("update").parameters.shape == (2, 48, 4)


@pytest.mark.slow
@slow
@pytest.mark.parametrize("planner", [rl.value_iteration, rl.q_value_iteration, rl.policy_evaluation, rl.fitted_q])
def test_without_a_budget_a_planner_runs_until_it_has_settled(planner):
    mdp, exact = systems.MDP.from_arrays([[[1.0]]], [[0.651]]), 651
    run = rl.train(planner(mdp, discount=0.999))
    assert run.values.item() == pytest.approx(exact, rel=5e-4) and run.finished
    early = rl.train(planner(mdp, discount=0.999), steps=1000)
    assert early.error_bound[0] == pytest.approx(exact - early.values.item(), rel=0.01)
    assert "values within 2.4e+02" in repr(early)


@slow
def test_the_riccati_recursion_settles_however_short_the_step():
    system = systems.make("double-integrator", dt=0.001)
    a, b = np.split(system.dynamics.move, [2], 1)
    exact = scipy.linalg.solve_discrete_are(a, b, np.eye(2), np.eye(1))
    np.testing.assert_allclose(-rl.train(rl.lqr(system)).values[0], exact, rtol=1e-3)
    assert "still changing" in repr(rl.train(rl.lqr(system), steps=1000))


@slow
def test_values_that_never_settle_fail_the_seed(tmp_path):
    diagram = rl.value_iteration(systems.MDP.from_arrays([[[1.0]]], [[1.0]]), discount=1)
    run = rl.train(diagram, out=tmp_path)
    assert list(run.failures) == list(rl.load(tmp_path, diagram).failures) == [0] and "have not settled" in repr(run)
    with pytest.raises(ValueError, match="no controller"):
        run.controller()


def test_a_plant_past_the_feature_limit_is_refused_before_anything_is_worked_out(monkeypatch):
    monkeypatch.setattr("rl.algorithms.natural.scales", None)
    plant = systems.DelaySystem(
        drift=lambda t, x, past: -past[0],
        input_gain=np.ones((100, 1)),
        delays=[1],
        history=np.ones(100),
        dt=0.1,
        horizon=5,
    )
    with pytest.raises(ValueError, match="the limit is 5,000"):
        rl.value_gradient(plant)
