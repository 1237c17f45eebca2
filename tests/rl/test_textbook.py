"""Dyna, the average reward and tile coding, against plain implementations and exact answers."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize

import optics
import rl
import systems
from tests.rl.test_multistep import BOTH_ENDINGS, what_happened
from tests.rl.test_storage import same
from tests.systems.test_mdp import random_arrays

slow = pytest.mark.slow


@pytest.mark.slow
@slow
@pytest.mark.parametrize("expected", [False, True], ids=["sampled", "expected"])
def test_dyna_finds_the_optimal_values_of_the_dynamics_that_it_has_seen(expected):
    rate = optics.LinearSchedule(0.5 if expected else 0.1, 0.005, 3000)
    diagram = rl.dyna_q(BOTH_ENDINGS, 0.5, rate, epsilon=1).swap(dyna=rl.Dyna(20 if expected else 100, 512, expected))
    run = rl.train(diagram, steps=3000)
    steps, counts = run.memory("dyna").steps.tree, run.memory("dyna").counts[0]
    reward, following, terminated = (x[0, :-1].reshape(6, 3, 512) for x in steps.feedback[:3])
    q, seen = np.zeros((6, 3)), np.arange(512) < counts[..., None]
    for _ in range(50):
        q = (seen * (reward + 0.5 * ~terminated * q.max(1)[following])).sum(2) / np.maximum(counts, 1)
    assert counts.sum() == 3000
    np.testing.assert_allclose(run.values[0], q, atol=0.15)
    np.testing.assert_allclose(q.max(1), rl.solve(BOTH_ENDINGS, discount=0.5).values, atol=0.2)


def test_dyna_moves_a_pair_once_however_often_it_is_drawn():
    one = systems.MDP.from_arrays([[[1.0]]], [[1.0]])
    assert rl.train(rl.dyna_q(one, discount=0, step_size=0.5, planning_steps=50), steps=3).values.item() == (
        pytest.approx(1 - 0.5**3)
    )


def test_dyna_refuses_what_it_cannot_learn(cliff):
    with pytest.raises(TypeError, match="use rl.Replay"):
        optics.compile(rl.dqn(systems.make("CartPole-v1")).swap(replay=rl.Dyna(3)))
    with pytest.raises(TypeError, match="use rl.Agent"):
        optics.compile(rl.sarsa(cliff).insert(model=rl.Dyna(3)))


def test_differential_q_learning_is_the_papers_update():
    mdp = systems.MDP.from_arrays(*random_arrays(4, 6, 3, 4), start=0, time_limit=9)
    program = optics.compile(rl.differential_q_learning(mdp, 0.3, 0.5, 0.1))
    snapshot, ((s, a, feedback, *_), _) = program.record(program.init(0), 300, what_happened)
    q, rate = np.zeros((6, 3)), 0
    for state, action, reward, following in zip(*map(np.asarray, (s, a, *feedback[:2])), strict=True):
        error = reward - rate + q[following].max() - q[state, action]
        q[state, action] += 0.3 * error
        rate += 0.1 * error
    np.testing.assert_allclose(snapshot.memory["update"], q, atol=1e-4)
    assert snapshot.memory["reward-rate"] == pytest.approx(rate, abs=1e-4)


@slow
def test_the_reward_rate_is_the_best_one_whatever_the_behaviour():
    queue = systems.make("access-control")
    moves, rewards = np.asarray(queue.dynamics.weights), np.asarray(queue.dynamics.rewards).ravel()
    constraints = np.column_stack([-np.ones(88), moves - np.repeat(np.eye(44), 2, 0)])
    best = scipy.optimize.linprog(np.eye(45)[0], constraints, -rewards, bounds=(None, None)).fun
    run = rl.train(rl.differential_q_learning(queue, epsilon=0.5), steps=2_000_000)
    assert run.memory("reward-rate")[0] == pytest.approx(best, 0.05)
    assert rl.evaluate(run).returns.mean() > 0.97 * 1000 * best


def test_a_reward_rate_is_refused_where_episodes_end(cliff):
    with pytest.raises(TypeError, match="use q_learning"):
        rl.differential_q_learning(cliff)


def test_tiles_share_a_step_by_how_many_tiles_two_points_have_in_common():
    tiles, spaces = rl.Tiles(4, 5), systems.Spaces(systems.Continuous(2, (0.0, -1.0), (10.0, 1.0)), systems.Discrete(2))
    start, points = tiles.parameters(spaces, None), np.random.default_rng(0).uniform([2, -0.4], [6, 0.4], (50, 2))
    learnt = rl.moved(start, 1.0, tiles.split(start, points[0])[1](jnp.array([0.0, 1.0]))[0])
    cells = np.floor((points[:, None] - [0, -1]) / [2, 0.4] + np.outer(np.arange(4), [1, 3]) % 4 / 4)
    shared = (cells == cells[0]).all(2).mean(1)
    assert len(set(shared)) > 3
    np.testing.assert_allclose(jax.vmap(lambda x: tiles.get(learnt, x))(points), np.outer(shared, [0, 1]), atol=1e-6)


def test_tiles_need_a_box(cliff):
    with pytest.raises(ValueError, match=r"rl.Tiles\(low=, high=\)"):
        optics.compile(rl.sarsa(systems.make("CartPole-v1")).swap(values=rl.Tiles()))
    with pytest.raises(TypeError, match="use rl.Table"):
        optics.compile(rl.sarsa(cliff).swap(values=rl.Tiles()))


@pytest.mark.slow
@slow
@pytest.mark.parametrize("learner", [rl.monte_carlo, rl.dyna_q])
def test_the_defaults_cross_the_lake(learner, lake):
    returns = rl.evaluate(rl.train(learner(lake), seeds=range(200, 205)), episodes=1000).returns.mean(1)
    assert (returns >= 0.65).sum() >= 4


SAVED = {
    "dyna": lambda: rl.dyna_q(BOTH_ENDINGS),
    "reward rate": lambda: rl.differential_q_learning(systems.make("access-control")),
    "tiles": lambda: rl.sarsa(systems.make("CartPole-v1")).swap(values=rl.Tiles(2, 2, -1, 1)),
    "priorities": lambda: rl.rainbow(systems.make("CartPole-v1"), capacity=40, batch_size=4, environments=2),
    "rollouts": lambda: rl.retrace(systems.make("CartPole-v1"), capacity=5, batch_size=2),
}


@pytest.mark.slow
@slow
@pytest.mark.parametrize("name", SAVED)
def test_a_run_that_is_saved_and_loaded_goes_on_as_if_unbroken(name, tmp_path):
    rl.train(SAVED[name](), steps=64, out=tmp_path)
    same(rl.load(tmp_path, SAVED[name]()).resume(steps=64), rl.train(SAVED[name](), steps=128))


@pytest.mark.slow
@pytest.mark.parametrize("environments", [1, 4])
def test_an_actor_critic_finds_the_best_reward_per_step(environments):
    """Sutton and Barto, section 13.6. Staying pays 1 a step, and the round trip pays 4 in two."""
    loop = systems.MDP.from_arrays(np.eye(2)[[[0, 1], [0, 0]]], [[1.0, 0.0], [4.0, 4.0]])
    model = rl.Model(rl.Table(), rl.Softmax(), rl.SampledStep(1), actor=rl.Table())
    learner = rl.StepSize(0.1) >> rl.RewardRate(0.01) >> model >> loop.environment()(rl.Agent())
    run = rl.train(rl.batched(learner, environments=environments), steps=40_000)
    assert run.memory("reward-rate")[0] == pytest.approx(2, abs=0.05)
