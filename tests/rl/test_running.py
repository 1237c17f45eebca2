import chex
import jax
import numpy as np
import pytest

import optics
import rl
import systems
from systems import MDP
from tests.systems.test_mdp import continuing


def states(run):
    return [state.snapshot for state in run.states]


@pytest.mark.parametrize("learner", [rl.q_learning, rl.sarsa, rl.expected_sarsa])
@pytest.mark.parametrize("unit", ["steps", "episodes"])
def test_fifty_and_fifty_more_is_a_hundred(lake, learner, unit):
    diagram = learner(lake, epsilon=optics.LinearSchedule(1, 0.1, steps=80)).swap(values=rl.Table(initial=0.5))
    first = rl.train(diagram, seeds=2, **{unit: 50})
    resumed, whole = first.resume(**{unit: 50}), rl.train(diagram, seeds=2, **{unit: 100})
    chex.assert_trees_all_equal(states(resumed), states(whole))
    assert (getattr(first, unit).tolist(), getattr(whole, unit).tolist()) == ([50, 50], [100, 100])


def test_budgets_in_steps_and_episodes_can_follow_each_other(lake):
    first = rl.train(rl.q_learning(lake), episodes=10)
    second = first.resume(steps=7)
    assert second.steps == first.steps + 7
    assert second.resume(episodes=3).episodes == second.episodes + 3


def test_a_seed_does_not_depend_on_its_neighbours(lake):
    together = rl.train(rl.q_learning(lake), steps=20_000, seeds=4).values
    np.testing.assert_array_equal(rl.train(rl.q_learning(lake), steps=20_000, seeds=[3, 1]).values, together[[3, 1]])
    assert len({table.tobytes() for table in together}) == 4


class Fresh(rl.Max):
    """A part that nothing has compiled yet."""


def test_new_numbers_compile_nothing(cliff):
    def work(seeds, **settings):
        diagram = rl.sarsa(systems.make("CliffWalking-v1"), **settings)
        rl.evaluate(rl.train(diagram, steps=1000 + sum(seeds), seeds=seeds).resume(episodes=seeds[0]))

    work([1], step_size=0.1)
    events = []

    def listen(event, *_, **__):
        events.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        work([20, 3, 40], step_size=1, discount=0.5, epsilon=0.3)
        assert not [event for event in events if "backend_compile" in event]
        rl.train(rl.sarsa(cliff).swap(choice=Fresh()), steps=1)
        assert [event for event in events if "backend_compile" in event], "a new part does compile"
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


def test_new_numbers_trace_nothing(cliff):
    class Watched(rl.Max):
        def choose(self, values, *rest):
            return once(values)

    chex.clear_trace_counter()
    once = chex.assert_max_traces(lambda values: values.max(-1), n=2)  # to check the wires, and to compile
    for seed, step_size in enumerate([0.1, 0.2, 1]):
        run = rl.train(rl.q_learning(cliff, step_size=step_size).swap(choice=Watched()), steps=10 + seed, seeds=[seed])
        assert run.values.min() < 0


def test_an_endless_greedy_episode_is_cut_and_counted(cliff):
    always_up = rl.q_learning(cliff).swap(values=rl.Table(initial=np.array([1.0, 0, 0, 0])))
    result = rl.evaluate(rl.train(always_up, steps=0), episodes=3, max_steps=500)
    assert result.returns.tolist() == [[-500] * 3]
    assert result.cut.all()
    assert "3 of 3 episodes cut at 500 steps" in repr(result)


@pytest.mark.slow
def test_evaluation_has_the_true_chance_of_success(lake):
    """The chance of the goal within the time limit, by pushing the start through the policy's matrix."""
    run = rl.train(rl.value_iteration(lake), steps=1000)
    result, rows = rl.evaluate(run, episodes=20_000), 4 * np.arange(16) + rl.solve(lake).policy
    where, chance = lake.start, 0.0
    for _ in range(100):
        chance, where = chance + where @ lake.dynamics.rewards.ravel()[rows], where @ continuing(lake)[rows]
    assert result.returns.mean() == pytest.approx(chance, abs=0.012)
    assert (result.lengths.max(), result.cut.any()) == (100, False)


def test_recorded_episodes_are_the_evaluated_ones(lake):
    result = rl.evaluate(rl.train(rl.value_iteration(lake), steps=100, seeds=2), episodes=20)
    np.testing.assert_array_equal(result.rewards.sum(2), result.returns)
    np.testing.assert_array_equal(result.states[..., -1] == 15, result.returns == 1)
    assert result.states.shape == (2, 20, result.lengths.max() + 1)


def test_a_tabular_controller_is_the_greedy_policy(cliff):
    control = rl.train(rl.value_iteration(cliff), steps=30).controller()
    assert [control(state) for state in (36, 24, 35)] == [0, 1, 2]
    with pytest.raises(ValueError, match="from 0 to 47"):
        control(48)


def test_a_learner_that_overflows_is_reported_with_the_step():
    """With a step size of 3, the error of a one-state table doubles: 2**128 overflows."""
    loop = MDP.from_arrays([[[1.0]]], [[1.0]], time_limit=5)
    run = rl.train(rl.q_learning(loop, discount=0, step_size=3), steps=10**6)
    assert run.failures == {0: 128}
    assert np.isnan(rl.evaluate(run).returns).all()
    assert "seed 0 failed at step 128 of training" in repr(rl.evaluate(run))


@pytest.mark.parametrize(
    ("budget", "message"),
    [
        ({"steps": 5, "episodes": 5}, "not both"),
        ({"steps": -1}, "steps must be from 0"),
        ({"steps": 0.5}, "whole number"),
        ({"seeds": 0}, "seeds must be from 1"),
        ({"seeds": [1, 1]}, "without repeats"),
        ({"seeds": [-1]}, "each seed"),
    ],
)
def test_a_bad_budget_is_refused(lake, budget, message):
    with pytest.raises((ValueError, TypeError), match=message):
        rl.train(rl.q_learning(lake), **budget)


def test_episodes_cannot_be_counted_where_none_end(lake):
    for diagram in rl.q_learning(MDP.from_arrays([[[1.0]]], [[1.0]])), rl.value_iteration(lake):
        with pytest.raises(ValueError, match="must be in steps"):
            rl.train(diagram, episodes=1)


def test_a_budget_in_episodes_gives_up_on_one_that_never_ends(monkeypatch):
    monkeypatch.setattr("rl.running.budget.LONGEST_EPISODE", 10**5)
    stay_or_leave = MDP.from_arrays([[[1, 0], [0, 1]], [[0, 1], [0, 1]]], [[1, 0], [0, 0]], start=0)
    stubborn = rl.q_learning(stay_or_leave, epsilon=0).swap(values=rl.Table(initial=np.array([1.0, 0])))
    with pytest.raises(ValueError, match="an episode has not ended"):
        rl.train(stubborn, episodes=1)


def test_long_work_shows_a_bar_on_standard_error(lake, monkeypatch, capsys):
    monkeypatch.setattr("rl.running.progress.PATIENCE", 0)
    rl.train(rl.q_learning(lake), steps=10**6, seeds=2, progress=True)
    out, err = capsys.readouterr()
    assert (out, "Training" in err, "100%" in err) == ("", True, True)


def test_the_return_of_a_very_long_episode_keeps_its_digits():
    steady = systems.MDP.from_arrays([[[1.0]]], [[0.1]], time_limit=2_000_000)
    run = rl.train(rl.q_learning(steady), episodes=1)
    np.testing.assert_allclose([run.curve.returns, rl.evaluate(run, episodes=1).returns], 200_000, rtol=1e-6)
