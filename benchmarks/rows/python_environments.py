"""Q-learning with 16 seeds on an environment that runs only in Python, beside that environment stepping alone."""

from harness import Row, Side

SEEDS = 16


def make(name):
    import gymnasium

    env = gymnasium.make(name)
    return gymnasium.Wrapper(env)  # A wrapper keeps the compiled table out of it.


def ours(name, steps):
    import rl
    import systems

    diagram = rl.q_learning(systems.from_gymnasium(lambda: make(name)), epsilon=1.0)

    def work():
        run = rl.train(diagram, steps=steps, seeds=SEEDS, progress=False)
        return {"steps": run.steps.sum(), "episodes": run.episodes.sum()}

    return work


def bare(name, steps):
    import numpy as np

    def work():
        episodes = 0
        for seed in range(SEEDS):
            env = make(name)
            env.reset(seed=seed)
            for action in np.random.default_rng(seed).integers(env.action_space.n, size=steps).tolist():
                _, _, terminated, truncated, _ = env.step(action)
                if terminated or truncated:
                    env.reset()
                    episodes += 1
        return {"steps": steps * SEEDS, "episodes": episodes}

    return work


def agree(ours, theirs):
    """Both act at random, so they finish about as many episodes."""
    spread = 0.03 * theirs["episodes"] + 5 * theirs["episodes"] ** 0.5
    return ours["steps"] == theirs["steps"] and abs(ours["episodes"] - theirs["episodes"]) <= spread


ROWS = [
    Row(
        f"`{name}` in Python, 16 seeds × {steps:,} steps",
        Side("optics-rl", ours, (name, steps)),
        (Side("the environment alone", bare, (name, steps)),),
        agree,
        target=0.7,
        repeats=2,
    )
    for name, steps in [("CliffWalking-v1", 10_000), ("FrozenLake8x8-v1", 10_000), ("Blackjack-v1", 1500)]
]
