import io
import json
import zipfile

import gymnasium
import numpy as np
import pytest
from scipy import sparse

import rl
import systems
from rl.cli import main
from systems import MDP, Dataset
from systems.data import reading
from tests.systems.test_mdp import assert_describes, masked_arrays

CLEAN = """state,action,next state,probability,reward
good,run,good,0.75,1200.5
good,run,usé,0.25,1200.5
usé,run,usé,1,300
usé,repair,good,1,-2000
"""
HEAD = CLEAN.splitlines(keepends=True)[0]
LOG = "state,action,reward,next state\n"


@pytest.fixture
def read(tmp_path):
    def read(content, **settings):
        path = tmp_path / "table.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return reading.read(path, **settings)

    return read


SAVED = {
    "clean": (CLEAN, {}),
    "Excel": ("\ufeff" + CLEAN.replace("\n", "\r\n"), {}),
    "old Mac": (CLEAN.replace("\n", "\r"), {}),
    "German": ("sep=;\n" + CLEAN.replace(",", ";").replace(".", ",").replace("1200", "1.200"), {}),
    "tabs": (CLEAN.replace(",", "\t").encode("utf-16"), {"encoding": "utf-16"}),
    "Windows": (CLEAN.encode("cp1252"), {"encoding": "cp1252"}),
    "titles and gaps": ('"Plant,\nstate",,,,\n,,,,\n' + CLEAN.replace("\nusé", "\n,,,,\n \nusé") + ",,,,\n", {}),
    "spaces": (CLEAN.replace(",", " , ").replace("\n", ",\n"), {}),
    "fractions": (CLEAN.replace("0.75", "3/4").replace("0.25", "25 %").replace("-2000", '"−2,000"'), {}),
    "currency": (CLEAN.replace("1200.5", '"$1,200.50"').replace("-2000", '"($2,000.00)"').replace("300", "300 €"), {}),
    "separate accent": (CLEAN.replace("é", "e\u0301", 1), {}),
    "synonyms": (CLEAN.replace(HEAD, "S,Decision,s',Prob.,Payoff (€)\n"), {}),
    "reversed": ("".join(f"note,{','.join(line.split(',')[::-1])}\n" for line in CLEAN.splitlines()), {}),
    "costs": (
        HEAD.replace("reward", "Cost") + "good,run,good,.75,-1200.5\ngood,run,usé,.25,-1200.5\n"
        "usé,run,usé,1,-300\nusé,repair,good,1,2e3",
        {},
    ),
    "own headings": (CLEAN.replace("action", "Aktion"), {"columns": {"action": "Aktion"}}),
    "repeated rows": (CLEAN.replace("usé,1,300", "usé,0.5,200\nusé,run,usé,0.5,400"), {}),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_table_means_the_same_however_it_is_saved(read, form):
    mdp = read(SAVED[form][0], **SAVED[form][1])
    assert (mdp.state_names, mdp.action_names) == (("good", "usé"), ("run", "repair"))
    transitions = np.array([[[0.75, 0.25], [0, 0]], [[0, 1], [1, 0]]])
    assert_describes(mdp, transitions, np.array([[1200.5, -np.inf], [300, -2000]]))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "the file is empty"),
        (HEAD, "nothing below the headings"),
        (CLEAN.removeprefix(HEAD), "has headings such as"),
        (CLEAN.encode("cp1252"), "not utf-8 text.*encoding='cp1252'"),
        (CLEAN.replace("reward", "gain"), "no column gives the reward"),
        (CLEAN.replace("reward", "reward,Reward"), "more than one column is headed"),
        ('"a\ntitle"\n\n' + CLEAN.replace("300", "#DIV/0!"), "row 6, column 'reward': found '#DIV/0!'"),
        (CLEAN.replace("run", '"r\nun"').replace("-2000", ""), "row 5, column 'reward': found an empty cell"),
        (CLEAN.replace("0.25", "0,25"), "row 3 has more cells"),
        ("title\n" + CLEAN.replace("0.25,1200.5", "0,25,1200,5"), "row 4 has more cells"),
        (CLEAN.replace("usé,repair", '"usé,repair'), "row 5: a quotation mark is never closed"),
        (CLEAN.replace("0.25", "0.15"), "rows 2, 3, state 'good', action 'run': the probabilities sum to 0.9"),
        (CLEAN.replace("0.25", "-0.25"), "row 3, state 'good', action 'run': the probability -0.25"),
        (CLEAN.replace("0.25", "1/0"), "row 3, column 'probability'"),
        (CLEAN.replace("300", '"2,5"'), r"row 4.*'2,5', but the decimal mark is '\.', as in '1200.5' in row 2"),
        (HEAD + 'a,x,a,1,"1,200"', "row 2.*decimals or thousands"),
        (HEAD.replace(",", ";") + "a;x;a;1;1.200", "row 2.*decimals or thousands"),
        (CLEAN.replace("repair,good", "repair,Good"), "row 5, column 'next state': found 'Good', but row 2 has 'good'"),
        (CLEAN.replace("usé,repair", ",repair"), "row 5, column 'state': found an empty cell"),
        (CLEAN.replace("repair", "#N/A"), "row 5, column 'action'"),
        (HEAD + "a,x,a,1,-inf", "state 'a' has no available action"),
        (LOG + "0,0,1,1\n1,NaN,1,0", "row 3, column 'action': found 'NaN'"),
        (LOG + "0,0,1,1\n1,0,1,1000000000000", "row 3, column 'next state'.*below 50,000,000"),
        (LOG + "0.5,0,1,1.5\n1.5,0,1,oops", "row 3, column 'next state': found 'oops'"),
        (LOG + "0,0,-inf,1", "row 2, column 'reward'"),
        (LOG + "[0.5 1.5],0,1,[1.5 2.5]", "a column for each entry"),
        ("s0,s1,a,r,next s0\n1,2,0,1,1", "no column gives the next state"),
        ("s,a,r,next s,done\n0,0,1,1,maybe", "row 2, column 'done'"),
    ],
)
def test_a_bad_table_is_refused_with_its_row_as_a_spreadsheet_numbers_it(read, content, message):
    with pytest.raises(ValueError, match=f"table.csv: .*{message}"):
        read(content)


