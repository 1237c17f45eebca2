import subprocess
import sys
from functools import partial

import chex
import equinox as eqx
import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import stats

import optics
import rl
from optics import Continuation, LinearSchedule
from optics.interpreter.program import _jit
from rl import (
    GAE,
    Clipped,
    Greedy,
    LinearValues,
    Network,
    Optimiser,
    Perceptron,
    PolicyGradient,
    Replay,
    Standardise,
    TargetNetwork,
    actor_critic,
    dqn,
    ppo,
)
from rl.algorithms.batching import rollout
from rl.heads.actor import another
from rl.heads.networks import evenly
from rl.policies.distributions import Boltzmann, DiagonalNormal
from systems import MDP, Feedback
from systems.builtin.classic_control import CartPole, Pendulum
from tests.systems.test_mdp import random_arrays


@pytest.fixture(scope="module")
def mdp():
    return MDP.from_arrays(*random_arrays(4, 6, 3, 4), start=0, terminal=[5], time_limit=7)


def recorded(diagram, steps, pick):
    program = optics.compile(diagram)
    return jax.device_get(program.record(program.init(3), steps, pick)[1])


def transitions(observations, actions, rewards, following, terminated=False, truncated=False):
    flags = (jnp.broadcast_to(jnp.array(flag, bool), len(rewards)) for flag in (terminated, truncated, True))
    feedback = Feedback(jnp.array(rewards, float), jnp.array(following), *flags)
    return rl.Transition(jnp.array(observations), jnp.array(actions), feedback)


V = np.array([0.3, -1.0, 2.0, 5.0, 0.7, -4.0])


def advantages(trajectory, discount, trace_decay):
    values = Continuation(lambda situation: jnp.array(V)[situation.observation])
    return (GAE(rl.SampledStep(discount), trace_decay) >> values)(trajectory) - V[trajectory.observation]


def test_gae_at_one_is_the_monte_carlo_advantage():
    rewards = np.array([1.0, -2.0, 0.5, 3.0])
    episode = transitions([0, 1, 2, 4], [0] * 4, rewards, [1, 2, 4, 3], terminated=[0, 0, 0, 1])
    returns = [rewards[t:] @ 0.9 ** np.arange(4 - t) for t in range(4)]
    np.testing.assert_allclose(advantages(episode, 0.9, 1), returns - V[[0, 1, 2, 4]], atol=1e-6)


@pytest.mark.parametrize(("terminated", "truncated", "target"), [(0, 1, 5.5), (1, 0, 1), (1, 1, 1)])
def test_gae_stops_at_an_episodes_end_and_bootstraps_only_if_time_ran_out(terminated, truncated, target):
    steps = transitions([0, 1], [0, 0], [1, 1000], [3, 2], [terminated, 0], [truncated, 0])
    np.testing.assert_allclose(advantages(steps, 0.9, 0.8)[0], target - V[0], atol=1e-6)


def experience_and_samples(taps):
    return taps.backward["model/backup"]["policy"], taps.backward["update"]["parameters"].examples


@pytest.mark.parametrize("trace_decay", [0, 0.7])
def test_the_models_advantages_are_the_discounted_sums_of_td_errors(mdp, trace_decay):
    """Schulman and others (2016), on every copy of the environment."""
    diagram = ppo(mdp, 0.9, trace_decay, minibatches=1, rollout_steps=20, environments=3)
    diagram = diagram.swap(values=rl.Table(V[:, None]), actor=rl.Table(), units=optics.identity())
    seen, assessment = recorded(diagram, 1, experience_and_samples)
    s, _, (reward, following, terminated, truncated, _), *_ = jax.tree.map(lambda x: x[0], seen)
    assert terminated.any() and (truncated & ~terminated).any()
    errors, expected = reward + 0.9 * V[following] * ~terminated - V[s], np.zeros((20, 3))
    for t, copy in np.ndindex(20, 3):
        for k in range(t, 20):
            expected[t, copy] += (0.9 * trace_decay) ** (k - t) * errors[k, copy]
            if terminated[k, copy] or truncated[k, copy]:
                break
    np.testing.assert_allclose(assessment.advantage[0], expected.ravel(), atol=1e-5)


def test_gradient_descent_on_a_table_is_the_step_size_update(mdp):
    q_learning = rl.q_learning(mdp, 0.9, 0.3, 0.2)
    expected = rl.train(q_learning, steps=2000).values
    assert expected[0, :5].all()
    for update in Optimiser(optax.sgd, 0.3), Optimiser(optax.sgd(0.3)):
        np.testing.assert_allclose(rl.train(q_learning.swap(update=update), steps=2000).values, expected, atol=1e-5)


