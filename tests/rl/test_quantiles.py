"""Quantiles, the duelling head and prioritised replay, against NumPy and against known distributions."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import optics
import rl
import systems
from rl.memory.priorities import Judged, SumTree
from rl.policies.greedy import GivenPolicy
from systems.sweep import Situation

slow = pytest.mark.slow
STEP = rl.SampledStep(0.9)


@pytest.mark.parametrize("width", [0, 0.7])
def test_the_quantile_loss_and_its_gradient_are_the_papers(width):
    rng = np.random.default_rng(0)
    output, target = rng.normal(size=(5, 3)), rng.normal(size=5)

    def by_hand(output):
        errors, levels = target - output[:, 1:2], (np.arange(5)[:, None] + 0.5) / 5
        huber = np.where(abs(errors) < width, errors**2 / 2 / (width or 1), abs(errors) - width / 2)
        return (abs(levels - (errors < 0)) * huber).mean()

    example = rl.Examples(None, 1, jnp.array(target), jnp.zeros(5))
    loss, slope = jax.value_and_grad(rl.QuantileHuber(width).of)(jnp.array(output), example)
    differences = [(by_hand(output + x) - by_hand(output - x)) / 2e-6 for x in 1e-6 * np.eye(15).reshape(15, 5, 3)]
    assert loss == pytest.approx(by_hand(output), 1e-5)
    np.testing.assert_allclose(slope.ravel(), differences, atol=1e-6)


def test_a_weight_on_the_mean_adds_its_squared_error():
    output, example = jnp.array([[0.0], [2.0]]), rl.Examples(None, 0, jnp.array([3.0, 7.0]), jnp.zeros(2))
    plain, weighted = (jax.grad(rl.QuantileHuber(1, weight).of)(output, example) for weight in (0, 3))
    np.testing.assert_allclose(weighted - plain, 3 * (1 - 5) / 2)


def test_each_choice_gives_a_distribution():
    values = jnp.array([[0.0, 2], [1, 3], [4, 3.5], [5, 3.6]])
    policy, here = GivenPolicy(jnp.array([0.5, 0.5])), Situation(jnp.int32(0), 0)
    assert rl.Max().choose(values, policy, here).tolist() == values[:, 1].tolist()
    assert rl.Taken().choose(values, policy, here).tolist() == values[:, 0].tolist()
    mixed = np.quantile(np.repeat(values, [1, 2], 1), (np.arange(4) + 0.5) / 4, method="inverted_cdf")
    np.testing.assert_allclose(rl.Expectation().choose(values, GivenPolicy(jnp.array([1, 2]) / 3), here), mixed)


@pytest.mark.slow
@slow
@pytest.mark.parametrize("memory", [optics.identity(), rl.Replay(20_000, 4) >> rl.Window(2)], ids=["online", "n-step"])
def test_a_table_of_quantiles_learns_the_distribution_of_the_return(memory):
    def step(state, action, key):
        return state + 1, jnp.where(state == 0, 1, jax.random.uniform(key)), state == 1

    system = systems.from_functions(lambda _: 0, step, actions=2, observations=3, time_limit=5)
    plain = rl.q_learning(system, discount=0.5, step_size=0.004, epsilon=1).swap(loss=rl.QuantileHuber(0))
    table = rl.train(plain.insert(values=rl.Quantiles(4)).insert(model=memory), steps=200_000).values.reshape(3, 4, 2)
    levels = (np.arange(4) + 0.5) / 4
    np.testing.assert_allclose(table[1].mean(1), levels, atol=0.04)
    np.testing.assert_allclose(table[0].mean(1), 1 + levels / 2, atol=0.04)


@pytest.mark.slow
@slow
@pytest.mark.parametrize("choice", [rl.Expectation(), rl.Taken()], ids=["expectation", "taken"])
def test_evaluating_a_fixed_policy_contracts_the_maximal_wasserstein_metric(choice):
    rl.laws.check_bellman(rl.bellman(STEP, choice), quantiles=3, examples=100)


@pytest.mark.slow
@slow
def test_the_greedy_operator_contracts_the_means_alone():
    rl.laws.check_bellman(rl.qr_dqn(systems.make("CartPole-v1")), quantiles=3, means=True, examples=100)
    rl.laws.check_contraction(rl.bellman(STEP, rl.Max()), quantiles=3, means=True, examples=100)
    with pytest.raises(rl.laws.LawError, match="contraction"):
        rl.laws.check_contraction(rl.bellman(STEP, rl.Max()), quantiles=2, actions=2, masked=False)


def test_the_duelling_head_and_its_backward_pass():
    outputs, slope = np.random.default_rng(0).normal(size=(2, 3, 5)).astype("float32")
    values, pull_back = rl.Duelling().split(jnp.array(outputs))
    by_hand = outputs[:, :1] + outputs[:, 1:] - outputs[:, 1:].mean(1, keepdims=True)
    np.testing.assert_allclose(values, by_hand, atol=1e-6)
    assert (pull_back(slope[:, 1:]) * outputs).sum() == pytest.approx((slope[:, 1:] * by_hand).sum(), 1e-5)


@pytest.mark.parametrize("size", [3, 16, 300])
def test_a_sum_tree_finds_what_a_running_sum_does(size):
    priorities = np.random.default_rng(size).integers(0, 4, size).astype(float)
    shares = (np.arange(priorities.sum()) + 0.5) / priorities.sum()

    @jax.jit
    def find(shares):
        tree = SumTree.empty(size).set(jnp.arange(size), jnp.ones(size))
        return tree.set(jnp.arange(-1, size), jnp.append(99.0, priorities)).find(shares)

    places, found = find(np.append(shares, [0, 1]))
    assert places[:-2].tolist() == np.repeat(np.arange(size), priorities.astype(int)).tolist()
    assert (found == priorities[places]).all() and (found > 0).all()


@slow
def test_prioritised_replay_draws_by_the_last_errors_and_weighs_to_undo_that():
    box, errors = rl.Prioritised(8, 60, exponent=0.5, correction=1), np.array([1.0, 4, 9, 0])

    @jax.jit
    def passed(memory, errors, states):
        flags = jnp.zeros(len(states), bool)
        steps = rl.Transition(states, states, systems.Feedback(1.0 * states, states, flags, flags, ~flags))
        sampled = optics.part.replace(box, noise=jnp.full(60, 0.5))
        return sampled.backward(sampled.forward(memory, Judged(None, errors))[0], steps)

    memory, first = passed(box.initial(), jnp.zeros(60), jnp.arange(4))
    assert np.bincount(first.observation).tolist() == [15] * 4
    _, second = passed(memory, errors[first.observation], jnp.array([4, 5]))
    priorities = np.array([1, 2, 3, 0, 3, 3])
    assert np.bincount(second.observation).tolist() == (5 * priorities).tolist()
    np.testing.assert_allclose(second.weight, 1 / priorities[second.observation], 1e-6)


@slow
def test_a_priority_is_the_error_that_the_model_found():
    fixed = systems.MDP.from_arrays([[[1.0]] * 3], [[1.0, -4.0, 9.0]], time_limit=1)
    diagram = rl.q_learning(fixed, discount=0, step_size=0, epsilon=1).insert(model=rl.Prioritised(64, 16))
    with pytest.raises(TypeError, match=r"insert\(policy=rl.Errors\(\)\)"):
        rl.train(diagram, steps=1)
    memory = rl.train(diagram.insert(policy=rl.Errors()), steps=60).memory("replay")
    actions, priorities = memory.buffer.transitions.action[0, :30], memory.priorities.levels[-1].ravel()[:30]
    np.testing.assert_allclose(priorities, actions + 1, 1e-6)


@pytest.mark.slow
@slow
def test_each_of_rainbows_additions_comes_out_alone():
    rainbow = rl.rainbow(systems.make("CartPole-v1"), capacity=100, batch_size=4)
    plain = dict.fromkeys(["quantiles", "duelling", "window", "target"], optics.identity())
    plain |= {"replay": rl.Replay(100, 4), "choice": rl.Max(), "loss": rl.Squared(), "agent": rl.Agent()}
    for name, part in plain.items():
        optics.compile(rainbow.swap(**{name: part}))


@pytest.mark.slow
@slow
def test_without_its_additions_rainbow_is_dqn():
    pole, settings = systems.make("CartPole-v1"), {"discount": 0.9, "learning_rate": 1e-3, "epsilon": 0.2}
    plain = dict.fromkeys(["quantiles", "duelling", "window"], optics.identity())
    bare = rl.rainbow(pole, **settings).swap(**plain, replay=rl.Replay(200_000, 128), agent=rl.Agent())
    bare = bare.swap(units=rl.Standardise(0.3))
    ours, theirs = (jax.tree.leaves(rl.train(x, steps=320).values) for x in (bare, rl.dqn(pole, **settings)))
    assert all(map(np.array_equal, ours, theirs))


@slow
def test_a_persistent_agent_explores_in_runs_and_is_greedy_when_evaluated():
    arms = systems.MDP.from_arrays([[[1.0]] * 2], [[1.0, 0.0]], time_limit=10_000)
    diagram = rl.q_learning(arms, discount=0, epsilon=0.2).swap(agent=rl.PersistentAgent(4))
    run, length = rl.train(diagram, episodes=5), 1 + 1 / 2 + 1 / 3 + 1 / 4
    assert run.curve.returns.mean() / 10_000 == pytest.approx(0.9 / (0.9 + 0.1 * length), abs=0.01)
    assert rl.evaluate(run, episodes=1).returns.item() == 10_000