@pytest.mark.parametrize(("decimal", "reward"), [(".", 1200), (",", 1.2)])
def test_the_decimal_mark_can_be_given(read, decimal, reward):
    assert read(HEAD + 'a,x,a,1,"1,200"', decimal=decimal).rewards.tolist() == [reward]


@pytest.mark.parametrize(
    ("states", "names"),
    [
        (["NA", "007", "7", "1.0", "1", "null", "True"], ("NA", "007", "7", "1.0", "1", "null", "True")),
        (["2", "0", "1"], None),
        (["10", "-1", "1000000000000", "9"], ("-1", "9", "10", "1000000000000")),
    ],
)
def test_names_stay_as_they_are_spelt_and_numbers_are_put_in_order(read, states, names):
    ring = zip(states, [*states[1:], states[0]], strict=True)
    mdp = read(HEAD + "".join(f"{state},0,{following},1,1\n" for state, following in ring))
    assert (mdp.state_names, mdp.states, mdp.action_names) == (names, len(states), None)


def test_a_column_of_numbers_written_with_a_point_names_the_same_states(read):
    assert read(HEAD + "0,0,1.0,1,1\n1,0,0.0,1,1").successors.tolist() == [1, 0]


def test_names_that_look_alike_can_be_kept_apart(read):
    assert read(HEAD + "s,a,s,1,1\ns,A,s,1,2", exact_names=True).action_names == ("a", "A")


def test_a_state_with_no_rows_is_terminal_unless_the_terminal_ones_are_listed(read):
    table = HEAD + "a,x,b,1,1\nb,x,won,1/3,5\nb,x,lost,2/3,0\n"
    mdp = read(table)
    assert (mdp.terminal.tolist(), mdp.start.tolist(), mdp.available) == ([0, 0, 1, 1], [0.5, 0.5, 0, 0], None)
    assert read(table, terminal="won,lost", start={"a": 0.25, "b": 0.75}).start.tolist() == [0.25, 0.75, 0, 0]
    with pytest.raises(ValueError, match="row 4.*'lost'.*not marked as terminal"):
        read(table, terminal="won")


def test_a_misspelt_next_state_is_not_taken_for_a_terminal_one(read):
    for slip in "godo", "goods", "god", "goad":
        with pytest.raises(ValueError, match=f"row 5.*'{slip}'.*looks like 'good'"):
            read(CLEAN.replace("repair,good", f"repair,{slip}"))
    assert read(HEAD + "s10,x,s11,1,1\n").terminal.tolist() == [False, True]


