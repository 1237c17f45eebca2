"""SAC and TD3 at their defaults: the return of each seed's final policy, as the mean of 100 episodes.

    python benchmarks/continuous.py [SYSTEM ...] [--seeds N]

The defaults were chosen on the first two systems, and on other seeds. All but Pendulum need the extra `gymnax`.
"""

import argparse

FIRST_SEED, STEPS = 100, 20_000
SYSTEMS = "Pendulum-v1", "MountainCarContinuous-v0", "Reacher-misc", "PointRobot-misc"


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


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("systems", nargs="*", default=SYSTEMS)
    parser.add_argument("--seeds", type=int, default=10)
    options = parser.parse_args()
    defaults(options.systems, range(FIRST_SEED, FIRST_SEED + options.seeds))
