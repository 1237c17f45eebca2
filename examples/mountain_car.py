"""SARSA(λ) on tiles drives up the mountain: the cost-to-go as in figure 10.1 of Sutton and Barto (2018)."""

import jax
import numpy as np
from matplotlib.figure import Figure

import rl
import systems

tiles = rl.Tiles(tilings=8, tiles=8, low=[-1.2, -0.07], high=[0.6, 0.07])
diagram = rl.sarsa_lambda(systems.make("MountainCar-v0")).swap(values=tiles)
runs = [rl.train(diagram, steps=2000)]
runs += [runs[0].resume(steps=18_000)]
runs += [runs[1].resume(steps=180_000)]
print(f"the final policy takes {-rl.evaluate(runs[-1]).returns.mean():.0f} steps")

figure = Figure((10, 6), layout="constrained")
panels = figure.add_gridspec(2, 3)
grid = np.stack(np.meshgrid(np.linspace(-1.2, 0.5, 60), np.linspace(-0.07, 0.07, 60)), -1)
for place, run in enumerate(runs):
    parameters = jax.tree.map(lambda x: x[0], run.values)
    values = jax.vmap(tiles.get, (None, 0))(parameters, grid.reshape(-1, 2))
    axes = figure.add_subplot(panels[0, place], title=f"cost-to-go after {run.steps[0]:,} steps")
    figure.colorbar(axes.pcolormesh(grid[..., 0], grid[..., 1], -values.max(1).reshape(60, 60)))
    axes.set(xlabel="position", ylabel="velocity")
episodes, returns = runs[-1].curve
axes = figure.add_subplot(panels[1, :], xlabel="episode", ylabel="steps while learning")
axes.plot(episodes, -returns[0], linewidth=0.7)
figure.savefig("mountain-car.png", dpi=120)
