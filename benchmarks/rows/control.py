"""Designing a controller, training the signature learners, and one call of a controller in each of its forms.

The controller is the linear one for a heater. Each form answers with the last of `CALLS` controls, so a warm time of
0.01 s is 1 µs a call. The C form needs `cc`.
"""

from harness import Row, Side

CALLS = 10_000

LOOP = """
#include "loop.c"
double last_control(const double *y, int calls) {
    loop_state state;
    double u;
    loop_reset(&state);
    for (int i = 0; i < calls; i++) loop_step(&state, y + i, &u);
    return u;
}
"""


def design(name, low, high):
    import rl
    import systems

    plant = systems.make(name, control_bounds=(low, high))
    return lambda: rl.design(plant).verdict.cost


def learner(algorithm, depth):
    import rl
    import systems

    diagram = getattr(rl, algorithm)(systems.make("reactor"), depth)
    return lambda: rl.train(diagram, episodes=1000).curve.returns[0, -1]


def calls(form):
    import ctypes
    import runpy
    import subprocess
    import tempfile
    from pathlib import Path

    import numpy as np

    import rl
    import systems
    from rl.synthesis.export import export

    heater = systems.from_transfer(
        gains=0.9, lags=175, dead_times=40, dt=5, horizon=2000, set_point=27, control_bounds=(0, 100)
    )
    # A call takes as long whatever the gains are, so they are not trained.
    diagram = rl.regulation(heater, first=np.full((1, 16), 0.01))
    control, seen = rl.train(diagram, episodes=0).controller(), 27 + np.sin(np.arange(CALLS))[:, None]
    with tempfile.TemporaryDirectory() as folder:
        if form == "C":
            export(control, Path(folder, "loop.c"))
            Path(folder, "main.c").write_text(LOOP)
            subprocess.run(["cc", "-O2", "-shared", "-fPIC", "main.c", "-lm", "-o", "loop.so"], cwd=folder, check=True)
            last_control = ctypes.CDLL(f"{folder}/loop.so").last_control
            last_control.restype = ctypes.c_double
            return lambda: last_control(seen.ctypes, CALLS)
        if form == "NumPy":
            export(control, Path(folder, "loop.py"))
            control = runpy.run_path(f"{folder}/loop.py")["Controller"]()

    def work():
        control.reset()
        return [control(y) for y in seen][-1][0]

    return work


def alike(one, other):
    return abs(one - other) <= 1e-9 * abs(one)


ROWS = [
    Row("Designing for the oscillator, within ±4", Side("design", design, ("oscillator", -4, 4)), (), alike, repeats=1),
    Row("1,000 episodes of the reactor at depth 2", Side("value_gradient", learner, ("value_gradient", 2)), (), alike),
    Row("1,000 episodes of the reactor at depth 3", Side("ctac", learner, ("ctac", 3)), (), alike),
    Row(
        f"{CALLS:,} calls of a linear controller",
        Side("exported to C", calls, ("C",)),
        (Side("exported to NumPy", calls, ("NumPy",)), Side("design.controller", calls, ("JAX",))),
        alike,
        repeats=2,
    ),
]
