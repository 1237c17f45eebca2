"""Off-policy learning of real actions, by acting and from a log."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special
import scipy.stats

import optics
import rl
import systems
from optics.batching import Axes
from optics.laws import LawError
from rl.heads.critics import ByAction

slow = pytest.mark.slow
RNG = np.random.default_rng(0)
S, LATER, R = (jnp.asarray(RNG.normal(size=shape), float) for shape in [(6, 3), (6, 3), 6])
A, ENDED = jnp.asarray(RNG.uniform(-1, 1, (6, 2)), float), jnp.array([0, 1, 0, 0, 1, 0], bool)
NOISE = jnp.array([0.7, -3.0])
SQUARE = systems.Continuous(2, (-1.0, -1.0), (1.0, 1.0))


class Batch(optics.Box):
    """The same six transitions at every step. Those that do not terminate are cut short."""

    dom, cod = ("policy",), ()

    def request(self):
        return systems.Spaces(systems.Continuous(3), SQUARE)

    def forward(self, policy):
        return None, None

    def backward(self, _):
        return rl.Transition(S, A, systems.Feedback(R, LATER, ENDED, ~ENDED, jnp.ones(6, bool)), axes=Axes(("replay",)))


def net(layers, x):
    return jnp.tanh(x @ layers[0][0] + layers[0][1]) @ layers[1][0] + layers[1][1]


def q(layers, s, a):
    return net(layers, jnp.hstack([s, a]))[:, 0]


def least(critics, s, a):
    return jnp.minimum(q(critics[0], s, a), q(critics[1], s, a))


def squashed(layers, s):
    mean, log_deviation = jnp.split(net(layers, s), 2, 1)
    x = mean + jnp.exp(log_deviation) * NOISE
    density = jax.scipy.stats.norm.logpdf(x, mean, jnp.exp(log_deviation)) + 2 * jnp.log(jnp.cosh(x))
    return jnp.tanh(x), density.sum(1)


def soft_value(actor, _old_actor, old):
    a, density = squashed(actor[0], LATER)
    return least(old, LATER, a) - 0.3 * jnp.exp(actor[1]) * density


def soft_loss(actor, held, critics):
    a, density = squashed(actor[0], S)
    surplus = -squashed(held[0], S)[1] + 2
    return (0.3 * jnp.exp(held[1]) * density - least(critics, S, a) + actor[1] * surplus).mean()


def smoothed_value(_actor, old_actor, old):
    return least(old, LATER, jnp.clip(jnp.tanh(net(old_actor[0], LATER)) + jnp.clip(0.2 * NOISE, -0.5, 0.5), -1, 1))


def deterministic_loss(actor, _held, critics):
    return -q(critics[0], S, jnp.tanh(net(actor[0], S))).mean()


def cloning_loss(actor, held, critics):
    """The paper's, with α = 2.5, divided by α."""
    weight = 2.5 / abs(q(critics[0], S, A)).mean()
    return (weight * deterministic_loss(actor, held, critics) + ((jnp.tanh(net(actor[0], S)) - A) ** 2).mean()) / 2.5


PAPERS = {
    "sac": (rl.Squashed(0.3), rl.Soft(), rl.SoftGradient(), 1, soft_value, soft_loss),
    "td3": (rl.Deterministic(), rl.Smoothed(), rl.DeterministicGradient(), 2, smoothed_value, deterministic_loss),
    "td3-bc": (rl.Deterministic(), rl.Smoothed(), rl.DeterministicGradient(0.4), 2, smoothed_value, cloning_loss),
}


