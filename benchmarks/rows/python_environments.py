"""Environments that run only in Python: Q-learning beside the environment stepping alone, and deep learners beside SBX.

SBX has our networks, batches and number of updates. Both sides are scored on 10 episodes.
"""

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


def tabular(name, seeds, steps):
    """Both act at random, so they finish about as many episodes."""
    return Row(
        f"`q_learning`, {name}, {seeds} × {steps:,} steps",
        Side("optics-rl", ours, (name, seeds, steps)),
        (Side("the environment alone", bare, (name, seeds, steps)),),
        lambda own, other: abs(own - other) <= 0.03 * other + 5 * other**0.5,
        repeats=1,
    )


def learnt(algorithm, name, steps, seed):
    import rl
    import systems

    def work():
        run = rl.train(getattr(rl, algorithm)(systems.from_gymnasium(name)), steps=steps, seeds=[seed], progress=False)
        return rl.evaluate(run, episodes=10).returns.mean()

    return work


def in_sbx(algorithm, name, steps, seed):
    import gymnasium
    import sbx
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy
    from stable_baselines3.common.vec_env import VecNormalize

    def work():
        shared = {"seed": seed, "policy_kwargs": {"net_arch": [64, 64]}}
        if algorithm == "sac":
            model = sbx.SAC("MlpPolicy", gymnasium.make(name), learning_rate=1e-3, batch_size=128, tau=0.01, **shared)
        else:
            env = VecNormalize(make_vec_env(name, 8, seed))
            model = sbx.PPO("MlpPolicy", env, learning_rate=2e-3, n_steps=128, batch_size=256, n_epochs=4, **shared)
        model.learn(steps)
        env = model.get_env()
        env.training = env.norm_reward = False
        return float(evaluate_policy(model, env, 10)[0])

    return work


def deep(algorithm, name, steps, seed, random):
    case = algorithm, name, steps, seed
    return Row(
        f"`{algorithm}`, {name}, {steps:,} steps, seed {seed}" + " (long)" * (name == "Hopper-v5"),
        Side("optics-rl", learnt, case),
        (Side("SBX", in_sbx, case, "sbx"),),
        lambda *returns: min(returns) > random,
        repeats=0,
    )


ROWS = [
    tabular("CliffWalking-v1", 1, 100_000),
    tabular("CliffWalking-v1", 16, 10_000),
    tabular("Taxi-v4", 1, 50_000),
    tabular("FrozenLake8x8-v1", 16, 10_000),
    tabular("Blackjack-v1", 16, 1500),
    tabular("slow", 8, 2000),
    deep("ppo", "Acrobot-v1", 102_400, 0, random=-499),
    deep("sac", "Pendulum-v1", 10_000, 0, random=-1200),
    *(deep("ppo", "Hopper-v5", 102_400, seed, random=20) for seed in range(3)),
    *(deep("sac", "Hopper-v5", 30_000, seed, random=20) for seed in range(2)),
]