def test_indicator_features_are_the_table(mdp):
    q_learning = rl.q_learning(mdp, 0.9, 0.3, 0.2)
    table = rl.train(q_learning, steps=2000).values
    for values in LinearValues(), LinearValues(lambda s: jax.nn.one_hot(s, 6)):
        np.testing.assert_allclose(rl.train(q_learning.swap(values=values), steps=2000).values, table, atol=1e-5)


def test_a_perceptron_takes_an_index_as_its_indicator():
    rng = np.random.default_rng(0)
    layers = (first, bias), (second, last) = [(rng.normal(size=(n, 3)), rng.normal(size=3)) for n in (5, 3)]
    found = jax.jit(Perceptron(3, 1).apply)(layers, 4)
    np.testing.assert_allclose(found, np.tanh(np.eye(5)[4] @ first + bias) @ second + last, atol=1e-5)


def test_initial_weights_are_uniform_and_unrelated_across_places_seeds_and_networks():
    keys = jax.random.key(0), jax.random.key(1)
    draws = np.array(jax.jit(lambda: [evenly(key, 20_001) for key in (*keys, another(keys[0]))])())
    assert stats.kstest(draws.ravel(), stats.uniform(-(3**0.5), 12**0.5).cdf).pvalue > 1e-3
    np.testing.assert_allclose(np.corrcoef([*draws[:, 1:], *draws[:, :-1]]), np.eye(6), atol=4 / 20_000**0.5)


@pytest.mark.parametrize("optimiser", [optax.adam, optax.lamb], ids=["entry by entry", "layer by layer"])
def test_the_update_is_optaxs_own(optimiser):
    rng = np.random.default_rng(0)
    start, *gradients = ({"w": rng.normal(size=(2, 3)), "b": 9 * rng.normal(size=3)} for _ in range(3))
    ours, theirs = Optimiser(optimiser, 0.1, 0.5), optax.chain(optax.clip_by_global_norm(0.5), optimiser(0.1))

    @jax.jit
    def both(expected, gradients):
        memory, state = ours.initial(None, lambda _: expected), theirs.init(expected)
        for gradient in gradients:
            memory, (change, state) = ours.descend(memory, gradient), theirs.update(gradient, state, expected)
            expected = optax.apply_updates(expected, change)
        return ours.parameters(memory), expected

    chex.assert_trees_all_close(*both(start, gradients), rtol=1e-5)


def test_each_epoch_deals_every_sample_once_and_in_another_order():
    epochs = ppo(CartPole(), epochs=3, minibatches=4).parts["update"]._rows(20).reshape(3, 20)
    np.testing.assert_array_equal(np.sort(epochs), [np.arange(20)] * 3)
    assert len({frozenset(epoch[:5]) for epoch in epochs}) == 3


def test_dqn_with_a_table_and_without_replay_or_delay_is_q_learning(mdp):
    expected = rl.train(rl.q_learning(mdp, 0.9, 0.3, 0.2), steps=2000).values
    deep = dqn(mdp, 0.9, 0.3, 0.2, "sgd", target_period=1, capacity=1, batch_size=1, environments=1)
    for diagram in deep, deep.swap(replay=optics.identity(), target=optics.identity()):
        np.testing.assert_allclose(
            rl.train(diagram.swap(values=rl.Table(), units=optics.identity()), steps=2000).values, expected, atol=1e-5
        )


@pytest.mark.parametrize("update", [rl.StepSize(0.5), Optimiser("sgd", 0.5)], ids=["step size", "optimiser"])
def test_a_transition_three_times_in_a_batch_does_not_overshoot(update):
    certain = MDP.from_arrays([[[1.0]]], [[1.0]])
    diagram = dqn(certain, discount=0, environments=3).swap(values=rl.Table(), update=update, replay=optics.identity())
    assert rl.train(diagram.swap(units=optics.identity()), steps=3).values.item() == 0.5


def objective(mdp, table, batch, old=None, **swaps):
    """What the model sends back for this batch, with `old` as the values to bootstrap from."""
    lag = optics.Lens(lambda future: future if old is None else rl.Values(rl.Table(), old))
    model = dqn(mdp, discount=0.9, epsilon=0.5).swap(values=rl.Table(), target=lag, **swaps).parts["model"]
    return model.split(table)[1](batch)