@pytest.mark.slow
@slow
@pytest.mark.parametrize("name", PAPERS)
def test_four_updates_are_those_of_the_paper(name, monkeypatch):
    policy, choice, loss, period, value, actor_loss = PAPERS[name]
    for module in "rl.heads.critics", "rl.targets.soft":
        monkeypatch.setattr(f"{module}.normal", lambda _, shape: jnp.broadcast_to(NOISE, shape))
    network, target = rl.Perceptron(5, 1, gain=0.5), rl.bellman(rl.SampledStep(0.9), choice)
    model = rl.Model(network @ network, policy, target, lag=rl.Polyak(0.25), actor=network, loss=loss, updates=2)
    updates = rl.Delayed(rl.StepSize(0.1), period).named("actor") @ rl.StepSize(0.2).named("critics")
    program = optics.compile(updates >> model >> Batch())
    snapshot, step = program.init(0), jax.jit(program.step)
    old = actor, critics = snapshot.memory["actor"].memory, snapshot.memory["critics"].members
    assert not np.allclose(critics[0][0][0], critics[1][0][0])

    @jax.jit
    def gradients(actor, critics, old):
        targets = R + 0.9 * ~ENDED * value(actor, *old)
        by_critics = jax.grad(lambda both: sum(((q(x, S, A) - targets) ** 2).mean() / 2 for x in both))(critics)
        return jax.grad(actor_loss)(actor, actor, critics), by_critics

    for turn in range(1, 5):
        old = jax.tree.map(lambda x, new: 0.75 * x + 0.25 * new, old, (actor, critics))
        by_actor, by_critics = gradients(actor, critics, old)
        actor = actor if turn % period else jax.tree.map(lambda x, g: x - 0.1 * g, actor, by_actor)
        critics, snapshot = jax.tree.map(lambda x, g: x - 0.2 * g, critics, by_critics), step(snapshot)
    found = snapshot.memory["actor"].memory, snapshot.memory["critics"].members
    chex.assert_trees_all_close(found, (actor, critics), atol=2e-5)


@pytest.mark.slow
def test_a_squashed_density_integrates_to_one_and_a_drawn_soft_value_is_unbiased():
    policy = rl.Squashed(0.5).get(optics.Continuation(lambda _: (jnp.array([0.4, -0.5]), jnp.zeros(()))))
    grid = jnp.linspace(-1, 1, 4001)[1:-1]
    density = np.exp(jax.vmap(policy(0).log_probability)(grid[:, None]))
    assert np.trapezoid(density, grid) == pytest.approx(1, abs=1e-3)
    assert policy(0).entropy == pytest.approx(-np.trapezoid(density * np.log(density), grid), abs=1e-3)
    values = optics.Continuation(lambda _: ByAction(None, lambda _, a: [a[0] ** 2, 9 + a[0]]))

    def drawn(noise):
        return (rl.Soft(noise=noise) >> values)(policy, systems.sweep.Situation(0))[1]

    exact = np.trapezoid(density * (grid**2 - 0.5 * np.log(density)), grid)
    assert jax.vmap(drawn)(jax.random.uniform(jax.random.key(0), (20_000, 2))).mean() == pytest.approx(exact, abs=0.01)


@pytest.mark.slow
@slow
def test_the_soft_operator_contracts(lake):
    for step in rl.SampledStep(0.9), rl.ExpectedStep(lake.dynamics, 0.9):
        rl.laws.check_bellman(rl.bellman(step, rl.Soft(0.5)), examples=60)
        rl.laws.check_bellman(rl.bellman(step, rl.Soft()), policy=rl.Softmax(0.5), examples=60)
    with pytest.raises(LawError):  # Without the entropy, this is Boltzmann's operator (Asadi and Littman, 2017).
        rl.laws.check_contraction(rl.Soft(0), policy=rl.Softmax(0.5))


def test_soft_value_iteration_finds_the_fixed_point_of_log_sum_exp():
    moves, rewards, exact = RNG.dirichlet(np.ones(3), (3, 2)), RNG.normal(size=(3, 2)), np.zeros((3, 2))
    for _ in range(100):
        exact = rewards + 0.8 * moves @ (0.5 * scipy.special.logsumexp(exact / 0.5, 1))
    planner = rl.q_value_iteration(systems.MDP.from_arrays(moves, rewards), discount=0.8)
    run = rl.train(planner.swap(choice=rl.Soft(), policy=rl.Softmax(0.5)), steps=100)
    np.testing.assert_allclose(run.values[0], exact, atol=1e-4)


