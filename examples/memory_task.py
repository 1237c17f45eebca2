"""Which of two lamps flashed first? PPO with no memory, a window, a signature and a recurrent policy.

python examples/memory_task.py [--steps N] [--seeds N] [--out FILE]
"""

import argparse

import jax
import jax.numpy as jnp

import rl
import systems

LENGTH = 8


def reset(key):
    return 0, jax.random.choice(key, LENGTH - 2, (2,), replace=False) + 1


def observe(state):
    """Each lamp flashes once, at a time of its own. A third comes on when the answer is due."""
    return jnp.append(state[0] == state[1], state[0] == LENGTH) * 1.0


def step(state, answer):
    time, flashes = state
    return (time + 1, flashes), 1.0 * ((time == LENGTH) & (answer == flashes.argmin())), time == LENGTH


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=30_000)
parser.add_argument("--seeds", type=int, default=3)
parser.add_argument("--out", default="memory-task.png")
given = parser.parse_args()

ppo = rl.ppo(systems.from_functions(reset, step, observe=observe, actions=2))
window = rl.with_memory(ppo, LENGTH)
learners = {
    "no memory": window.swap(memory=rl.Memory(0)),
    "window": window,
    "signature": rl.with_memory(ppo, LENGTH, rl.Signature(3)),
    "recurrent": window.swap(memory=rl.Recurrent(LENGTH)),
}
runs = {name: rl.train(learner, steps=given.steps, seeds=given.seeds) for name, learner in learners.items()}
for name, run in runs.items():
    print(f"{name:10} is right", *(f"{share:.0%}" for share in rl.evaluate(run, episodes=400).returns.mean(1)))
rl.plot(runs, given.out)