def test_no_gradient_reaches_the_target(mdp):
    table, expected = jnp.arange(18.0).reshape(6, 3), np.zeros((6, 3))
    expected[0, 1] = 1 - (1 + 0.9 * 14)
    gradient = jax.jit(lambda x: objective(mdp, x, transitions([0], [1], [1.0], [4])).gradient())(table)
    np.testing.assert_allclose(gradient, expected, rtol=1e-6)


@pytest.mark.parametrize(("choice", "future"), [(Greedy(), 2), (rl.Max(), 7)], ids=["double", "original"])
def test_the_learning_network_picks_the_action_that_the_target_network_values(mdp, choice, future):
    online, old, batch = jnp.array([[0.0, 3.0, 1.0]]), jnp.array([[7.0, 2.0, 5.0]]), transitions([0], [0], [1.0], [0])
    loss = jax.jit(lambda: objective(mdp, online, batch, old, choice=choice).value(online))()
    np.testing.assert_allclose(loss, (1 + 0.9 * future) ** 2 / 2, rtol=1e-6)


def lagged(lag, updates, steps=1, environments=1):
    """What a lag makes of parameters that count the updates, from 5."""
    count = optics.Iteration(5.0, lambda n: rl.Values(rl.Table(), n), lambda n, _: n + 1)
    diagram = count >> lag >> optics.Lens(lambda x: x, name="seen") >> rollout(optics.Discard(), steps, environments)
    return recorded(diagram, updates, lambda taps: taps.forward["seen"]["x"].parameters) - 5


