"""A process under its controller and under the best PI."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from optics.files import atomically
from rl.running.run import Location


def plot_responses(
    responses: dict[str, list[tuple[np.ndarray, np.ndarray]]], set_point: np.ndarray, dt: float, path: Location | None
) -> Figure:
    """Each controller has a pair of outputs and controls for each corner. The first is drawn in full."""
    outputs, controls = next(iter(responses.values()))[0]
    names = [f"{letter}{i + 1}" for letter, x in (("y", outputs), ("u", controls)) for i in range(x.shape[1])]
    figure, times = Figure((8, 2.2 * len(names) + 0.6), layout="constrained"), dt * np.arange(len(outputs))
    panels = figure.subplots(len(names), sharex=True)
    for i, (axes, name) in enumerate(zip(panels, names, strict=True)):
        held = i >= len(set_point)
        for colour, (label, corners) in enumerate(responses.items()):
            paths = np.array([np.hstack(corner)[:, i] for corner in corners]).clip(-1e30, 1e30)
            x, step = (times, "post") if held else (times + dt, None)
            style = {"color": f"C{colour}", "zorder": 5 - colour}
            axes.plot(x, paths[0], label=label, linewidth=1.4, drawstyle="steps-post" if held else "default", **style)
            axes.fill_between(x, paths.min(0), paths.max(0), step=step, alpha=0.2, linewidth=0, **style)
        if not held:
            axes.axhline(set_point[i], color="black", linestyle=":", linewidth=1, label="set point")
        axes.set(ylabel=name)
    panels[0].legend(frameon=False)
    panels[0].set_title("A load steps in halfway. The bands span the corners of the uncertainty and the load.", size=10)
    panels[-1].set(xlabel="time")
    if path is not None:
        with atomically(path) as file:
            figure.savefig(file, format=Path(path).suffix[1:] or "png", dpi=120)
    return figure
