"""Planning shortens the first episodes in a maze: figure 8.2 of Sutton and Barto (2018)."""

import numpy as np
from matplotlib.figure import Figure

import rl
import systems

maze, settings = systems.make("dyna-maze"), {"discount": 0.95, "step_size": 0.1, "epsilon": 0.1}
learners = {0: rl.q_learning(maze, **settings)}
learners |= {n: rl.dyna_q(maze, **settings, planning_steps=n, outcomes=1) for n in (5, 50)}

figure = Figure((7, 4), layout="constrained")
axes = figure.subplots()
for n, diagram in learners.items():
    runs = [rl.train(diagram, episodes=1, seeds=10)]
    for _ in range(49):
        runs.append(runs[-1].resume(episodes=1))
    lengths = np.diff([run.steps.mean() for run in runs])
    axes.plot(range(2, 51), lengths, label=f"{n} planning steps")
    print(f"{n} planning steps: under 25 steps from episode {2 + np.argmax(lengths < 25)}")
axes.axhline(14, color="black", linestyle=":", label="shortest way")
axes.set(xlabel="episode", ylabel="steps in the episode, mean of 10 seeds")
axes.legend(frameon=False)
figure.savefig("dyna-maze.png", dpi=120)
