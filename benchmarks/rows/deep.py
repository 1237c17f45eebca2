"""The deep learners beside Rejax, with the same networks, batches, steps and number of updates.

Rejax takes our default settings. Each side trains from seed 0 and evaluates once, and both must beat a random policy.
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
BREAKOUT = "Breakout-MinAtar"
GYMNAX = "Acrobot-v1", BREAKOUT
RANDOM = {BREAKOUT: 0.5, "CartPole-v1": 22, "Acrobot-v1": -499, "Pendulum-v1": -1200}


def ours(algorithm, name, steps, width, seeds):
    import dataclasses

    import rl
    import systems

    system = systems.from_gymnax(name) if name in GYMNAX else systems.make(name)
    if algorithm in ("sac", "td3"):
        diagram = getattr(rl, algorithm)(system, width=width)
    else:
        diagram = getattr(rl, algorithm)(system)
        networks = {key: part for key, part in diagram.parts.items() if isinstance(part, rl.Perceptron)}
        diagram = diagram.swap(**{key: dataclasses.replace(part, width=width) for key, part in networks.items()})
    return lambda: float(rl.evaluate(rl.train(diagram, steps=steps, seeds=seeds)).returns.mean())


def theirs(algorithm, name, steps, width, seeds):
    import warnings

    import flax.linen
    import jax
    import rejax

    warnings.simplefilter("ignore")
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
    if name == BREAKOUT:
        learner = learner.replace(agent=convolutional(learner.agent))

    def train(seed):
        return learner.train(jax.random.PRNGKey(seed))[1][1].mean()

    compiled = jax.jit(
        lambda seed: train(seed) if seeds == 1 else jax.vmap(train)(seed + jax.numpy.arange(seeds)).mean()
    )
    return lambda: float(compiled(0))


def convolutional(agent):
    """Rejax's network behind our convolution, as Flax writes it."""
    from flax import linen
    from rejax.networks import DiscreteQNetwork, EpsilonGreedyPolicy

    class Network(DiscreteQNetwork):
        @linen.compact
        def __call__(self, images):
            return super().__call__(linen.relu(linen.Conv(16, (3, 3), padding="VALID")(images)))

    return EpsilonGreedyPolicy(Network)(agent.hidden_layer_sizes, agent.activation, agent.action_dim)


def row(algorithm, name, steps, width, seeds=1):
    case = algorithm, name, steps, width, seeds
    return Row(
        f"`{algorithm}`, {name}, {f'{seeds} × ' * (seeds > 1)}{steps:,} steps, {width} wide",
        Side("optics-rl", ours, case),
        (Side("Rejax", theirs, case, "rejax"),),
        lambda *returns: min(returns) > RANDOM[name],
        repeats=1,
        scored=True,
        newest_jax=name not in GYMNAX,
    )


ROWS = [
    row("ppo", "CartPole-v1", 204_800, 64),
    row("ppo", "CartPole-v1", 51_200, 256),
    row("ppo", "CartPole-v1", 102_400, 64, seeds=8),
    row("pqn", "CartPole-v1", 204_800, 64),
    row("ppo", "Acrobot-v1", 102_400, 128),
    row("pqn", BREAKOUT, 25_600, 64),
    row("dqn", "CartPole-v1", 64_000, 64),
    row("dqn", "CartPole-v1", 32_000, 256),
    row("sac", "Pendulum-v1", 10_000, 64),
    row("sac", "Pendulum-v1", 3000, 256),
    row("td3", "Pendulum-v1", 10_000, 64),
]
