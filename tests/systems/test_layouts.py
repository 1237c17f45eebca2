"""Workbooks, logs without next states, and observations that depend on the action."""

import csv
import io

import numpy as np
import openpyxl
import pytest

import rl
import systems
from systems import MDP, POMDP, Continuous, Dataset, Discrete

MACHINE = [
    ["state", "action", "next state", "probability", "reward"],
    ["good", "run", "good", 0.75, 10],
    ["good", "run", "NA", "1/4", 10],
    ["NA", "run", "NA", 1, 1.125],
    ["NA", "repair", "good", 1, -8],
]

STOCK = ["Stock", "Order", "Next stock", "Probability (%)", "Profit"]


@pytest.fixture
def workbook(tmp_path):
    def save(**sheets):
        book = openpyxl.Workbook()
        for name, rows in sheets.items():
            sheet = book.create_sheet(name)
            for row in rows:
                sheet.append(row)
        book.save(tmp_path / "book.xlsx")
        return tmp_path / "book.xlsx"

    return save


@pytest.fixture
def table(tmp_path):
    def read(text, **settings):
        (tmp_path / "table.csv").write_text(text)
        return systems.make(tmp_path / "table.csv", **settings)

    return read


@pytest.mark.parametrize("settings", [{}, {"decimal": ","}, {"sheet": "model"}])
def test_an_mdp_in_a_workbook(workbook, settings):
    mdp = systems.make(workbook(notes=[["Read me"]], model=[["Machine"], [], *MACHINE]), **settings)
    assert mdp.state_names == ("good", "NA") and mdp.action_names == ("run", "repair")
    assert mdp.probabilities.tolist() == [0.75, 0.25, 1, 1] and mdp.rewards.tolist() == [10, 10, 1.125, -8]


def test_headings_give_the_next_state_and_the_unit_of_a_probability(workbook):
    path = workbook(model=[STOCK, [0, 0, 0, 25, 1], [0, 0, 1, 75, 2]])
    mdp = MDP.from_csv(path, columns={"state": "Stock", "action": "Order"})
    assert (mdp.probabilities[:2].tolist(), mdp.successors[:2].tolist()) == ([0.25, 0.75], [0, 1])


def test_a_log_in_a_workbook_is_its_csv(workbook, table):
    rows = [["x", "action", "reward", "next x", "done"], [0.1, 1, 1e-9, 2.0, False], [2.0, 0, -3, 1 / 3, True]]
    csv.writer(text := io.StringIO()).writerows(rows)
    data = Dataset.from_csv(workbook(log=rows))
    np.testing.assert_equal(data.log, table(text.getvalue()).log)
    assert data.log.feedback.reward.tolist() == [1e-9, -3]


def test_a_doubtful_workbook_is_refused(workbook):
    with pytest.raises(ValueError, match="old, new each hold a table.*sheet='old'"):
        systems.make(workbook(old=MACHINE, new=MACHINE))
    with pytest.raises(ValueError, match="row 7, column 'reward': found '#N/A'"):
        systems.make(workbook(model=[[], *MACHINE, ["NA", "sell", "good", 1, "#DIV/0!"]]))
    with pytest.raises(ValueError, match="row 6, column 'done': found a formula, but no value was saved"):
        systems.make(workbook(model=[[*MACHINE[0], "done"], *MACHINE[1:], ["NA", "sell", "good", 1, 0, "=E6=0"]]))
    with pytest.raises(ValueError, match="no column gives the action; the headings in row 1 are Stock, Order"):
        systems.make(workbook(notes=[["Read me"]], model=[STOCK, [0, 0, 0, 1, 1]]))
    (path := workbook()).write_text("state,action")
    with pytest.raises(ValueError, match="not a whole .xlsx workbook"):
        systems.make(path)


def test_whole_numbers_are_indices_whatever_their_type():
    data = Dataset.from_arrays([0.0, 2.0], [[0.0], [1.0]], [0, 1], [2.0, 1.0])
    assert data.spaces == (Discrete(3), Discrete(2))
    data = Dataset.from_arrays([[0.0], [2.0]], [0.0, 1.0], [0, 1], [[2.0], [1.0]])
    assert data.spaces == (Continuous(1), Discrete(2)) and "q_learning" not in data.advice
    assert Dataset.from_arrays([0, 1], [0.5, 1.0], [0, 1], [1, 0]).spaces.action == Continuous(1)


