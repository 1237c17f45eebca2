"""SARSA put together from its parts, with an optimistic table and fading exploration."""

import optics
import rl
import systems


def optimistic_sarsa(system):
    policy = rl.EpsilonGreedy(optics.LinearSchedule(0.3, 0.0, steps=200_000))
    model = rl.Model(rl.Table(initial=20), policy, rl.bellman(rl.SampledStep(0.99), rl.Taken()))
    return rl.StepSize(0.2) >> model >> system.environment()(rl.CommittedAgent())


taxi = systems.make("Taxi-v4")
returns = rl.evaluate(rl.train(optimistic_sarsa(taxi), steps=1_000_000, seeds=2), episodes=5000).returns
print(f"learnt {returns.mean():.1f}, optimum {rl.solve(taxi, discount=1).values @ taxi.start:.1f}")
