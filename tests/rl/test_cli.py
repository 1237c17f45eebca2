import json
import subprocess
import sys

import pytest

from rl.cli import main


@pytest.fixture
def command(capsys):
    def run(line):
        with pytest.raises(SystemExit) as stop:
            main(line.split())
        return (stop.value.code, *capsys.readouterr())

    return run


def test_run_prints_one_json_object(command):
    status, out, _ = command("run q-learning CliffWalking-v1 --seeds 3 --episodes 600 --set step-size=0.5 --json")
    result = json.loads(out)
    assert (status, result["returns"], result["episodes"]) == (0, [-13] * 3, [600] * 3)


def test_run_prints_a_table_and_settings_reach_the_system(command, tmp_path):
    picture = tmp_path / "curve.png"
    status, out, _ = command(
        f"run sarsa FrozenLake-v1 --seeds 2 --steps 30000 --set is_slippery=false --plot {picture}"
    )
    assert status == 0
    assert [line.split() for line in out.splitlines() if "worst" in line] == [["worst", "1"]]
    assert picture.read_bytes().startswith(b"\x89PNG")


def test_run_records_a_wire(command):
    line = "run q-learning FrozenLake-v1 --steps 500 --record agent.truncated --set max_episode_steps=1"
    assert json.loads(command(f"{line} --json")[1])["recorded"]["agent.truncated"]["mean"] == [[1.0] * 500]
    rows = [line.split() for line in command(line)[1].splitlines() if "agent.truncated" in line]
    assert rows == [["agent.truncated", str(step), "1", "1"] for step in range(0, 500, 100)]


def test_a_setting_may_be_a_schedule(command):
    assert "epsilon = 1 → 0.1 in 500" in command("draw sarsa Taxi-v4 --set epsilon=LinearSchedule(1,0.1,500)")[1]


def test_solve(command):
    assert json.loads(command("solve CliffWalking-v1 --discount 1 --json")[1])["values"][36] == -13
    assert "6.32746" in command("solve Taxi-v4")[1]


def test_identify_lists_the_headings_of_a_log_whose_columns_are_not_given(command, tmp_path):
    (tmp_path / "log.csv").write_text("Time,Q1,T1\n0,0,20\n1,1,21\n")
    status, _, err = command(f"identify {tmp_path / 'log.csv'} --input Q1")
    assert status == 2 and "give --time and --output" in err and "Time, Q1, T1" in err


def test_list(command):
    _, out, _ = command("list")
    assert all(name in out for name in ("expected-sarsa", "ctac", "Taxi-v4", "mackey-glass", "E[r"))


@pytest.mark.parametrize(
    ("line", "hint"),
    [
        ("run q-lerning Taxi-v4", "q-learning"),
        ("run sarsa Taxy", "Taxi-v4"),
        ("run sarsa Taxi-v4 --set stepsize=1", "step_size"),
        ("run sarsa Taxi-v4 --set discount", "NAME=VALUE"),
        ("run sarsa Taxi-v4 --set discount=2", "from 0 to 1"),
        ("run sarsa Taxi-v4 --set discount=high", "must be a number"),
        ("run sarsa Taxi-v4 --steps 1 --episodes 1", "not both"),
        ("run sarsa Taxi-v4 --plot nowhere/plot.png", "folder that exists"),
        ("run sarsa Taxi-v4 --seeds many", "--seeds"),
        ("run sarsa reactor", "value_gradient or ctac"),
        ("run ctac reactor --set dt=-1", "dt must be positive"),
        ("solve FrozenLake-v1 --set map_name=5x5", "5x5"),
        ("solve reactor --discount 0.9", "takes no discount"),
    ],
)
def test_a_mistake_is_one_line_and_status_2(command, line, hint):
    status, out, err = command(line)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert hint in err


def test_help_does_not_import_jax():
    done = subprocess.run([sys.executable, "-X", "importtime", "-m", "rl", "--help"], capture_output=True, text=True)
    assert (done.returncode, "demo" in done.stdout, "jax" in done.stderr) == (0, True, False)


OWN = """
import gymnasium, rl, systems

def algorithm(system, epsilon=0.1):
    return rl.q_learning(system, epsilon=epsilon)

def cliff(slippery=True):
    return gymnasium.make("CliffWalking-v1", is_slippery=slippery)

plant = systems.make("CliffWalking-v1")
number = 3

def broken():
    raise ValueError("jammed")
"""


def test_own_code_is_named_by_file(tmp_path, monkeypatch, capsys):
    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main(["run", *arguments, "--steps", "100000", "--json"])
        printed = capsys.readouterr()
        return printed.err if stop.value.code == 2 else json.loads(printed.out)["returns"]

    monkeypatch.chdir(tmp_path)
    (tmp_path / "my.py").write_text(OWN)
    assert run("my.py:algorithm", "my.py:plant") == [-13]
    assert run("my.py:algorithm", "my.py:cliff", "--set", "slippery=false", "--set", "epsilon=0.2") == [-13]
    assert "one of: algorithm, cliff, plant" in run("my.py:algoritm", "my.py:plant")
    assert "must be a system" in run("q-learning", "my.py:number")
    assert "must be a function from a system to a diagram" in run("my.py:plant", "my.py:plant")
    assert "a file that exists" in run("q-learning", "yours.py:plant")
    with pytest.raises(ValueError, match="jammed"):
        run("q-learning", "my.py:broken")


def test_there_must_be_a_run_to_resume(command, tmp_path):
    for folder in tmp_path, tmp_path / "mistyped":
        status, _, err = command(f"run sarsa Taxi-v4 --steps 10 --out {folder} --resume")
        assert status == 2 and "no saved run" in err and not list(tmp_path.iterdir())


@pytest.mark.parametrize("form", ["", "--json"])
def test_a_failed_seed_is_reported_with_status_1(command, form):
    status, out, _ = command(f"run q-learning CliffWalking-v1 --steps 3000 --set step_size=1e6 {form}")
    assert status == 1 and "at step" in out
