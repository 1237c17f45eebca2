"""The examples and the manual's code run as they stand."""

import importlib
import pkgutil
import re
import runpy
import warnings
from pathlib import Path
from types import SimpleNamespace

import equinox as eqx
import gymnasium
import numpy as np
import pytest

import optics
import rl
import systems
from rl.cli import main
from tests import manual_claims

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
CODE = {page.name: re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL) for page in PAGES}

OUTPUTS = {
    "memory_task.py": r"no memory +is right [45]\d%(\n.* (9\d|100)%){3}",
    "swap_a_part.py": r"max: .* -13 at the end\nexpectation: .* -15 at the end",
    "algorithm_from_parts.py": r"learnt (7\.[89]|8\.0), optimum 7\.9",
    "dyna_maze.py": r"0 planning .* episode [23]\d\n5 planning .* episode [4-7]\n50 planning .* episode [234]\n",
    "mountain_car.py": r"the final policy takes (9|1[012])\d steps",
    "baird.py": r"off the policy, .* from 12 to \d{3,}\non the policy, .* from 12 to \d\n",
    "own_plant.py": r"costs 1\.0[0-3] times the optimum",
    "mellowmax.py": r"(?s)Mellowmax is monotone.*monotonicity fails for Boltzmann.*mellowmax 0\.01 +-13",
    "munchausen.py": r"(?s)monotonicity fails.*over 3 systems.*DQN on CartPole: .*return (4[89]\d|500)",
    "inventory.py": r"at 6 units or fewer, order up to 40; that costs 35\.\d a period",
    "savings.py": r"spend 10\.0%; the value is -23\.5\d+, and in closed form -23\.5\d+",
    "slides_ablation.py": r"Q-learning 0\.\d+ +1-step Monte Carlo 0\.0\d +value iteration 0\.[67]\d",
    "whole_experiment.py": r"(?s)over \d systems.*What each part is worth.*4\. \w+",
    "signature_depth.py": r"base +0\.2[56].*\nx\(t\) +0\.[45].*\noptimum +0\.2579",
}
ARGUMENTS = {
    "memory_task.py": "--seeds 1",
    "slides_ablation.py": "--steps 50000 --seeds 2",
    "whole_experiment.py": "--steps 2000 --seeds 2",
    "signature_depth.py": "--only x(t) --episodes 200 --seeds 2",
}


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("example", sorted(path.name for path in (ROOT / "examples").glob("*.py")))
def test_the_example_finds_its_known_answer(example, capsys, monkeypatch):
    monkeypatch.setattr("sys.argv", [example, *ARGUMENTS.get(example, "").split()])
    runpy.run_path(str(ROOT / "examples" / example), run_name="__main__")
    assert re.search(OUTPUTS[example], capsys.readouterr().out)


@pytest.mark.slow
def test_the_inventory_policy_is_an_s_S_rule():
    shop = SimpleNamespace(**runpy.run_path(str(ROOT / "examples" / "inventory.py")))
    assert (shop.up_to == np.where(shop.levels <= shop.s, shop.S, shop.levels)).all()


@pytest.mark.slow
def test_the_demo_meets_the_known_optima_and_writes_its_pictures(capsys, monkeypatch):
    monkeypatch.setattr("rl.reporting.demo.SEEDS", 2)
    with pytest.raises(SystemExit, match="0"):
        main(["demo"])
    out = capsys.readouterr().out
    rows = {cells[0]: cells[1:] for line in out.splitlines() if (cells := line.split())}
    assert float(rows["Q-learning"][0]) < 7.5 < float(rows["hybrid"][1])
    assert "The controller holds the plant" in out
    assert all(0.02373 < float(cost) < 0.027 for name in ("value-gradient", "ctac") for cost in rows[name])
    assert Path("demo.png").read_bytes().startswith(b"\x89PNG")
    assert "Dyna" in Path("demo-diagrams.svg").read_text("utf-8")


def log_the_cliffs_edge(monkeypatch):
    """The Minari dataset that environments.md reads."""
    import minari

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path("minari").resolve()))
    with warnings.catch_warnings(action="ignore"):
        env = minari.DataCollector(gymnasium.make("CliffWalking-v1"))
        env.reset(seed=0)
        for action in [0, *[1] * 11, 2]:
            env.step(action)
        env.create_dataset("cliff/edge-v0")


@pytest.mark.slow
@pytest.mark.parametrize("page", [name for name, blocks in CODE.items() if blocks])
def test_the_code_on_the_page_does_what_it_says(page, capsys, monkeypatch):
    names, left = {"__name__": "__main__"}, {}
    for block in CODE[page]:
        if "from_minari" in block:
            log_the_cliffs_edge(monkeypatch)
        exec(block, names)
        left[block] = SimpleNamespace(**names, printed=capsys.readouterr().out)
    assert "rl" in names
    if claims := getattr(manual_claims, Path(page).stem.lower(), None):
        claims(lambda text: next(left[block] for block in left if text in block))


@pytest.mark.slow
def test_the_string_diagrams_are_current():
    for name, drawing in runpy.run_path(str(ROOT / "docs" / "pictures.py"))["diagrams"]().items():
        shown = (ROOT / "docs" / "pictures" / f"{name}.svg").read_text("utf-8")
        assert shown == drawing.svg + "\n", "run python docs/pictures.py diagrams, and look at the result"


def test_the_reference_is_current_and_describes_every_name():
    written = runpy.run_path(str(ROOT / "docs" / "reference.py"))["page"]()
    assert written == (ROOT / "docs" / "api.md").read_text(), "run python docs/reference.py"
    assert not re.findall(r"### [\w.]*?(\w+)\n\n`.*\n\n(?:#|\1\()", written)


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text("utf-8"))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [page for page in PAGES if page.name != "api.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"(?s)```.*?```|`[^`\n]*`", "", page.read_text("utf-8"))
    for file, heading in re.findall(r'(?:\]\(|src=")(?!https?:)([^)#"]*)#?([^)"]*)', prose):
        target = page.parent / file if file else page
        assert target.exists() and (not heading or heading in anchors(target)), f"{file}#{heading}"


@pytest.mark.parametrize("package", ["optics", "systems", "rl"])
def test_no_module_hides_a_public_name(package):
    modules = {module.name for module in pkgutil.iter_modules([str(ROOT / package)])}
    assert modules & set(importlib.import_module(package).__all__) <= {"laws"}


@pytest.mark.parametrize("package", [optics, systems, rl], ids=lambda package: package.__name__)
def test_every_public_part_has_an_example(package):
    classes = [thing for name in package.__all__ if isinstance(thing := getattr(package, name), type)]
    parts = [kind for kind in classes if issubclass(kind, eqx.Module)]
    assert parts and [kind.__name__ for kind in parts if ">>>" not in (kind.__doc__ or "")] == []