def aiming(low=-1.0, high=1.0, origin=0.0, unit=1.0, prize=1.0):
    """The best action is z / 2 in units of its range, and the observation is origin + unit × z."""

    def step(z, action):
        return z, -prize * ((2 * action[0] - low - high) / (high - low) - z[0] / 2) ** 2, True

    def reset(key):
        return jax.random.uniform(key, (1,), minval=-1)

    actions = systems.Continuous(1, (low,), (high,))
    return systems.from_functions(reset, step, observe=lambda z: origin + unit * z, actions=actions, time_limit=1)


@pytest.mark.slow
@slow
@pytest.mark.parametrize("algorithm", [rl.sac, rl.td3])
def test_the_units_of_actions_observations_and_rewards_do_not_matter(algorithm):
    for units in (1000.0, 1000.5, 101_325.0, 20.0, 1e-5), (-2e4, 6e4, -0.003, 1e-6, 1e6):
        run = rl.train(algorithm(aiming(*units), batch_size=32), steps=2500)
        assert rl.evaluate(run).returns.mean() / units[-1] > -0.005


@pytest.mark.slow
@slow
def test_sac_swings_a_pendulum_up_and_goes_on_from_its_folder(tmp_path):
    diagram = rl.sac(systems.make("Pendulum-v1"), capacity=10_000)
    run = rl.train(diagram, steps=8000, out=tmp_path)
    assert rl.evaluate(run).returns.mean() > -200
    chex.assert_trees_all_equal(rl.load(tmp_path, diagram).resume(steps=10).values, run.resume(steps=10).values)


def log(origin=0.0, unit=1.0):
    """The logger plays z / 2 with some noise. It is best to play 0.2 more."""
    rng = np.random.default_rng(1)
    z = rng.uniform(-1, 1, (2000, 1))
    actions = z / 2 + rng.uniform(-0.3, 0.3, z.shape)
    rewards = -((actions - z / 2 - 0.2) ** 2)[:, 0]
    return systems.Dataset.from_arrays(7 + 0.01 * z, origin + unit * actions, unit * rewards, terminated=True)


@pytest.mark.slow
@slow
def test_cloning_copies_a_log_and_td3_bc_improves_on_it_as_far_as_it_is_let():
    """An offset d costs (d − 0.2)² / 0.07 + 0.4·(d / 0.8)², which is least at 0.19."""
    origin, unit = -500, 1e3

    def offset(diagram):
        control = rl.train(diagram, steps=1500).controller()
        return np.mean([(control([7 + 0.01 * z])[0] - origin) / unit - z / 2 for z in np.linspace(-0.8, 0.8, 9)])

    data = log(origin, unit)
    assert offset(rl.behaviour_cloning(data)) == pytest.approx(0, abs=0.04)
    assert offset(rl.td3_bc(data)) == pytest.approx(0.19, abs=0.04)
    assert offset(rl.td3_bc(data, cloning=1e3)) == pytest.approx(0, abs=0.04)


@slow
def test_cloning_finite_actions_gives_their_frequencies():
    data = systems.Dataset.from_arrays([0] * 4 + [1] * 5, [0, 0, 0, 1, 0, 1, 1, 1, 2], np.zeros(9), terminated=True)
    diagram = rl.behaviour_cloning(data).swap(actor=rl.Table(), update=rl.StepSize(0.1))
    preferences = rl.train(diagram, steps=3000).values[0][0]
    np.testing.assert_allclose(scipy.special.softmax(preferences[0, :2]), [0.75, 0.25], atol=0.02)
    np.testing.assert_allclose(scipy.special.softmax(preferences[1]), [0.2, 0.6, 0.2], atol=0.02)


def test_a_random_log_of_real_actions_is_uniform_within_the_bounds():
    actions = rl.record(aiming(3.0, 5.0), 2000).log.action
    assert scipy.stats.kstest(actions.ravel(), "uniform", (3, 2)).pvalue > 0.01


PENDULUM = systems.make("Pendulum-v1")
ONE = rl.Model(
    rl.LinearValues(),
    rl.Squashed(),
    rl.sac(PENDULUM).parts["model"].bellman,
    actor=rl.LinearValues(),
    loss=rl.SoftGradient(),
)