def test_a_learner_on_a_table_speaks_in_its_names(tmp_path, capsys):
    """At discount 0.99, repairing earns 560 a period on average, and running on earns 300."""
    (path := tmp_path / "model.csv").write_text(CLEAN, "utf-8")
    with pytest.raises(SystemExit):
        main(["run", "q-learning", str(path), "--set", "step_size=0.01", "--json"])
    assert json.loads(capsys.readouterr().out)["policies"] == [{"good": "run", "usé": "repair"}]
    assert rl.train(rl.q_learning(systems.make(path), step_size=0.01)).controller()("usé") == "repair"


def test_columns_may_say_where_episodes_start_and_end(read):
    mdp = read(HEAD.strip() + ",done,start\na,x,b,1,1,no,\nb,x,a,0.5,1,,yes\nb,x,,0.5,2,TRUE,\n")
    assert (mdp.terminated.tolist(), mdp.start.tolist()) == ([False, False, True], [0, 1])


def test_a_table_beyond_a_limit_is_refused_before_it_is_built(read, tmp_path):
    with pytest.raises(ValueError, match="8,000 states × 8,000 actions are too many"):
        read(HEAD + "".join(f"{i},{i},{i},1,1\n" for i in range(8000)))
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(10**9 + 1)
    with pytest.raises(ValueError, match="may have 1,000,000,000 bytes"):
        MDP.from_csv(tmp_path / "huge.csv")


def test_a_table_without_probabilities_is_a_log(read):
    data = read("Episode,obs,action,reward,next_obs,done,timeout\n1,a,go,1,b,0,0\n2,b,go,2,a,1,1\n3,a,stop,3,,1,0\n")
    assert (data.state_names, data.action_names) == (("a", "b"), ("go", "stop"))
    observations, actions, (rewards, following, terminated, truncated, _) = data.log
    found = np.array([observations, actions, rewards, following, terminated, truncated]).tolist()
    assert found == [[0, 1, 0], [0, 0, 1], [1, 2, 3], [1, 0, 0], [0, 0, 1], [1, 1, 0]]


@pytest.mark.parametrize(
    "table",
    [
        "obs[1],obs[0],a_0,a_1,r,next_obs[0],next_obs[1]\n2,1,0.5,6,1,3,4",
        "x;v;u1;u2;reward;v_next;x_next;next reward\n1;2;0,5;6;1;4;3;9",
    ],
)
def test_a_vector_has_a_column_for_each_entry(read, table):
    observations, actions, feedback = read(table).log
    assert [x.tolist() for x in (observations, actions, feedback.observation)] == [[[1, 2]], [[0.5, 6]], [[3, 4]]]


def test_a_log_takes_its_numbers_and_names_from_its_system(read, tmp_path):
    assert read(LOG + "4,2,0,8", system="FrozenLake-v1").spaces == systems.make("FrozenLake-v1").sampler.spaces
    with pytest.raises(ValueError, match="row 2, column 'next state'.*from 0 to 15"):
        read(LOG + "4,2,0,16", system="FrozenLake-v1")
    (tmp_path / "model.csv").write_text(CLEAN, "utf-8")
    data = read(LOG + "usé,repair,1,good", system=str(tmp_path / "model.csv"))
    assert (data.log.observation.tolist(), data.log.action.tolist(), data.action_names) == ([1], [1], ("run", "repair"))
    with pytest.raises(ValueError, match="an MDP has no setting 'system'"):
        read(CLEAN, system="FrozenLake-v1")


def test_an_archive_holds_an_mdp_in_any_layout(tmp_path):
    (transitions, rewards), path = masked_arrays(0), tmp_path / "model.npz"
    (s, a), matrix = np.isfinite(rewards).nonzero(), sparse.csr_array(transitions.reshape(-1, 6))
    layouts = [
        {"transitions": transitions, "rewards": rewards},
        {"Q": transitions[s, a], "R": rewards[s, a], "s_indices": s, "a_indices": a},
    ]
    for form in "csr", "csc", "coo":
        sparse.save_npz(path, matrix.asformat(form))
        with np.load(path) as saved:
            layouts.append({**saved, "rewards": rewards})
    for arrays in layouts:
        np.savez_compressed(path, **arrays, state_names=[*"abcdef"], start="c", time_limit=9)
        mdp = MDP.from_npz(path, time_limit=5)
        assert_describes(mdp, transitions, rewards)
        assert (mdp.start.argmax(), mdp.time_limit) == (2, 5)


