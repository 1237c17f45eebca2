"""Writes api.md from the docstrings of the public names: python docs/reference.py"""

import inspect
import re
from collections import Counter
from pathlib import Path

import optics
import rl
import systems

PACKAGES = "optics", "systems", "rl"
MODULES = optics, optics.laws, systems, rl, rl.laws
PUBLIC = {f"{module.__name__}.{name}": getattr(module, name) for module in MODULES for name in module.__all__}

# A name goes under the heading that has the longest start of its module's path.
SECTIONS = {
    "Training and plots": "rl.running rl.reporting",
    "Algorithms": "rl.algorithms",
    "Solving and designing": "rl.solving rl.synthesis",
    "Comparing variants": "rl.ablation",
    "Systems": "systems",
    "Plants": "systems.delay",
    "Models, losses and wires": "rl",
    "Heads": "rl.heads",
    "Features": "rl.features",
    "Targets": "rl.targets",
    "Planning": "rl.planning",
    "Policies and agents": "rl.policies rl.agents rl.behaviour",
    "Memory": "rl.memory",
    "Updates": "rl.updates",
    "Optics": "optics",
    "optics.laws": "optics.laws",
    "rl.laws": "rl.laws",
}
WITH_MEMBERS = "Part Diagram Box Stateful Comb Para Program Simulator DelaySystem MDP Dataset Fit"
WITH_MEMBERS += " Choice Policy Objective Examples Loss Backup Update Approximator"
WITH_MEMBERS += " Run Evaluation Controller Solution Ablation Comparison Design Verdict Trajectory MatrixGame"

INTRODUCTION = """# API reference

`python docs/reference.py` writes this page from the docstrings. The examples run as tests, and use the names of their
own source file without a prefix."""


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


def markdown(paragraph):
    if paragraph.startswith(">>>"):
        return "```pycon\n" + re.sub(r" +# doctest:.*", "", paragraph) + "\n```"
    if paragraph.startswith(("Args:\n", "Attributes:\n")):
        items = re.sub(r"(?m)^    (\w[\w, ]*):", r"- `\1`:", paragraph.split("\n", 1)[1])
        return items.replace("\n        ", "\n  ")
    return paragraph


def prose(thing):
    """The docstring, with its examples last."""
    paragraphs = inspect.cleandoc(thing.__doc__ or "").split("\n\n")
    return "\n\n".join(map(markdown, sorted(paragraphs, key=lambda paragraph: paragraph.startswith(">>>"))))


def members(kind):
    """The documented methods and properties, with those of any base that has no entry of its own."""
    told = {base for other in kind.__mro__[1:] if other.__name__ in WITH_MEMBERS.split() for base in other.__mro__}
    bases = [base for base in kind.__mro__ if base not in told and base.__module__.split(".")[0] in PACKAGES]
    for key in dict.fromkeys(key for base in bases for key in vars(base) if key == "__call__" or key[0] != "_"):
        member = getattr(kind, key, None)
        function = getattr(member, "fget", getattr(member, "func", member))
        if inspect.isroutine(function) and function.__doc__:
            yield f"**`{call(f'{kind.__name__}.{key}', member)}`** {prose(function)}"


def entry(name, thing):
    yield f"### {name}"
    if not callable(thing):
        yield "In place of an observation: all the states of a finite MDP at once."
        return
    short = name.rpartition(".")[2]
    yield f"`{call(short, thing)}` · [source](../{thing.__module__.replace('.', '/')}.py)"
    yield prose(thing)
    if short in WITH_MEMBERS.split():
        yield from members(thing)


def section(name, thing):
    exporter = name.rpartition(".")[0]
    path = exporter if exporter.endswith("laws") else getattr(thing, "__module__", exporter)
    starts = {start: heading for heading, starts in SECTIONS.items() for start in starts.split()}
    return starts[max((start for start in starts if path.startswith(start)), key=len)]


def page():
    seen, index, body = Counter(), ["| Subject | Names |", "|---|---|"], []

    def link(text, heading):
        """GitHub numbers the anchors of headings that differ only in case, such as `Design` and `design`."""
        anchor = re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
        seen[anchor] += 1
        return f"[{text}](#{anchor}{f'-{seen[anchor] - 1}' if seen[anchor] > 1 else ''})"

    things = sorted((name for name, thing in PUBLIC.items() if not inspect.ismodule(thing)), key=str.lower)
    for heading in SECTIONS:
        if names := [name for name in things if section(name, PUBLIC[name]) == heading]:
            links = ", ".join(link(name.rpartition(".")[2], name) for name in names)
            index.append(f"| {link(heading, heading)} | {links} |")
            body += [f"## {heading}", *(block for name in names for block in entry(name, PUBLIC[name]))]
    return "\n\n".join([INTRODUCTION, "\n".join(index), *body]) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(page(), "utf-8")
