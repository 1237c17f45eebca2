"""The deep learners beside Rejax, with the same networks, batches, steps and number of updates.

Rejax takes our default settings. Each side trains seed 0 and evaluates it once, and both must beat a random policy.
"""

from harness import Row, Side

ON_POLICY = {"normalize_observations": True, "normalize_rewards": True, "learning_rate": 2e-3, "num_minibatches": 4}
REPLAYED = {"normalize_observations": True, "fill_buffer": 0, "batch_size": 128, "learning_rate": 1e-3}
REJAX = {
    "ppo": ON_POLICY | {"num_envs": 8, "num_steps": 128, "num_epochs": 4, "max_grad_norm": 0.5, "ent_coef": 0.0},
    "pqn": ON_POLICY | {"num_envs": 16, "num_steps": 32, "num_epochs": 2, "max_grad_norm": 10, "eps_end": 0.2},
    "dqn": REPLAYED | {"num_envs": 16, "polyak": 0.0, "target_update_freq": 300, "eps_end": 0.3},
    "sac": REPLAYED,
    "td3": REPLAYED,
}
RANDOM = {"CartPole-v1": 22, "Acrobot-v1": -499, "Pendulum-v1": -1200}


def ours(algorithm, name, steps, width):
    import dataclasses

    import rl
    import systems

    system = systems.from_gymnax(name) if name == "Acrobot-v1" else systems.make(name)
    if algorithm in ("sac", "td3"):
        diagram = getattr(rl, algorithm)(system, width=width)
    else:
        diagram = getattr(rl, algorithm)(system)
        networks = {key: part for key, part in diagram.parts.items() if isinstance(part, rl.Perceptron)}
        diagram = diagram.swap(**{key: dataclasses.replace(part, width=width) for key, part in networks.items()})
    return lambda: float(rl.evaluate(rl.train(diagram, steps=steps)).returns.mean())


def theirs(algorithm, name, steps, width):
    import warnings

    import flax.linen
    import jax
    import rejax

    warnings.filterwarnings("ignore", "Explicitly requested dtype int64")
    # Its buffer is no longer than the run, since a longer one slows it.
    settings = REJAX[algorithm] | ({"buffer_size": steps} if "batch_size" in REJAX[algorithm] else {})
    learner = rejax.get_algo(algorithm).create(
        env=name, total_timesteps=steps, eval_freq=steps, skip_initial_evaluation=True, **settings
    )
    changes = {"hidden_layer_sizes": (width, width)}
    if algorithm != "pqn":
        changes["activation"] = flax.linen.tanh if algorithm == "ppo" else flax.linen.relu
    networks = [key for key in ("agent", "actor", "critic") if hasattr(learner, key)]
    learner = learner.replace(**{key: getattr(learner, key).clone(**changes) for key in networks})
    train = jax.jit(lambda key: learner.train(key)[1][1].mean())
    return lambda: float(train(jax.random.PRNGKey(0)))


def row(algorithm, name, steps, width):
    case = algorithm, name, steps, width
    return Row(
        f"`{algorithm}`, {name}, {steps:,} steps, {width} wide",
        Side("optics-rl", ours, case),
        (Side("Rejax", theirs, case, "rejax"),),
        lambda *returns: min(returns) > RANDOM[name],
        repeats=1,
    )


ROWS = [
    row("ppo", "CartPole-v1", 204_800, 64),
    row("ppo", "Acrobot-v1", 51_200, 256),
    row("pqn", "CartPole-v1", 204_800, 64),
    row("dqn", "CartPole-v1", 64_000, 64),
    row("dqn", "Acrobot-v1", 32_000, 256),
    row("sac", "Pendulum-v1", 10_000, 64),
    row("sac", "Pendulum-v1", 3_000, 256),
    row("td3", "Pendulum-v1", 10_000, 64),
]