def test_an_archive_may_hold_a_log(tmp_path):
    arrays = {"observations": [0, 1], "actions": [1, 0], "rewards": [3, 4], "next_observations": [1, 2]}
    np.savez(tmp_path / "log.npz", **arrays, terminals=[0, 1], timeouts=[1, 0])
    feedback = systems.make(str(tmp_path / "log.npz")).log.feedback
    assert np.array(feedback[:4]).tolist() == [[3, 4], [1, 2], [0, 1], [1, 0]]


SPARSE = {"data": [1.0, 1.0], "indices": [0, 1], "indptr": [0, 1, 2], "shape": [2, 2], "rewards": [[1], [2]]}


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"transitions": np.array([None]), "rewards": [1]}, "'transitions' holds pickled objects"),
        ({"arr_0": [1]}, "no array 'transitions'; the arrays are arr_0"),
        (SPARSE | {"indices": [0, 10**12]}, "not a matrix shaped"),
        (SPARSE | {"indptr": [0, 9, 2]}, "not a matrix shaped"),
        (SPARSE | {"shape": [10**12, 10**12]}, "the limit is"),
    ],
)
def test_a_bad_archive_is_refused(tmp_path, arrays, message):
    np.savez(tmp_path / "model.npz", **arrays)
    with pytest.raises(ValueError, match=message):
        MDP.from_npz(tmp_path / "model.npz")


