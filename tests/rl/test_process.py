"""Controllers for processes, judged by the benchmark's own simulation, and their exports."""

import ctypes
import functools
import runpy
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import rl
import systems
from rl.cli import main

pytestmark = pytest.mark.slow

BENCHMARK = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "process.py"))
TARGETS = {"heater": 57_700, "long dead time": 5.03, "wood-berry": 3.48}
judged = functools.cache(BENCHMARK["judged"])


@pytest.mark.parametrize(("name", "best_pi"), [("heater", 63_073), ("wood-berry", 5.624)])
def test_it_beats_the_best_pi_with_no_offset_and_keeps_its_margins(name, best_pi):
    design, score, pi, offset, left = judged(name)
    assert score < TARGETS[name] and pi == pytest.approx(best_pi, rel=0.02)
    assert offset < 1e-3 and max(left) < 1e-3
    assert design.verdict.keeps_margins and design.verdict.gain_margin > 1.5


def heater(control, set_points, y=0.0, u=0.0):
    """0.9 exp(−40 s) / (175 s + 1), sampled every 5."""
    outputs, controls, decay = [], [u] * 8, np.exp(-5 / 175)
    for control.set_point in set_points:
        controls.append(control(y).item())
        outputs.append(y := decay * y + (1 - decay) * 0.9 * controls[-9])
    return np.array(outputs), np.array(controls[8:])


def test_a_long_spell_on_a_bound_winds_nothing_up():
    control, after = judged("heater")[0].run.controller(), []
    for spell in 400, 1600:
        control.reset()
        outputs, controls = heater(control, [200] * spell + [50] * 300)
        assert controls[spell - 1] == 100 > controls[spell] >= 0 and outputs[-1] == pytest.approx(50, abs=1e-3)
        after.append(outputs[spell:])
    np.testing.assert_allclose(*after, atol=0.01)


def test_it_takes_over_without_a_bump():
    control = judged("heater")[0].run.controller()
    control.reset(control=40)
    np.testing.assert_allclose(heater(control, [36] * 50, y=36.0, u=40.0)[1], 40)
    control.reset(control=40)
    outputs, controls = heater(control, [45] * 400, y=36.0, u=40.0)
    assert controls[0] == 40 and controls[1] < 42 and outputs[-1] == pytest.approx(45, abs=1e-3)


def test_simulate_goes_to_the_plants_own_set_point():
    design = judged("heater")[0]
    for set_point in 50, 27:
        path = systems.simulate(design.plant.replace(set_point=set_point), feedback=design.controller)
        assert path.states[-1, 0] == pytest.approx(set_point, rel=1e-4)
    assert path.cost == pytest.approx(design.verdict.cost, rel=1e-4)


def test_a_saved_design_keeps_its_set_point(tmp_path):
    design = judged("heater")[0]
    design.run.save(tmp_path)
    control = rl.load(tmp_path, rl.regulation(design.plant, **design.run.settings)).controller()
    assert control.set_point == 27 and control(3.0) == design.run.controller()(3.0)


def test_a_tank_is_held_whatever_its_leak():
    def tank(t, x, past, u, leak):
        return (u - leak * x**0.5) / 5

    stated = {"dynamics": tank, "dead_time": 1.5, "history": 1, "initial_control": 1, "control_bounds": (0.2, 3)}
    plant = systems.DelaySystem(
        **stated, output_set_point=2, parameters={"leak": 1}, uncertainty={"leak": 0.3}, dt=0.5, horizon=100
    )
    control = rl.design(plant).controller
    for leak in 0.7, 1.3:
        path = systems.simulate(plant.replace(parameters={"leak": leak}), feedback=control)
        np.testing.assert_allclose([path.states[-1, 0], path.actions[-1, 0]], [2, leak * 2**0.5], rtol=1e-4)


class InC:
    """An exported file, compiled. Its state begins with any set point."""

    def __init__(self, path, controls):
        flags = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror", "-O2", "-shared", "-fPIC"]
        subprocess.run(["gcc", *flags, path, "-o", path.with_suffix(".so"), "-lm"], check=True)
        self.library, self.state, self.u = ctypes.CDLL(path.with_suffix(".so")), np.zeros(10**4), np.zeros(controls)
        self.library.loop_reset(self.state.ctypes)

    def __call__(self, y):
        self.status = self.library.loop_step(self.state.ctypes, np.array(y, float).ctypes, self.u.ctypes)
        return self.u.copy()


