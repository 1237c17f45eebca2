"""A new choice: check its laws, draw it into Q-learning, and ablate it against the maximum."""

import jax

import rl
import systems


class Mellowmax(rl.Choice):
    temperature: float

    def choose(self, values, policy, situation):
        return self.temperature * jax.nn.logsumexp(values / self.temperature, axis=-1, b=1 / values.shape[-1])


class Boltzmann(rl.Choice):
    temperature: float

    def choose(self, values, policy, situation):
        return (jax.nn.softmax(values / self.temperature) * values).sum(-1)


rl.laws.check_bellman(Mellowmax(1.0))
print("Mellowmax is monotone and a non-expansion")
try:
    rl.laws.check_bellman(Boltzmann(1.0))
except rl.laws.LawError as error:
    print(error)

q_learning = rl.q_learning(systems.make("CliffWalking-v1"))
q_learning.swap(choice=Mellowmax(0.01)).draw("mellowmax.svg", against=q_learning)
variants = {f"mellowmax {temperature}": {"choice": Mellowmax(temperature)} for temperature in (0.01, 1.0)}
print(rl.ablate(q_learning, variants, seeds=10, steps=200_000))
