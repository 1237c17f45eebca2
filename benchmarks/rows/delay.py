"""Simulating delay equations for 100,000 samples, beside jitcdde.

Each side answers with its first samples, before chaos can separate the two. Both must be within `ACCURACY` of
SciPy's method of steps at a far smaller tolerance.
"""

from functools import cache, partial

from harness import Row, Side

SAMPLES, COMPARED = 100_000, 2000

ACCURACY = 1e-6

TOLERANCE = 1e-8
"""For jitcdde: the loosest power of ten with which it reaches `ACCURACY`."""

STARTS = {"mackey-glass": [1.2], "reactor": [0.15, -0.03, 0.1, 0.0]}


def drift(name, x, past, exp):
    """The equations again, for the peer and the referee."""
    if name == "mackey-glass":
        return [0.2 * past[0] / (1 + past[0] ** 10) - 0.1 * x[0]]
    first, second = (x[0] + 0.5) * exp(25 * x[1] / (x[1] + 2)), (x[2] + 0.25) * exp(25 * x[3] / (x[3] + 2))
    return [
        0.5 - x[0] - first,
        first - 2 * (x[1] + 0.25),
        past[0] + 0.25 - x[2] - second,
        past[1] - 0.25 - 2 * x[3] + second,
    ]


def ours(name, delay, dt):
    import systems

    plant = systems.make(name, delay=delay, dt=dt, horizon=SAMPLES * dt)
    return lambda: systems.simulate(plant).states[1 : COMPARED + 1]


def with_jitcdde(name, delay, dt, at_once):
    """It is asked for each sample in turn, or `at_once` for all its steps, between which SciPy interpolates."""
    import os
    import sys
    import warnings

    import numpy as np
    from jitcdde import jitcdde, t, y
    from symengine import exp

    os.chdir(os.path.dirname(sys.executable))  # its build would otherwise read our pyproject.toml
    warnings.simplefilter("ignore")
    start, times = STARTS[name], dt * np.arange(1, SAMPLES + 1)
    x, past = ([y(i, at) for i in range(len(start))] for at in (t, t - delay))
    solver = jitcdde(drift(name, x, past, exp), max_delay=2 * times[-1] if at_once else delay, verbose=False)
    compiled = cache(partial(solver.compile_C, simplify=False))

    def work():
        compiled()
        solver.purge_past()
        solver.constant_past(start)
        solver.set_integration_parameters(atol=TOLERANCE, rtol=TOLERANCE, first_step=dt)
        solver.adjust_diff(1e-7)
        if not at_once:
            return np.array([solver.integrate(time) for time in times])[:COMPARED]
        from scipy.interpolate import CubicHermiteSpline

        solver.integrate(times[-1])
        return CubicHermiteSpline(*map(np.array, zip(*solver.DDE.get_full_state(), strict=True)))(times)[:COMPARED]

    return work


def errors(name, delay, dt, *answers):
    import numpy as np
    from scipy.integrate import solve_ivp

    times, pieces = dt * np.arange(1, COMPARED + 1), [lambda _: STARTS[name]]

    def field(time, x):
        return drift(name, x, pieces[-1](time - delay), np.exp)

    for begin in np.arange(0, times[-1] + dt, delay):
        span, x = (begin, begin + delay), pieces[-1](begin)
        pieces.append(solve_ivp(field, span, x, "DOP853", dense_output=True, rtol=1e-12, atol=1e-13).sol)
    exact = np.array([pieces[1 + int(time / delay)](time) for time in times])
    return [np.abs(answer - exact).max() for answer in answers]


def accurate(name, delay, dt, *answers):
    return max(errors(name, delay, dt, *answers)) < ACCURACY


def row(title, *plant):
    peers = [("jitcdde", False), ("jitcdde, interpolated afterwards", True)]
    sides = tuple(Side(label, with_jitcdde, (*plant, at_once), "numba") for label, at_once in peers)
    return Row(title, Side("simulate", ours, plant), sides, partial(accurate, *plant))


ROWS = [
    row("Simulating Mackey–Glass", "mackey-glass", 17.0, 0.1),
    row("Simulating Mackey–Glass, a delay of 1,000.5 steps", "mackey-glass", 100.05, 0.1),
    row("Simulating the reactor, which comes to rest", "reactor", 0.2, 0.01),
]