@slow
@pytest.mark.parametrize(
    "diagram",
    [
        rl.sac(PENDULUM, capacity=99).insert(replay=rl.Window(3)),
        rl.batched(rl.td3(PENDULUM, capacity=99), 2, 3),
        rl.StepSize(0.01) >> ONE >> rl.ActionUnits() >> PENDULUM.environment()(rl.BoundedAgent(1)),
        rl.with_memory(rl.sac(PENDULUM, capacity=99), 4, rl.Signature(2)),
        rl.sac(systems.from_functions(lambda _: 0, lambda s, a: (1 - s, a[0], False), actions=SQUARE, observations=2)),
    ],
    ids=["n steps", "batches", "one update and no replay", "signatures", "finite observations"],
)
def test_the_parts_go_with_the_others(diagram):
    optics.compile(diagram)


@slow
def test_sacs_entropy_and_losses_can_be_recorded():
    optics.compile(rl.probe(rl.sac(PENDULUM, capacity=99), "entropy", "actor-update.loss", "critic-update.loss"))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: rl.sac(systems.make("CartPole-v1")), "needs real actions.*use dqn or ppo"),
        (lambda: rl.td3(systems.make("double-integrator")), r"both bounds.*rl.ActionUnits\(low, high\)"),
        (lambda: rl.sac(PENDULUM).swap(actions=rl.ActionUnits(3, 4)), "no action lies"),
        (lambda: rl.sac(PENDULUM).swap(actions=optics.identity()), "needs rl.ActionUnits"),
        (lambda: rl.sac(PENDULUM).swap(choice=rl.Max()), "must be rl.Soft or rl.Smoothed"),
        (lambda: rl.sac(PENDULUM).swap(policy=rl.Gaussian()), "must be rl.Squashed or rl.Deterministic"),
        (lambda: rl.sac(PENDULUM).swap(policy=rl.Deterministic()), "needs the policy rl.Squashed"),
        (lambda: rl.sac(PENDULUM).swap(loss=rl.Clipped()), "must be rl.SoftGradient"),
        (lambda: rl.ppo(PENDULUM).swap(loss=rl.SoftGradient()), "must be rl.PolicyGradient"),
        (lambda: rl.dqn(systems.make("CartPole-v1")).swap(choice=rl.Soft()), "has no temperature"),
        (lambda: rl.dqn(systems.make("CartPole-v1")).swap(choice=rl.Smoothed()), "use rl.Max"),
        (lambda: rl.td3_bc(systems.make("FrozenLake-v1"), samples=10), "use fitted_q or dqn"),
        (lambda: rl.fitted_q(log()), "td3_bc or behaviour_cloning"),
        (lambda: rl.ppo(log()), "td3_bc or behaviour_cloning"),
    ],
)
def test_what_does_not_fit_is_refused_with_what_would(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        optics.compile(make())


@pytest.mark.slow
def test_a_wandering_agent_holds_actions_from_anywhere_and_leaves_a_greedy_policy_alone():
    pendulum = systems.make("Pendulum-v1")
    diagram = rl.sac(pendulum, learning_rate=0, batch_size=1, width=2).swap(
        agent=rl.WanderingAgent(1, chance=1, hold=5)
    )
    program = optics.compile(diagram)
    torques = np.ravel(program.record(program.init(0), 4000, lambda taps: taps.backward["replay"]["policy"].action)[1])
    assert (np.diff(torques) != 0).mean() == pytest.approx(1 / 5, abs=0.03)
    np.testing.assert_allclose(np.quantile(torques, [0.1, 0.5, 0.9]), [-1.6, 0, 1.6], atol=0.25)
    returns = (
        rl.evaluate(rl.train(x, steps=0), episodes=3).returns for x in (diagram, diagram.swap(agent=rl.BoundedAgent(1)))
    )
    np.testing.assert_allclose(*returns, rtol=1e-5)


@pytest.mark.slow
def test_sac_takes_priorities():
    sac = rl.sac(systems.make("Pendulum-v1"), width=8).swap(replay=rl.Prioritised(64, 4))
    run = rl.train(sac.insert(**{"actor-head": rl.Errors() @ optics.identity(2)}), steps=50)
    assert len(np.unique(run.memory("replay").priorities.levels[-1])) > 10
