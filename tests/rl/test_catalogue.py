"""What holds for every algorithm."""

import ast
import json
import re
from pathlib import Path

import pytest

import rl
import systems
from rl.algorithms.catalogue import NAMES
from rl.cli import main

ROOT = Path(__file__).parents[2]
ROWS = re.findall(r"^\| `([\w-]+)` \|.*\|.*\| `([\w-]+)` \|$", (ROOT / "docs/catalogue.md").read_text(), re.MULTILINE)


def test_the_page_has_every_algorithm():
    assert sorted(name for name, _ in ROWS) == sorted(NAMES)


@pytest.mark.parametrize(("algorithm", "system"), ROWS)
def test_it_runs_from_the_command_line(algorithm, system, capsys):
    with pytest.raises(SystemExit) as stop:
        main(["run", algorithm, system, "--steps", "3", "--json"])
    result = json.loads(capsys.readouterr().out)
    assert (stop.value.code, result["failures"]) == (0, {})
    assert result["steps"][0] >= 3
    assert isinstance(result["returns"][0], float)


@pytest.mark.parametrize("path", sorted((ROOT / "rl/algorithms").glob("*.py")), ids=lambda path: path.name)
def test_no_algorithm_has_a_loop_or_a_key_of_its_own(path):
    nodes = list(ast.walk(ast.parse(path.read_text())))
    assert not [node for node in nodes if isinstance(node, ast.For | ast.While | ast.comprehension)]
    assert not {node.attr for node in nodes if isinstance(node, ast.Attribute)} & {"jit", "lax", "random", "vmap"}


@pytest.mark.parametrize("package", [rl, systems])
def test_every_public_name_loads(package):
    assert all(getattr(package, name) is not None for name in package.__all__)
