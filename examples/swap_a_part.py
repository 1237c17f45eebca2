"""Q-learning becomes Expected SARSA when one part is swapped, and takes a safer path."""

import rl
import systems

cliff = systems.make("CliffWalking-v1")
q_learning = rl.q_learning(cliff, discount=1, step_size=0.5)
print(q_learning, "has the parts", ", ".join(q_learning.parts))

for name, diagram in ("max", q_learning), ("expectation", q_learning.swap(choice=rl.Expectation())):
    run = rl.train(diagram, episodes=1000, seeds=10)
    learning, final = run.curve.returns[:, 500:].mean(), rl.evaluate(run).returns.mean()
    print(f"{name}: {learning:.0f} while learning, {final:.0f} at the end")
