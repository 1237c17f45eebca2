"""The deep learners on Gymnasium's own environments beside SBX, as whole processes.

SBX has our networks, batches and number of updates. Both sides are scored on 10 episodes. For Hopper, ours needs
`gymnasium[mujoco]`.
"""

from harness import Row, Side


def ours(algorithm, name, steps, seed):
    import rl
    import systems

    def work():
        run = rl.train(getattr(rl, algorithm)(systems.from_gymnasium(name)), steps=steps, seeds=[seed], progress=False)
        return rl.evaluate(run, episodes=10).returns.mean()

    return work


def theirs(algorithm, name, steps, seed):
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


def row(algorithm, name, steps, seed, random):
    case = algorithm, name, steps, seed
    return Row(
        f"`{algorithm}`, {name}, {steps:,} steps, seed {seed}" + " (long)" * (name == "Hopper-v5"),
        Side("optics-rl", ours, case),
        (Side("SBX", theirs, case, "sbx"),),
        lambda *returns: min(returns) > random,
        repeats=0,
        scored=True,
    )


ROWS = [
    row("ppo", "Acrobot-v1", 102_400, 0, random=-499),
    row("sac", "Pendulum-v1", 10_000, 0, random=-1200),
    *(row("ppo", "Hopper-v5", 102_400, seed, random=20) for seed in range(2)),
    row("sac", "Hopper-v5", 30_000, 0, random=20),
]