def transitions(data):
    observation, action, (reward, following, terminated, truncated, _) = data.log
    return list(
        zip(*(x.tolist() for x in (observation, action, reward, following, terminated, truncated)), strict=True)
    )


def test_without_next_states_a_row_leads_to_the_next_in_its_episode(table, tmp_path):
    """The second episode is cut short, and the third by the end of the log. Their last rows lead nowhere known."""
    columns = [0, 1, 0, 2, 2, 1], [0, 0, 1, 1, 0, 1], [0, 1, 2, 3, 4, 5], [0, 1, 0, 0, 0, 0], [0, 0, 0, 1, 0, 0]
    expected = [(0, 0, 0, 1, 0, 0), (1, 0, 1, 1, 1, 0), (0, 1, 2, 2, 0, 1), (2, 0, 4, 1, 0, 1)]
    names = "obs", "actions", "rewards", "terminals", "timeouts"
    np.savez(tmp_path / "log.npz", **dict(zip(names, np.array(columns, float), strict=True)))
    rows = [",".join(map(str, row)) for row in zip(*columns[:4], "aabbcc", strict=True)]
    for data in (
        Dataset.from_arrays(*columns[:3], terminated=columns[3], truncated=columns[4]),
        systems.make(tmp_path / "log.npz"),
        table("\n".join(["state,action,reward,done,episode", *rows])),
    ):
        assert transitions(data) == expected


def test_vectors_without_next_states(table):
    data = table("obs_0,obs_1,obs_2,action,reward,terminal\n.5,1,2,0,0,0\n3,4,5,1,1,1\n")
    assert transitions(data) == [([0.5, 1, 2], 0, 0, [3, 4, 5], 0, 0), ([3, 4, 5], 1, 1, [3, 4, 5], 1, 0)]


def test_a_bandits_log_gives_the_mean_rewards(table):
    text = "state,action,reward,prob\nnew,0,0,.5\nnew,1,1,.5\nnew,1,0,.5\nold,0,3,1\n"
    for data in (
        table(text, columns={"next state": None}),
        Dataset.from_arrays([0, 0, 0, 1], [0, 1, 1, 0], [0, 1, 0, 3], terminated=True),
    ):
        assert rl.train(rl.fitted_q(data), steps=5).values[0].tolist() == [[0, 0.5], [3, -np.inf]]


def test_a_next_state_is_not_made_up(table):
    with pytest.raises(ValueError, match="no column gives the next state.*None for a bandit"):
        table("state,action,reward\na,go,1\n")
    with pytest.raises(ValueError, match="'Folge' may give the next state"):
        table("state,action,reward,Folge,done\nb,go,1,c,1\na,go,1,b,0\n")
    with pytest.raises(ValueError, match="terminated must say where episodes end"):
        Dataset.from_arrays([0, 1], [0, 0], [1, 1])


def test_an_observation_follows_the_action_and_the_state_that_it_enters():
    """Action 0 stays, and action 1 changes state. Episodes start in state 0, and have two steps."""
    moves = np.stack([np.eye(2), np.eye(2)[::-1]], 1)
    heard = np.array([[[0.85, 0.15, 0], [0.5, 0.5, 0]], [[0.15, 0.85, 0], [0, 0.1, 0.9]]])
    problem = POMDP(MDP.from_arrays(moves, [[0, 0], [1, 1]], start=0, time_limit=2), heard)
    before, actions, feedback = rl.record(problem, 20_000).log
    assert (before[::2] == 3).all() and (before[1::2] == feedback.observation[::2]).all()
    entered, counts = feedback.reward.astype(int) ^ actions, np.zeros((2, 2, 3))
    np.add.at(counts, (entered, actions, feedback.observation), 1)
    np.testing.assert_allclose(counts / counts.sum(2, keepdims=True), heard, atol=0.03)
    with pytest.raises(ValueError, match="after action 1 must have probabilities that sum to 1"):
        POMDP(problem.mdp, heard * [[1], [2]])
