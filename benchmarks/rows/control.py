"""Calls of a heater's linear controller as it is exported, beside the same controller in JAX.

Each side answers with the last of `CALLS` controls, so a warm time of 0.01 s is 1 µs a call. The C form needs `cc`.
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


IN_JAX = Side("design.controller", calls, ("JAX",))

ROWS = [
    Row(f"{CALLS:,} calls of a controller exported to {form}", Side(form, calls, (form,)), (IN_JAX,), alike)
    for form in ("NumPy", "C")
]
