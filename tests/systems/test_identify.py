"""Fits to logs that are generated from known plants."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import systems
from rl.cli import main

TIMES = np.arange(300.0)
NAMED = {"time": "Time", "inputs": ["Q"], "outputs": ["T"]}


def response(times, inputs, gain, lag, late, before=None):
    """A sum of step responses."""
    steps = np.diff(inputs, prepend=inputs[0] if before is None else before)
    return gain * (1 - np.exp(-np.maximum(times[:, None] - times - late, 0) / lag)) @ steps


def pulse(noise=0.0):
    inputs = 30.0 + 20 * ((TIMES >= 30) & (TIMES < 170))
    return pd.DataFrame({"Time": TIMES, "Q": inputs, "T": 330 + response(TIMES, inputs, 0.5, 25, 9.5) + noise})


def numbers(fit):
    return np.array([fit.gains, fit.lags, fit.dead_times])


@pytest.mark.parametrize("before", [None, 0.0, 80.0])
def test_two_by_two_at_uneven_times_whatever_came_before(before):
    rng = np.random.default_rng(1)
    times = np.cumsum(rng.uniform(0.5, 1.5, 400))
    inputs = np.repeat(rng.uniform(20, 60, (2, 16)), 25, 1)
    truth = np.array([[[2, -0.7], [0, 1.5]], [[20, 35], [1, 12]], [[4.3, 31], [0, 0.6]]])
    found = [sum(response(times, inputs[j], *truth[:, i, j], before) for j in range(2)) for i in range(2)]
    log = pd.DataFrame(np.column_stack([1e9 + times, *inputs, *(found + rng.normal(0, 0.05, (2, 400)))]))
    fit = systems.identify(log, time=0, inputs=[1, 2], outputs=[3, 4])
    acting = truth[0] != 0
    np.testing.assert_allclose(numbers(fit)[:, acting], truth[:, acting], rtol=0.01, atol=0.02)
    assert abs(fit.gains[1, 0]) < 0.003 and fit.errors == pytest.approx(0.05, rel=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("memory", [0.0, 0.95])
def test_the_intervals_hold_the_truth_and_are_not_much_wider_than_the_scatter(memory):
    noises = lfilter([np.sqrt(1 - memory**2)], [1, -memory], np.random.default_rng(0).normal(0, 0.4, (40, 500)))
    fits = [systems.identify(pulse(noise[200:]), **NAMED) for noise in noises]
    low, high = np.array([fit.intervals for fit in fits]).reshape(40, 3, 2).T
    truth = np.array([[0.5], [25], [9.5]])
    assert ((low < truth) & (truth < high)).mean(1).min() >= 0.85
    assert (np.median(high - low, 1) / 3.92 < 2 * np.std([numbers(fit).ravel() for fit in fits], 0)).all()


def test_a_ramp_settles_only_the_ratio_of_gain_to_lag():
    ramp = 0.01 * np.maximum(TIMES - 40, 0) + np.random.default_rng(0).normal(0, 0.02, 300)
    fit = systems.identify(pd.DataFrame({"Time": TIMES, "Q": 1.0 * (TIMES >= 30), "T": ramp}), **NAMED)
    assert (fit.gains / fit.lags).item() == pytest.approx(0.01, rel=0.05)
    assert "cannot settle the gain or the lag from Q to T" in str(fit)


STAMPS = pd.Timestamp("2024-03-31 23:58:00") + pd.to_timedelta(TIMES, unit="s")


@pytest.mark.parametrize(
    ("name", "write", "columns"),
    [
        ("bare.csv", lambda log, path: log.to_csv(path, index=False, header=False), (0, [1], [2])),
        ("german.csv", lambda log, path: log.to_csv(path, index=False, sep=";", decimal=","), (0, "q", 2)),
        ("stamps.txt", lambda log, path: log.assign(Time=STAMPS).to_csv(path, sep="\t"), NAMED.values()),
        ("book.xlsx", lambda log, path: log.to_excel(path, startrow=2, index=False), NAMED.values()),
    ],
)
def test_a_file_gives_the_plant_that_wrote_it(tmp_path, name, write, columns):
    write(pulse(), tmp_path / name)
    fit = systems.identify(tmp_path / name, **dict(zip(NAMED, columns, strict=True)))
    np.testing.assert_allclose(numbers(fit).ravel(), [0.5, 25, 9.5], rtol=1e-4)


def test_the_plant_rests_at_the_logs_operating_point():
    log = pulse().assign(Time=STAMPS).set_index("Time")
    plant = systems.identify(log, **NAMED).plant(set_point=[335], control_bounds=(0, 100))
    np.testing.assert_allclose([*plant.sensor.exact(plant.start), *plant.rest, *plant.duty.control], [330, 30, 40])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"Q": 5.0}, "'Q' stays at 5, so the log has no step in it"),
        ({"Time": np.where(TIMES == 7, 2, TIMES)}, "row 9: time runs backward, from 6 to 2"),
        ({"T": np.where(TIMES == 7, "Bad", "1.5")}, "row 9, column 'T': found 'Bad'"),
        ({"T": np.random.default_rng(0).normal(size=300)}, "'T' does not follow any input"),
        ({"Time": STAMPS.strftime("%d/%m/%Y %H:%M:%S")}, "written as 2024-03-31"),
    ],
)
def test_a_bad_log_is_named(tmp_path, change, message):
    pulse().assign(**change).to_csv(tmp_path / "log.csv", index=False)
    with pytest.raises(ValueError, match=message):
        systems.identify(tmp_path / "log.csv", **NAMED)


@pytest.mark.slow
def test_the_command_writes_a_plant_that_can_be_set(tmp_path, capsys):
    pulse().to_csv(tmp_path / "log.csv", index=False)
    with pytest.raises(SystemExit, match="0"):
        main(f"identify {tmp_path}/log.csv --time 0 --input Q --output T --json --out {tmp_path}".split())
    assert json.loads(capsys.readouterr().out)["lags"] == [[pytest.approx(25)]]
    assert systems.make(f"{tmp_path}/plant.py:plant", set_point=338).duty.control == pytest.approx(46)


@pytest.mark.parametrize(
    ("faults", "said"),
    [
        ({"": [45, 200]}, "missing: rows 47, 202."),
        ({0: [0, 1, 45], -999: range(100, 120)}, "far from the rest: rows 2, 3, 47, 102,"),
    ],
)
def test_readings_that_were_dropped_are_left_out_and_named(tmp_path, faults, said):
    log = pulse(np.random.default_rng(0).normal(0, 0.05, 300)).astype(object)
    for reading, rows in faults.items():
        log.loc[rows, "T"] = reading
    log.to_csv(tmp_path / "log.csv", index=False)
    fit = systems.identify(tmp_path / "log.csv", **NAMED)
    np.testing.assert_allclose(numbers(fit).ravel(), [0.5, 25, 9.5], rtol=0.02)
    assert said in str(fit) and fit.settings["measurement_noise"] == [pytest.approx(0.05, rel=0.2)]


def test_a_loop_that_nothing_excites_is_refused():
    noise = lfilter([0.05], [1, -0.99], np.random.default_rng(0).normal(size=300))
    plant, control = ([0, 0, 0, 0.012], [1, -0.98]), ([3.075, -3], [1, -1])
    open_loop = np.convolve(plant[1], control[1])
    closed = np.polynomial.polynomial.polyadd(open_loop, np.convolve(plant[0], control[0]))
    output = lfilter(open_loop, closed, noise)
    with pytest.raises(ValueError, match="'Q' only follows the outputs"):
        systems.identify(pd.DataFrame({"Time": TIMES, "Q": lfilter(*control, -output), "T": output}), **NAMED)
