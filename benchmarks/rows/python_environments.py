"""Q-learning on an environment that runs only in Python, beside that environment stepping alone."""

from harness import Row, Side


def make(name):
    import gymnasium

    class Slow(gymnasium.Wrapper):
        def step(self, action):
            sum(range(40_000))
            return super().step(action)

    # A wrapper keeps the compiled table out of it.
    return Slow(gymnasium.make("FrozenLake8x8-v1")) if name == "slow" else gymnasium.Wrapper(gymnasium.make(name))


def ours(name, seeds, steps):
    import rl
    import systems

    diagram = rl.q_learning(systems.from_gymnasium(lambda: make(name)), epsilon=1.0)
    return lambda: rl.train(diagram, steps=steps, seeds=seeds, progress=False).episodes.sum()


def bare(name, seeds, steps):
    import numpy as np

    def work():
        episodes = 0
        for seed in range(seeds):
            env = make(name)
            env.reset(seed=seed)
            for action in np.random.default_rng(seed).integers(env.action_space.n, size=steps).tolist():
                _, _, terminated, truncated, _ = env.step(action)
                if terminated or truncated:
                    env.reset()
                    episodes += 1
        return episodes

    return work


def row(name, seeds, steps):
    """Both act at random, so they finish about as many episodes."""
    return Row(
        f"{name}, {seeds} × {steps:,} steps",
        Side("optics-rl", ours, (name, seeds, steps)),
        (Side("the environment alone", bare, (name, seeds, steps)),),
        lambda own, other: abs(own - other) <= 0.03 * other + 5 * other**0.5,
        repeats=1,
    )


ROWS = [
    row("CliffWalking-v1", 1, 100_000),
    row("CliffWalking-v1", 16, 10_000),
    row("Taxi-v4", 1, 50_000),
    row("FrozenLake8x8-v1", 16, 10_000),
    row("Blackjack-v1", 16, 1500),
    row("slow", 8, 2000),
]
