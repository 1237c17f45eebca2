"""SAC and TD3 at their defaults: the return of each seed's final policy, as the mean of 100 episodes.

    python benchmarks/continuous.py [SYSTEM ...] [--seeds N]
    python benchmarks/continuous.py --hopper [--seeds N]

The defaults were tried on Pendulum alone, and on other seeds. The other two systems need the extra `gymnax`.

With --hopper, SAC and PPO run on Hopper-v5 beside SBX, each seed in a fresh process. Both sides have the same
networks, batches and number of updates, and are scored on 10 episodes. Ours needs `gymnasium[mujoco]`, and SBX is
installed from PyPI into .peers/ the first time.
"""

import argparse

from harness import ENVIRONMENTS, Side, measure

ENVIRONMENTS["sbx"] = ["sbx-rl", "gymnasium[mujoco]"]
FIRST_SEED, STEPS = 100, 20_000
SYSTEMS = "Pendulum-v1", "Reacher-misc", "MountainCarContinuous-v0"
HOPPER = {"sac": 50_000, "ppo": 102_400}


def defaults(names, seeds):
    import rl
    import systems

    for name in names:
        system = systems.make(name) if name == SYSTEMS[0] else systems.from_gymnax(name)
        untrained = rl.evaluate(rl.train(rl.sac(system), steps=0, progress=False)).returns.mean()
        print(f"{name}, {STEPS:,} steps; an untrained policy earns {untrained:.1f}")
        for algorithm in rl.sac, rl.td3:
            returns = rl.evaluate(rl.train(algorithm(system), steps=STEPS, seeds=seeds, progress=False)).returns
            print(f"  {algorithm.__name__}" + "".join(f"{x:8.1f}" for x in returns.mean(1)), flush=True)


def ours(name, steps, seed):
    import rl
    import systems

    def work():
        run = rl.train(getattr(rl, name)(systems.make("Hopper-v5")), steps=steps, seeds=[seed], progress=False)
        return rl.evaluate(run, episodes=10).returns.mean()

    return work


def theirs(name, steps, seed):
    import gymnasium
    import sbx
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy
    from stable_baselines3.common.vec_env import VecNormalize

    def work():
        shared = {"seed": seed, "policy_kwargs": {"net_arch": [64, 64]}}
        if name == "sac":
            env = gymnasium.make("Hopper-v5")
            model = sbx.SAC("MlpPolicy", env, learning_rate=1e-3, batch_size=128, tau=0.01, **shared)
        else:
            env = VecNormalize(make_vec_env("Hopper-v5", 8, seed))
            model = sbx.PPO("MlpPolicy", env, learning_rate=2e-3, n_steps=128, batch_size=256, n_epochs=4, **shared)
        model.learn(steps)
        env.training = False
        return float(evaluate_policy(model, model.get_env(), 10)[0])

    return work


def hopper(seeds):
    print("| Algorithm | Steps | Side | Seed | Return | Whole process, s |\n|---|--:|---|--:|--:|--:|")
    for name, steps in HOPPER.items():
        for seed in seeds:
            for side, function, environment in ("optics-rl", ours, None), ("SBX", theirs, "sbx"):
                found = measure(Side(side, function, (name, steps, seed), environment), 0)
                print(
                    f"| {name} | {steps:,} | {side} | {seed} | {found['answer']:.0f} | {found['cold']:.1f} |",
                    flush=True,
                )


if __name__ == "__main__":
    import continuous  # The harness finds a side by its module's name.

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("systems", nargs="*", default=SYSTEMS)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--hopper", action="store_true")
    options = parser.parse_args()
    chosen = range(FIRST_SEED, FIRST_SEED + options.seeds)
    continuous.hopper(chosen) if options.hopper else defaults(options.systems, chosen)