@pytest.mark.parametrize(
    ("shape", "size", "message"),
    [
        ((10**12,), 10**5 + 128, "cut short of its shape"),
        ((10**9,), 10**9 + 128, "the limit"),
        ((1,), 4 * 10**9, "unpack to"),
    ],
)
def test_an_archive_that_claims_to_be_vast_is_refused_before_it_is_unpacked(tmp_path, shape, size, message):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "|u1", "fortran_order": False, "shape": shape})
    with zipfile.ZipFile(tmp_path / "model.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("transitions.npy", header.getvalue() + bytes(10**5))
        archive.filelist[0].file_size = size
    with pytest.raises(ValueError, match=message):
        MDP.from_npz(tmp_path / "model.npz")


def test_other_files_are_refused_with_what_would_work(tmp_path):
    (tmp_path / "cut.npz").write_bytes(b"PK\x03\x04")
    with pytest.raises(ValueError, match="not a whole .npz file"):
        reading.read(tmp_path / "cut.npz")
    with pytest.raises(ValueError, match="save another kind of spreadsheet as .xlsx or CSV"):
        systems.make(tmp_path / "model.ods")
    with pytest.raises(FileNotFoundError, match="no file"):
        reading.read(tmp_path / "absent.csv")


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", ["Blackjack-v1", "Pendulum-v1"])
def test_a_minari_episode_of_t_actions_gives_t_transitions(name, tmp_path, monkeypatch):
    minari = pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    env, steps = minari.DataCollector(gymnasium.make(name, max_episode_steps=3)), []
    env.action_space.seed(0)
    for seed in range(6):
        (observation, _), over = env.reset(seed=seed), False
        while not over:
            action = env.action_space.sample()
            following, reward, terminated, truncated, _ = env.step(action)
            steps.append((observation, action, reward, following, terminated, truncated))
            observation, over = following, terminated or truncated
    written, folder = env.create_dataset("tests/logged-v0"), tmp_path / "tests" / "logged-v0"
    expected = [np.array(column) for column in zip(*steps, strict=True)]
    if name == "Blackjack-v1":
        expected[0], expected[3] = (np.ravel_multi_index(expected[i].T, (32, 11, 2)) for i in (0, 3))
    for data in Dataset.from_minari(written), Dataset.from_minari("tests/logged-v0"), reading.read(folder):
        for found, column in zip([*data.log[:2], *data.log.feedback[:4]], expected, strict=True):
            np.testing.assert_allclose(found, column)
    assert Dataset.from_minari(written, system=name).system is not None

    with pytest.raises(FileNotFoundError, match="nothing is downloaded"):
        Dataset.from_minari("tests/absent-v0")
    metadata = json.loads((folder / "data" / "metadata.json").read_text())
    del metadata["action_space"]
    (folder / "data" / "metadata.json").write_text(json.dumps(metadata))
    with pytest.raises(ValueError, match="would run the code that it names"):
        Dataset.from_minari(folder)


@pytest.mark.parametrize(
    ("last", "outcome"),
    [
        ("1,0.25", 0.25),
        ("1,1/4", 0.25),
        ("1,0.25\n,,,,", 0.25),
        ("1,nan", "row 1201, column 'reward': found 'nan'"),
        ("1,True", "row 1201, column 'reward': found 'True'"),
        ("1,0,25", "row 1201 has more cells"),
        ("0.5,1", "row 1201, state 1199, action 0: the probabilities sum to 0.5"),
    ],
)
def test_the_end_of_a_long_table_is_read_as_a_short_one_is(tmp_path, last, outcome):
    path, rows = tmp_path / "long.csv", "".join(f"{state},0,{state + 1},1,{state / 8}\n" for state in range(1199))
    path.write_text(f"state,action,next state,probability,reward\n{rows}1199,0,0,{last}\n")
    if isinstance(outcome, str):
        with pytest.raises(ValueError, match=outcome):
            MDP.from_csv(path)
    else:
        assert MDP.from_csv(path).rewards.tolist() == [*np.arange(1199) / 8, outcome]


@pytest.mark.parametrize("form", ["clean", "German", "titled"])
@pytest.mark.parametrize("name", ["1234567", "12345678", "007", "+7", "usé, and far longer than any name above"])
def test_a_long_table_keeps_the_spelling_of_a_name_near_its_end(read, name, form):
    ring = [*map(str, range(1100)), name]
    rows = [f'"{state}";0;"{following}";1;0.25\n' for state, following in zip(ring, [*ring[1:], "0"], strict=True)]
    table = "".join([HEAD.replace(",", ";"), *rows])
    table = table.replace(".", ",") if form == "German" else table.replace(";", ",")
    mdp = read('"Two\nlines"\n' * (form == "titled") + table + "\n")
    assert mdp.state_names == tuple(ring) and mdp.successors.tolist() == [*range(1, 1101), 0]
    assert (mdp.rewards == 0.25).all()


def test_a_long_log_has_its_measurements_and_its_episodes(read):
    rows = [f"{step // 100},{step / 8},{step % 3},1,{(step + 1) / 8}\n" for step in range(1100)]
    observations, actions, feedback = read("episode," + LOG + "".join(rows)).log
    assert observations.ravel().tolist() == [*np.arange(1100) / 8] and actions.tolist() == [*np.arange(1100) % 3]
    assert np.flatnonzero(feedback.truncated).tolist() == [*range(99, 1100, 100)]


SHOP = "state,action,next state,probability,revenue,cost\nshop,big,shop,1,10,9\nshop,small,shop,1,5,0\n"


def test_a_reward_beside_a_cost_is_net_only_if_the_user_says_so(read):
    with pytest.raises(ValueError, match="'revenue' may or may not be net of 'cost'"):
        read(SHOP)
    assert read(SHOP, columns={"reward": "revenue", "cost": "cost"}).rewards.tolist() == [1, 5]
    assert read(SHOP, columns={"cost": None}).rewards.tolist() == [10, 5]


def test_an_unknown_column_that_looks_like_endings_or_probabilities_is_not_passed_over(read):
    table = "state,action,reward,next state,{}\na,go,1,a,{}\na,go,2,b,{}\n"
    for role, cells in {"terminated": ("Fertig", "no", "yes"), "probability": ("Anteil", "75%", "1/4")}.items():
        with pytest.raises(ValueError, match=f"columns={{'{role}': '{cells[0]}'}}"):
            read(table.format(*cells))
        assert not read(table.format(*cells), columns={role: None}).log.feedback.terminated.any()
    assert len(read(table.format("hour", 3, 4))) == 2


def test_states_and_actions_numbered_from_one_are_never_taken_for_positions(read):
    mdp = read(HEAD + "1,1,1,1,0\n1,2,2,1,1\n2,1,1,1,4\n2,2,2,1,0\n")
    control = rl.train(rl.value_iteration(mdp, 0.5), steps=30).controller()
    assert (control("1"), control("2")) == ("2", "1")
    assert rl.train(rl.policy_evaluation(mdp, 0.5, ["1", "1"]), steps=30).values.tolist() == [[0, 4]]
    assert Dataset.from_arrays(["2"], ["1"], [4], ["1"], system=mdp).log[:2] == (1, 0)
    for ambiguous in (
        lambda: control(1),
        lambda: rl.policy_evaluation(mdp, 0.5, [1, 1]),
        lambda: Dataset.from_arrays([1], [1], [0], [1], system=mdp),
    ):
        with pytest.raises(ValueError, match="position.*as text"):
            ambiguous()
