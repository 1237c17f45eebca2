"""PPO and DQN on CartPole beside Rejax: from a cold start to a trained policy, and warm at matched settings.

From a cold start, we have our default settings, and Rejax has those that it publishes for CartPole
(configs/gymnax/cartpole.yaml in its repository) with their budget. Its DQN falls short on half of that, and its PPO
often on the whole, so only our side must reach 475. benchmarks/deep.py has our returns on ten seeds.
Each side runs seed 0, and evaluates once, at the end.
"""

from harness import Row, Side

PUBLISHED = {
    "ppo": {
        "agent_kwargs": {"activation": "tanh"},
        "num_envs": 5,
        "num_steps": 100,
        "num_epochs": 5,
        "num_minibatches": 5,
        "learning_rate": 7.5e-4,
        "max_grad_norm": 0.5,
    },
    "dqn": {
        "agent": "DuelingQNetwork",
        "agent_kwargs": {"activation": "swish"},
        "num_envs": 10,
        "buffer_size": 50_000,
        "fill_buffer": 5000,
        "batch_size": 100,
        "max_grad_norm": 10,
        "learning_rate": 1e-3,
        "num_epochs": 5,
        "polyak": 0.98,
        "exploration_fraction": 0.5,
    },
}

MATCHED = {
    "ppo": {
        "agent_kwargs": {"activation": "tanh"},
        "num_envs": 8,
        "num_steps": 128,
        "num_epochs": 4,
        "num_minibatches": 4,
        "learning_rate": 2e-3,
        "max_grad_norm": 0.5,
        "gae_lambda": 0.97,
        "ent_coef": 0.0,
        "normalize_observations": True,
        "normalize_rewards": True,
    },
    "dqn": {
        "agent_kwargs": {"activation": "relu"},
        "num_envs": 16,
        "buffer_size": 200_000,
        "fill_buffer": 0,
        "batch_size": 128,
        "learning_rate": 1.5e-3,
        "gamma": 0.995,
        "polyak": 0.0,
        "target_update_freq": 100,
        "eps_end": 0.3,
        "normalize_observations": True,
    },
}
"""Our networks, batches and number of updates."""


def ours(algorithm, steps):
    import rl
    import systems

    diagram = getattr(rl, algorithm)(systems.make("CartPole-v1"))
    return lambda: float(rl.evaluate(rl.train(diagram, steps=steps)).returns.mean())


def theirs(algorithm, steps, settings):
    import warnings

    import jax
    import rejax

    warnings.filterwarnings("ignore", "Explicitly requested dtype int64")
    learner = rejax.get_algo(algorithm).create(
        env="CartPole-v1", total_timesteps=steps, eval_freq=steps, skip_initial_evaluation=True, **settings
    )
    train = jax.jit(lambda key: learner.train(key)[1][1].mean())
    return lambda: float(train(jax.random.PRNGKey(0)))


def solved(own, other):
    """A random policy gets 22."""
    return own >= 475 and other > 50


def cold(algorithm, steps, target):
    return Row(
        f"{algorithm.upper()} on CartPole, to a return of 475",
        Side(f"ours, {steps:,} steps", ours, (algorithm, steps)),
        (Side("Rejax, 100,000 steps", theirs, (algorithm, 100_000, PUBLISHED[algorithm]), "rejax"),),
        solved,
        target,
        judged="cold",
        repeats=0,
    )


def warm(algorithm, steps):
    return Row(
        f"{algorithm.upper()} on CartPole, {steps:,} steps at matched settings",
        Side("ours", ours, (algorithm, steps)),
        (Side("Rejax", theirs, (algorithm, steps, MATCHED[algorithm]), "rejax"),),
        solved,
        repeats=2,
    )


ROWS = [cold("ppo", 60_000, 2), cold("dqn", 100_000, 4), warm("ppo", 204_800), warm("dqn", 100_000)]
