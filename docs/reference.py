"""Writes api.md from the docstrings of the public names: python docs/reference.py"""

import inspect
import re
from pathlib import Path

import optics
import rl
import systems

MODULES = optics, optics.laws, systems, rl, rl.laws
WITH_MEMBERS = "Part Diagram Box Stateful Comb Para Program Simulator DelaySystem MDP Dataset"
WITH_MEMBERS += " Choice Policy Objective Examples Loss Backup Update"
WITH_MEMBERS += " Run Evaluation Controller Solution Ablation Trajectory MatrixGame"


def call(name, thing):
    def shown(parameter):
        name = {parameter.VAR_POSITIONAL: "*", parameter.VAR_KEYWORD: "**"}.get(parameter.kind, "") + parameter.name
        plain = parameter.default is None or isinstance(parameter.default, int | float | str) or parameter.default == ()
        return name if parameter.default is parameter.empty else f"{name}={repr(parameter.default) if plain else '…'}"

    if isinstance(thing, type) and (issubclass(thing, Exception) or getattr(thing, "_is_protocol", False)):
        return name
    if not callable(thing):
        return name
    parameters = [p for p in inspect.signature(thing).parameters.values() if p.name not in ("self", "label", "_")]
    words = [shown(p) for p in parameters]
    keyword = next((i for i, p in enumerate(parameters) if p.kind in (p.KEYWORD_ONLY, p.VAR_POSITIONAL)), None)
    if keyword is not None and not words[keyword].startswith("*"):
        words.insert(keyword, "*")
    return f"{name}({', '.join(words)})"


def prose(thing):
    """The docstring as Markdown, without its examples."""
    paragraphs = [p for p in inspect.cleandoc(thing.__doc__ or "").split("\n\n") if not p.startswith(">>>")]
    text = re.sub(r"^(Args|Attributes):\n", "", "\n\n".join(paragraphs), flags=re.MULTILINE)
    return re.sub(r"^    (\w[\w, ]*):", r"- `\1`:", text, flags=re.MULTILINE).replace("\n        ", "\n  ")


def entries(module):
    for name in sorted(module.__all__, key=str.lower):
        thing = getattr(module, name)
        if inspect.ismodule(thing):
            continue
        yield f"### `{call(name, thing)}`"
        yield prose(thing) if callable(thing) else "In place of an observation: all the states of a finite MDP at once."
        if name in WITH_MEMBERS.split():
            members = [(key, getattr(thing, key)) for key in vars(thing) if key == "__call__" or key[0] != "_"]
            for key, member in members:
                member = getattr(member, "fget", getattr(member, "func", member))
                if inspect.isfunction(member) and member.__doc__:
                    yield f"**`{call(f'{name}.{key}', getattr(thing, key))}`** {prose(member)}"


def page():
    blocks = ["# API reference", "`python docs/reference.py` writes this page from the docstrings."]
    for module in MODULES:
        blocks += [f"## `{module.__name__}`", *entries(module)]
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(page())
