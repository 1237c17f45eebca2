"""An algorithm that is not built in: Munchausen RL (Vieillard, Pietquin and Geist, 2020), on tables and in DQN."""

import jax
import jax.numpy as jnp

import rl
import systems


class LogSumExp(rl.Choice):
    temperature: float

    def choose(self, values, policy, situation):
        return self.temperature * jax.nn.logsumexp(values / self.temperature, axis=-1)


class Munchausen(rl.Shaping):
    """Adds scale × τ log π(a | s), or at least −scale, to the reward. π is the softmax of the target's values."""

    scale: float = 0.9
    temperature: float = 0.03

    def bonus(self, step, policy, prediction, future):
        log_policy = jax.nn.log_softmax(future.of(step.observation) / self.temperature)
        return self.scale * jnp.maximum(self.temperature * log_policy[step.action], -1)


def munchausen(learner):
    soft = learner.swap(choice=LogSumExp(0.03))
    return soft.swap(backup=Munchausen(soft.parts["backup"].bellman))


def munchausen_q_learning(system):
    return munchausen(rl.q_learning(system))


# The soft maximum keeps the Bellman laws. The bonus does not, since one action's gain lowers the others' targets.
rl.laws.check_bellman(LogSumExp(0.03))
try:
    rl.laws.check_bellman(munchausen_q_learning(systems.make("FrozenLake-v1")))
except rl.laws.LawError as error:
    print(error, end="\n\n")

variants = {"no bonus": {"scale": 0.0}, "Q-learning": rl.q_learning}
print(
    rl.ablate(munchausen_q_learning, variants, systems=["FrozenLake-v1", "Taxi-v4", "windy-gridworld"], steps=200_000)
)

run = rl.train(munchausen(rl.dqn(systems.make("CartPole-v1"))))
print("\nMunchausen DQN on CartPole:", rl.evaluate(run))