@pytest.mark.parametrize(("steps", "environments"), [(1, 1), (1, 8), (3, 1), (3, 8), (64, 4)])
def test_the_target_synchronises_every_100_steps_or_at_the_next_update(steps, environments):
    stride, seen = steps * environments, lagged(TargetNetwork(100), 350, steps, environments)
    np.testing.assert_array_equal(seen, np.ceil(np.arange(350) * stride // 100 * 100 / stride))


def test_a_polyak_average_starts_from_the_parameters_and_trails_a_ramp():
    n = np.arange(50)
    np.testing.assert_allclose(lagged(rl.Polyak(0.1), 50), n - 9 * (1 - 0.9**n), atol=1e-4)


class Numbered(rl.Agent):
    """Reports a serial number as its reward."""

    number: float = eqx.field(default=LinearSchedule(1, 2**20 + 1, 2**20))

    def backward(self, residual, feedback):
        return super().backward(residual, feedback._replace(reward=self.number))


@pytest.mark.slow
@pytest.mark.parametrize("steps", [3, 5, 13])
def test_replay_draws_evenly_from_exactly_the_last_transitions(mdp, steps):
    diagram = dqn(mdp, capacity=10, batch_size=2000, rollout_steps=steps, environments=1)
    drawn = recorded(
        diagram.swap(agent=Numbered(), values=rl.Table(), units=optics.identity()),
        6,
        lambda taps: taps.backward["model/backup"]["policy"],
    )
    for tick, numbers in enumerate(drawn.feedback.reward, 1):
        kept, counts = np.unique(numbers, return_counts=True)
        np.testing.assert_array_equal(kept, np.arange(1, tick * steps + 1)[-10:])
        assert stats.chisquare(counts).pvalue > 1e-4


@pytest.mark.slow
def test_standard_units_are_the_moments_of_everything_so_far():
    diagram = actor_critic(Pendulum(), rollout_steps=5, environments=2)
    diagram = diagram.swap(units=Standardise(0.5), values=LinearValues(), actor=LinearValues())
    raw, given = recorded(
        diagram, 4, lambda taps: (taps.backward["units"]["policy"], taps.backward["model/backup"]["policy"])
    )
    earlier = raw.observation[:3].reshape(-1, 3)
    for before, after in (raw, given), (raw.feedback, given.feedback):
        np.testing.assert_allclose(
            after.observation[3], (before.observation[3] - earlier.mean(0)) / earlier.std(0), atol=1e-4
        )
    rewards = raw.feedback.reward
    np.testing.assert_allclose(given.feedback.reward[3], 0.5 * rewards[3] / np.sqrt((rewards**2).mean()), rtol=1e-5)


def test_the_distributions_are_scipys():
    p, mean, deviation = np.array([0.2, 0.5, 0.3]), np.array([1.0, -2.0]), np.array([0.5, 3.0])
    finite, real = Boltzmann(jnp.log(p)), DiagonalNormal(mean, jnp.log(deviation))
    normal = stats.multivariate_normal(mean, deviation**2)
    action = np.array([0.3, 4.0])
    found = jax.jit(lambda: (finite.entropy, finite.log_probability(2), real.entropy, real.log_probability(action)))()
    np.testing.assert_allclose(found, [stats.entropy(p), np.log(0.3), normal.entropy(), normal.logpdf([0.3, 4])], 1e-5)
    np.testing.assert_allclose(np.bincount(jax.jit(jax.vmap(finite.sample))((np.arange(100) + 0.5) / 100)) / 100, p)


@pytest.mark.parametrize(
    ("ratio", "advantage", "gain"), [(1.1, 2, 2.2), (1.5, 2, 2.4), (0.5, 2, 1), (1.5, -2, -3), (0.5, -2, -1.6)]
)
def test_the_clipped_loss_takes_the_more_pessimistic_gain(ratio, advantage, gain):
    p = np.array([0.4 * ratio, 1 - 0.4 * ratio])
    example = rl.Examples(0, 0, 4.0, advantage, advantage=advantage, log_probability=np.log(0.4))
    loss = Clipped(0.2, entropy_bonus=0.1, policy=rl.Softmax()).get(jnp.log(p), example)
    np.testing.assert_allclose(loss, -gain - 0.1 * stats.entropy(p), rtol=1e-5)


@pytest.mark.slow
def test_actor_critic_on_tables_is_the_textbooks(mdp):
    """Sutton and Barto, section 13.5, without the factor γᵗ. For one epoch, PPO's loss gives the same."""
    diagram = actor_critic(mdp, 0.9, rollout_steps=1, environments=1)
    update = eqx.tree_at(
        lambda u: u.max_norm, actor_critic(mdp, optimiser="sgd", learning_rate=0.2).parts["update"], None
    )
    diagram = diagram.swap(values=rl.Table(), actor=rl.Table(), units=optics.identity(), update=update)
    for loss in PolicyGradient(), Clipped():
        seen, weights = recorded(
            diagram.swap(loss=loss),
            200,
            lambda t: (t.backward["model/backup"]["policy"], t.forward["model/split"]["parameters"]),
        )
        v, preferences = np.zeros(6), np.zeros((6, 3))
        steps = zip(*(x[:-1] for x in (seen.observation, seen.action, *seen.feedback[:3])), strict=True)
        for s, a, reward, following, terminated in steps:
            error, odds = reward + 0.9 * v[following] * ~terminated - v[s], np.exp(preferences[s])
            v[s] += 0.2 * error
            preferences[s] += 0.2 * error * (np.eye(3)[a] - odds / odds.sum())
        np.testing.assert_allclose(weights.critic[-1, :, 0], v, atol=1e-5)
        np.testing.assert_allclose(weights.actor[-1], preferences, atol=1e-5)


@pytest.mark.slow
def test_any_equinox_network_learns_the_optimal_values():
    """The moves are certain, so no sampling error remains."""
    mdp = MDP.from_arrays(*random_arrays(4, 6, 3, 1), terminal=[5], time_limit=3)

    def build(inputs, outputs, key):
        return eqx.nn.MLP(inputs, outputs, 16, 1, lambda x: jnp.tanh(x), key=key)

    exact, rate = rl.solve(mdp, discount=0.5).values[:5], LinearSchedule(0.01, 0, 40_000)
    online = rl.q_learning(mdp, 0.5, epsilon=1).swap(update=Optimiser(optax.adam, rate))
    for diagram in online, dqn(mdp, 0.5, rate, 1, capacity=40_000).swap(units=optics.identity()):
        network = jax.tree.map(
            lambda x: x[0], rl.train(diagram.swap(values=Network(build)), steps=40_000).values
        ).network
        np.testing.assert_allclose(jax.vmap(network)(jnp.eye(6)[:5]).max(1), exact, atol=0.01)


@pytest.mark.parametrize("build", [partial(dqn, CartPole()), partial(ppo, Pendulum())], ids=["dqn", "ppo"])
def test_a_resumed_run_is_an_unbroken_one_and_new_numbers_compile_nothing(build):
    diagram = build(learning_rate=LinearSchedule(1e-2, 1e-3, 4000))
    broken, whole = rl.train(diagram, steps=2500).resume(steps=2500), rl.train(diagram, steps=5000)
    chex.assert_trees_all_equal(broken.snapshot(0), whole.snapshot(0))
    compiled = _jit.cache_info().misses
    other = rl.train(build(learning_rate=LinearSchedule(1e-3, 0, 90), discount=0.5), steps=120, seeds=[7])
    assert _jit.cache_info().misses == compiled
    assert not other.failures


@pytest.mark.slow
@pytest.mark.parametrize(("algorithm", "steps"), [(dqn, 100_000), (ppo, 60_000), (actor_critic, 500_000)])
def test_the_pole_stays_up(algorithm, steps):
    """benchmarks/deep.py in small: at most one seed falls short. A controller then plays in Gymnasium itself."""
    run = rl.train(algorithm(CartPole()), steps=steps, seeds=[100, 101, 102])
    returns = rl.evaluate(run).returns.mean(1)
    assert (returns < 475).sum() <= 1, returns
    control, env = run.controller(run.seeds[returns.argmax()]), gymnasium.make("CartPole-v1")
    (observation, _), length, over = env.reset(seed=0), 0, False
    while not over:
        observation, _, terminated, truncated, _ = env.step(control(observation))
        length, over = length + 1, terminated or truncated
    assert length >= 475


@pytest.mark.slow
def test_ppo_swings_the_pendulum_up_within_its_bounds():
    run = rl.train(ppo(Pendulum()), steps=300_000, seeds=[100, 101, 102])
    returns = rl.evaluate(run).returns.mean(1)
    assert (returns <= -200).sum() <= 1, returns
    control, angles = run.controller(), np.linspace(-3, 3, 25)
    torques = np.array([control([np.cos(x), np.sin(x), 1]) for x in angles])
    assert torques.shape == (25, 1)
    assert abs(torques).max() == 2


@pytest.mark.parametrize("algorithm", [dqn, ppo, actor_critic])
def test_the_default_budget_ends_with_the_learning_rates_schedule(algorithm):
    parts = algorithm(CartPole()).parts
    assert parts["model"].default_steps == parts["update"].learning_rate.steps


def test_what_an_algorithm_holds_is_visible():
    assert {"update", "target", "values", "step", "choice", "replay", "agent"} <= set(dqn(CartPole()).parts)
    assert {"update", "loss", "values", "actor", "policy", "advantage", "step"} <= set(ppo(CartPole()).parts)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: rl.q_learning(CartPole()), "use dqn, or swap the values"),
        (lambda: dqn(CartPole()).swap(values=rl.Table()), "a table needs finitely many observations"),
        (lambda: dqn(Pendulum()), "use ppo, sac or td3"),
        (lambda: ppo(CartPole()).swap(environment=Pendulum().environment()), "rl.Gaussian"),
        (lambda: ppo(Pendulum()).swap(environment=CartPole().environment()), "rl.Softmax"),
        (lambda: dqn(CartPole()).swap(agent=rl.CommittedAgent()), "no next action"),
        (lambda: ppo(CartPole(), minibatches=7), "minibatches must divide"),
        (lambda: ppo(CartPole(), epochs=0), "epochs must be"),
        (lambda: ppo(CartPole(), environments=1.5), "environments must be a whole number"),
        (lambda: ppo(CartPole(), trace_decay=2), "trace_decay must be"),
        (lambda: dqn(CartPole(), capacity=0), "capacity must be"),
        (lambda: dqn(CartPole(), target_period=0), "target_period must be"),
        (lambda: dqn(CartPole(), learning_rate=-1), "learning_rate must be"),
        (lambda: dqn(CartPole(), optimiser="adom"), "optimiser must be one of Optax's"),
        (lambda: dqn(CartPole(), optimiser=optax.adam(0.1)), "must be None for a finished transformation"),
        (lambda: Network(eqx.nn.Linear(2, 2, key=jax.random.key(0))), "build must be a function"),
        (lambda: dqn(CartPole()).swap(values=Network(lambda i, o, key: eqx.nn.Linear(i, 5, key=key))), "shaped"),
        (lambda: Perceptron(width=0), "width must be"),
        (lambda: Replay(10, 0), "batch_size must be"),
    ],
)
def test_what_cannot_work_is_refused(build, message):
    with pytest.raises((TypeError, ValueError), match=message):
        rl.train(build(), steps=0)


def test_a_tabular_learner_does_not_import_optax():
    code = "import rl.algorithms.offline, sys; rl.q_learning, rl.train, rl.evaluate; sys.exit('optax' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
