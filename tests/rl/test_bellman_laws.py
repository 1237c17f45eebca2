"""The library's own choices, steps and algorithms keep the Bellman laws, and `rl.laws` catches those that do not."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given

import optics
import rl
import systems
from optics.laws import check_equivalent, check_gradient
from rl import Policy, PolicyBox
from rl.laws import LawError, check_bellman, check_contraction, check_monotone, mdps
from rl.policies.distributions import Categorical
from systems import Situation

FEW = {"examples": 12}


def failure(check, *arguments, **options):
    with pytest.raises(LawError) as caught:
        check(*arguments, **options)
    return caught.value


def choice(function):
    class Own(rl.Choice):
        def choose(self, values, policy, situation):
            return function(values)

    return Own()


@pytest.mark.parametrize(
    "subject",
    [rl.Max(), rl.Expectation(), rl.Taken(), rl.Zero(), rl.Greedy(), rl.SampledStep(optics.LinearSchedule(0, 1, 100))],
    ids=lambda subject: type(subject).__name__,
)
def test_the_parts_are_lawful(subject):
    check_bellman(subject, **FEW)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["td", "expected_sarsa", "double_q_learning", "n_step_sarsa", "q_value_iteration", "policy_iteration"]
)
def test_the_algorithms_are_lawful_with_and_without_masks(name, lake):
    check_bellman(getattr(rl, name)(lake), masked=True, **FEW)


def test_a_bandit_learner_is_lawful():
    check_bellman(rl.ucb(systems.make("ten-armed-testbed")), **FEW)


def test_the_modulus_is_the_product_of_the_discounts(lake):
    stage = optics.Lens(lambda s: (None, s), lambda s, _, value: value, cod=2) >> rl.Max()
    two = rl.Max() >> rl.ExpectedStep(lake.dynamics, 0.5) >> stage >> rl.ExpectedStep(lake.dynamics, 0.8)
    check_contraction(two, **FEW)
    error = failure(check_contraction, two, discount=0.399)
    assert error.left == pytest.approx(0.4 / 0.399 * error.right, rel=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("temperature", [0.02, 30.0])
def test_the_boltzmann_average_is_not_monotone(temperature):
    error = failure(check_monotone, choice(lambda q: (jax.nn.softmax(q / temperature) * q).sum(-1)))

    def average(q):
        q = q[error.counterexample.get("available", slice(None))].astype(float)
        return np.average(q, weights=np.exp((q - q.max()) / temperature))

    v, w = error.counterexample["v"], error.counterexample["w"]
    assert error.law == "monotonicity" and (v <= w).all() and average(v) > average(w)


def test_mellowmax_passes_at_a_temperature_that_magnifies_rounding():
    check_bellman(choice(lambda q: 1e3 * jax.nn.logsumexp(q / 1e3, axis=-1, b=1 / q.shape[-1])), examples=30)


def test_mellowmax_written_to_overflow_fails():
    error = failure(check_monotone, choice(lambda q: jnp.log(jnp.exp(q).mean(-1))))
    assert "NaN" in str(error)


def test_a_slight_expansion_is_caught():
    assert failure(check_bellman, choice(lambda q: 1.0001 * q.mean(-1)), masked=False, **FEW).law == "non-expansion"


def test_a_choice_must_pass_over_unavailable_actions():
    error = failure(check_bellman, choice(lambda q: q.mean(-1)), **FEW)
    assert error.law == "availability" and not error.counterexample["available"].all()
    assert "masked=False" in error.__notes__[0]


class Soft(Policy):
    values: optics.Diagram

    def __call__(self, observation):
        return Categorical(jax.nn.softmax(self.values(Situation(observation))))

    def greedy(self):
        return self


class SoftBox(PolicyBox):
    def forward(self, values):
        return None, Soft(values)


@pytest.mark.slow
def test_an_algorithm_is_checked_under_its_own_policy(lake):
    assert failure(check_monotone, rl.expected_sarsa(lake).swap(policy=SoftBox())).law == "monotonicity"


class Altered(rl.Backup):
    """Scales the target, and adds a share of the action's advantage where it was taken."""

    scale: float = 1.0
    share: float = 0.0

    def backward(self, given, step):
        example = super().backward(given, step)[1]
        target = self.scale * example.target
        if self.share:
            target += self.share * (example.value - given[1](Situation(step.observation)).max())
        return (example._replace(target=target),) * 2 + (None,)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["q_learning", "td", "value_iteration"])
def test_a_backup_of_ones_own_is_checked_whole(name, lake):
    def altered(**fields):
        diagram = getattr(rl, name)(lake)
        return diagram.swap(backup=Altered(diagram.parts["backup"].bellman, **fields))

    check_bellman(altered(scale=optics.LinearSchedule(1, 0.5, 100)), masked=True, **FEW)
    assert failure(check_bellman, altered(scale=-5.0)).law == "monotonicity"
    assert failure(check_bellman, altered(scale=1.1)).law == "contraction"
    if name == "q_learning":  # Advantage learning falls as another action's value rises in the state that was left.
        step = failure(check_monotone, altered(share=0.5)).counterexample["transition"]
        assert step.feedback.terminated or step.observation != step.feedback.observation


@given(mdps(4, 2))
def test_generated_mdps_are_mdps(mdp):
    np.testing.assert_allclose(np.bincount(mdp.rows, mdp.probabilities), np.ones(8))


@pytest.mark.parametrize(
    ("check", "message"),
    [
        (lambda: check_bellman(optics.identity(3)), "nothing to test"),
        (lambda: check_bellman(optics.identity()), "discount must be given"),
        (lambda: check_bellman(rl.Max(), discount=2), "discount must be from 0 to 1"),
        (lambda: check_bellman(rl.Max(), policy=0.1), "policy must be a box"),
        (lambda: check_bellman(rl.QuadraticMax(1)), "finitely many actions"),
        (lambda: mdps(10**4), "at most 1,000,000"),
    ],
)
def test_what_cannot_be_checked_is_refused(check, message):
    with pytest.raises((TypeError, ValueError), match=message):
        check()


def test_a_perceptron_runs_its_gradient_backward():
    layers = [(np.ones((2, 4)), np.ones(4)), (np.ones((4, 3)), np.ones(3))]
    check_gradient(rl.Perceptron(4, 1), layers, np.ones(2), **FEW)


@pytest.mark.slow
def test_q_learning_is_expected_sarsa_with_a_greedy_target(cliff):
    q_learning = rl.q_learning(cliff)
    check_equivalent(q_learning, q_learning.swap(choice=rl.Greedy()))
    error = failure(check_equivalent, q_learning, q_learning.swap(choice=rl.Expectation()))
    assert list(error.left) == ["update"]
