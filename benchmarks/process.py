"""`rl.design` on processes, judged by a simulation in NumPy that shares no code with it.

python benchmarks/process.py [NAME...]

A run starts at rest, steps the set point at t = 0, and steps a load halfway. The score is the mean cost over the model
and its four corners, with the gains and the dead times 20% off. Each path is sampled exactly, between the steps too.
The controller is the exported NumPy file.
"""

import runpy
import sys
import tempfile

import numpy as np
from scipy.linalg import expm
from scipy.signal import tf2ss

import rl
import systems

CORNERS = (1, 1), (0.8, 0.8), (0.8, 1.2), (1.2, 0.8), (1.2, 1.2)


def lags(gains, lags):
    return [[[gain] for gain in row] for row in gains], [[[lag, 1] for lag in row] for row in lags]


FIELDS = "numerators denominators dead_times control_bounds set_point load move_cost dt horizon"
# fmt: off
PLANTS = {
    "heater": (*lags([[0.9]], [[175]]), [[40]], (0, 100), [27], [-10], 10, 5, 2000),
    "long dead time": (*lags([[1]], [[1]]), [[3]], (-2, 2), [1], [-0.5], 0.1, 0.2, 80),
    "wood-berry": (*lags([[12.8, -18.9], [6.6, -19.4]], [[16.7, 21], [10.9, 14.4]]), [[1, 3], [7, 3]],
                   (-0.3, 0.3), [1, 0], [0.03, -0.04], 1, 0.5, 200),
    "level": ([[[0.02]]], [[[8, 1, 0]]], [[5]], (-10, 10), [2], [1.5], 0.5, 1, 400),
    "inverse response": ([[[-6, 2]]], [[[10, 7, 1]]], [[1]], (-3, 3), [1], [-0.3], 1, 0.25, 120),
    "crossed pair": (*lags([[0.4, -2.2], [4.3, 2.8]], [[9, 7], [9.2, 9.5]]), [[0.3, 1.1], [0.7, 1.8]],
                     (-2, 2), [1, -0.5], [0.1, 0.2], 0.5, 0.25, 80),
    "unstable": ([[[1]]], [[[5, -1]]], [[1]], (-6, 6), [1], [0.5], 0.05, 0.1, 60),
    "resonant": ([[[3]]], [[[4, 0.8, 1]]], [[1.5]], (-2, 2), [1], [0.2], 2, 0.25, 120),
}
# fmt: on


def sampled(numerator, denominator, late, dt):
    """x ← flow x + early u[t − whole − 1] + rest u[t − whole], and y = sense x."""
    a, b, sense, _ = tf2ss(numerator, denominator)
    whole, part = divmod(late / dt + 1e-12, 1)
    joined = np.block([[a, b], [np.zeros((1, len(a) + 1))]])
    full, rest = expm(joined * dt)[:-1], expm(joined * dt * (1 - part))[:-1, -1]
    return full[:, :-1], full[:, -1] - rest, rest, int(whole), sense[0]


def loop(plant, control, gain=1.0, late=1.0, horizons=1):
    """The cost over the first horizon, and the largest error in the last quarter of one, as a share of the step."""
    dt, steps, aim = plant["dt"], round(plant["horizon"] / plant["dt"]), np.array(plant["set_point"], float)
    places = list(np.ndindex(np.shape(plant["dead_times"])))
    paths = [
        sampled(plant["numerators"][i][j], plant["denominators"][i][j], late * plant["dead_times"][i][j], dt)
        for i, j in places
    ]
    states, last = [np.zeros(len(path[0])) for path in paths], np.zeros(len(plant["load"]))
    acting, costs, errors = np.zeros(((horizons + 1) * steps, len(last))), [], []
    control.reset()
    for t in range(horizons * steps):
        y = np.bincount([i for i, _ in places], [path[-1] @ x for path, x in zip(paths, states, strict=True)])
        u = np.clip(control(y), *plant["control_bounds"])
        costs.append(dt * np.sum((y - aim) ** 2) + plant["move_cost"] * np.sum((u - last) ** 2) / dt)
        errors.append(np.abs(y - aim).max() / np.abs(aim).max())
        acting[t], last = gain * (u + np.multiply(plant["load"], 2 * t >= steps)), u
        for k, ((_, j), (flow, early, rest, whole, _)) in enumerate(zip(places, paths, strict=True)):
            states[k] = flow @ states[k] + early * acting[t - whole - 1, j] + rest * acting[t - whole, j]
    return sum(costs[:steps]), max(errors[-steps // 4 :])


class PI:
    def __init__(self, settings, plant):
        self.settings, self.plant = settings, plant

    def reset(self):
        self.error, self.control = np.zeros(len(self.settings.outputs)), np.zeros(len(self.plant["load"]))

    def __call__(self, y):
        pi, error = self.settings, (self.plant["set_point"] - y)[self.settings.outputs]
        move = pi.gains * (error - self.error + error * self.plant["dt"] / pi.integral_times)
        self.error = error
        self.control = np.clip(self.control + np.bincount(pi.controls, move), *self.plant["control_bounds"])
        return self.control


def judged(name):
    """The design; its score and its PI's; the worst offset after five horizons; and what is left at each margin."""
    plant = dict(zip(FIELDS.split(), PLANTS[name], strict=True))
    design = rl.design(systems.from_transfer(**plant | {"load": np.abs(plant["load"])}, uncertainty=0.2))
    with tempfile.TemporaryDirectory() as folder:
        design.export(f"{folder}/loop.py")
        control = runpy.run_path(f"{folder}/loop.py")["Controller"]()
    costs, offsets = zip(*(loop(plant, control, *corner, 5) for corner in CORNERS), strict=True)
    pi = design.verdict.pi and np.mean([loop(plant, PI(design.verdict.pi, plant), *corner)[0] for corner in CORNERS])
    return design, np.mean(costs), pi, max(offsets), [loop(plant, control, *x, 10)[1] for x in ((1.5, 1), (1, 1.4))]


if __name__ == "__main__":
    print("| Plant | Score | Its best PI | Offset | Left at 1.5 × gain | Left at 1.4 × dead time |")
    print("|---|--:|--:|--:|--:|--:|")
    for name in sys.argv[1:] or PLANTS:
        _, score, pi, offset, left = judged(name)
        cells = name, f"{score:,.5g}", f"{pi:,.5g}" if pi else "none", *(f"{x:.0e}" for x in (offset, *left))
        print("|", " | ".join(cells), "|", flush=True)
