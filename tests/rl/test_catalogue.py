"""What holds for every algorithm."""

import ast
import json
import re
from functools import partial
from pathlib import Path

import chex
import jax
import pytest

import optics
import rl
import systems
from rl.algorithms.catalogue import NAMES, algorithm
from rl.cli import main
from systems.arguments import keywords

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/catalogue.md").read_text()
ROWS = re.findall(r"^\| `([\w-]+)` \|.*\|.*\| `([\w-]+)` \|$", PAGE, re.MULTILINE)
DIFFERENCES = re.findall(r"^\| `([\w-]+)` \| `([\w-]+)` \| `(.*)` \| `[\w-]+` \|$", PAGE, re.MULTILINE)
EQUAL = {"discount": 0.9, "step_size": 0.01, "learning_rate": 0.01, "epsilon": 0.2}


def test_the_page_has_every_algorithm():
    assert sorted(name for name, _ in ROWS) == sorted(NAMES)


def at_equal_settings(name):
    return partial(algorithm(name), **{key: x for key, x in EQUAL.items() if key in keywords(algorithm(name))})


@pytest.mark.slow
@pytest.mark.parametrize(("name", "neighbour", "difference"), DIFFERENCES, ids=[row[0] for row in DIFFERENCES])
def test_the_difference_from_its_neighbour_gives_it_bit_for_bit(name, neighbour, difference):
    assert len(DIFFERENCES) == len(NAMES) - 1
    system, make = systems.make(dict(ROWS)[name]), at_equal_settings(neighbour)
    try:
        near = make(system)
    except TypeError:
        near = make(systems.make(dict(ROWS)[neighbour]))
    names = {key: getattr(package, key) for package in (optics, systems, rl) for key in package.__all__} | near.parts
    names |= {"swap": near.swap, "insert": near.insert, "neighbour": make, "system": system, "jax": jax}
    names |= {"γ": 0.9, "α": 0.01, "natural": "natural" in difference and rl.PlantDefaults(system)}
    steps = 3 if near.parts["environment"].__class__ is systems.Sweep or "Sweep" in difference else 2500
    runs = [rl.train(d, steps=steps) for d in (eval(difference, names), at_equal_settings(name)(system))]
    updates = [[run.memory(path) for path in run.setup.updates] for run in runs]
    assert any(leaf.any() for leaf in jax.tree.leaves(updates[0]))
    chex.assert_trees_all_equal(*updates)


@pytest.mark.slow
@pytest.mark.parametrize(("algorithm", "system"), ROWS)
def test_it_runs_from_the_command_line(algorithm, system, capsys):
    steps = "60000" if algorithm in ("value-gradient", "ctac") else "3"  # A controller that does not hold fails.
    with pytest.raises(SystemExit) as stop:
        main(["run", algorithm, system, "--steps", steps, "--json"])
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
