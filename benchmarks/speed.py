"""Seconds for the work that users wait on, cold and warm.

python benchmarks/speed.py
"""

import subprocess
import sys
import time

import jax

import rl
import systems


def seconds(work):
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def row(name, work):
    print(f"| {name} | {seconds(work):.2f} | {seconds(work):.3g} |", flush=True)


def learning(algorithm, name, depth=None, **settings):
    return lambda: rl.evaluate(rl.train(algorithm(systems.make(name, **settings), depth), progress=False))


def command(*arguments):
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True)


if __name__ == "__main__":
    print(f"JAX {jax.__version__} on {jax.default_backend()}\n\n| Work | Cold | Warm |\n|---|---|---|")
    for algorithm in rl.value_gradient, rl.ctac:
        for depth in 2, 3, 4:
            row(f"`{algorithm.__name__}`, reactor, depth {depth}", learning(algorithm, "reactor", depth))
    for delay in 8, 800:
        row(f"`value_gradient`, Mackey–Glass, delay {delay}", learning(rl.value_gradient, "mackey-glass", delay=delay))
    row("`optimal_control`, reactor", lambda: rl.optimal_control(systems.make("reactor")))
    row("`simulate`, Mackey–Glass, 100,000 steps", lambda: systems.simulate(systems.make("mackey-glass", horizon=1e4)))
    row("`solve`, Taxi", lambda: rl.solve(systems.make("Taxi-v4")))
    for line in "--help", "run q-learning CliffWalking-v1":
        print(f"| `optics-rl {line}` | {seconds(lambda line=line: command('-m', 'rl', *line.split())):.2f} | |")
    trivial = seconds(lambda: command("-c", "import jax; jax.jit(lambda x: x + 1)(1)"))
    print(f"| Importing JAX and compiling x + 1 | {trivial:.2f} | |")