def exported(design, folder):
    if not shutil.which("gcc"):
        pytest.skip("there is no C compiler")
    design.export(folder / "loop.c")
    design.export(folder / "loop.py")
    return InC(folder / "loop.c", design.plant.controls), runpy.run_path(str(folder / "loop.py"))["Controller"]()


def test_the_exports_of_a_column_match_its_controller_over_a_long_loop(tmp_path):
    design = judged("wood-berry")[0]
    control, (in_c, in_numpy) = design.run.controller(), exported(design, tmp_path)
    random, start, found = np.random.default_rng(0), np.array([0.1, -0.05]), []
    control.reset(control=start)
    in_numpy.reset(control=start)
    in_c.library.loop_take_over(in_c.state.ctypes, start.ctypes)

    def feedback(y):
        if len(found) % 300 == 299:
            control.set_point = in_numpy.set_point = in_c.state[:2] = random.normal(size=2)
        found.append([each(y + 0.01 * np.sin(len(found))) for each in (control, in_c, in_numpy)])
        return found[-1][1]

    systems.simulate(design.plant.replace(horizon=1500), feedback=feedback)
    trained, *others = np.array(found).transpose(1, 0, 2)
    np.testing.assert_allclose(others, [trained] * 2, atol=1e-9)
    assert (np.abs(trained) == 0.3).any() and (trained[0] == start).all()
    assert (in_c([np.nan, 0]) == found[-1][1]).all() and in_c.status == 1


def test_the_exports_of_a_network_match_its_controller(tmp_path):
    plant = systems.make("hutchinson", control_bounds=(-0.1, 1), rate_limits=2, dead_time=0.12)
    design = rl.design(plant)
    controls, found = (design.controller, *exported(design, tmp_path)), []

    def feedback(y):
        found.append([each(y + 0.1 * np.sin(len(found) / 20)) for each in controls])
        return found[-1][1]

    systems.simulate(plant.replace(horizon=100), feedback=feedback)
    trained, *others = np.array(found).transpose(1, 0, 2)
    np.testing.assert_allclose(others, [trained] * 2, atol=1e-4)
    with pytest.raises(ValueError, match="is for the set point"):
        systems.simulate(plant.replace(set_point=0.2), feedback=design.controller)
    with pytest.raises(ValueError, match="can change its set point"):
        design.controller.set_point = 0.2


def test_two_commands_take_a_log_to_c(tmp_path, capsys):
    times = np.arange(200.0)
    log = np.column_stack([times, 50 * (times >= 10), 320 - 20 * np.exp(-np.maximum(times - 14, 0) / 30)])
    np.savetxt(tmp_path / "log.csv", log, delimiter=",")
    designing = f"design {tmp_path}/plant.py:plant --out {tmp_path} --set set_point="
    identifying = f"identify {tmp_path}/log.csv --time 0 --input 1 --output 2 --out {tmp_path}"
    for command, status in (identifying, "0"), (designing + "330", "2"), (designing + "310", "0"):
        with pytest.raises(SystemExit, match=status):
            main(command.split())
    assert "the set point 330 needs a steady control of 75," in capsys.readouterr().err
    assert "Best PI" in (tmp_path / "verdict.txt").read_text()
    assert "state->set_point[0] = 310.0;" in (tmp_path / "controller.c").read_text()


@pytest.mark.slow
def test_a_set_point_below_an_empty_tank_is_not_trained_for():
    def tanks(t, x, past, u):
        return [(u[0] - 0.5 * x[0] ** 0.5) / 2, (0.5 * x[0] ** 0.5 - 0.4 * x[1] ** 0.5) / 3]

    plant = systems.DelaySystem(
        dynamics=tanks, dead_time=4.0, control_bounds=(0, 1.2), history=[0.3, 0.3], dt=1.0, horizon=200.0,
        observe=[1], output_set_point=2.0, initial_control=0.25,
    )  # fmt: skip
    verdict = rl.design(plant).verdict
    assert verdict.stable and verdict.cost < 1.15 * verdict.optimum
