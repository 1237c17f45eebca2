"""Saved runs and ablation folders of format 1, in the terms of format 2."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from optics import Diagram, Part
from optics.interpreter.hashing import stable_repr
from optics.part import inside, join, rebuild, replace
from rl.algorithms.tabular import MONTE_CARLO_EPSILON
from rl.features.history import History
from rl.features.lenses import Signature
from rl.features.moments import Moments
from rl.features.shapes import Pixels

SETTINGS: dict[str, tuple[str, object]] = {
    **dict.fromkeys(["UpperConfidence", "StandardErrors", "PosteriorSample"], ("relative", False)),
    "StepSize": ("annealing", None),
    "Ridge": ("standardise", False),
    "Standardise": ("reward_size", None),
    **dict.fromkeys(["ValueGradient", "Actor"], ("closing", None)),
    "Gaussian": ("origin", np.zeros(1)),
}
"""By class, a field whose default has changed, and the value under which the part does what it did."""

NUMBERS = {
    "target.period": (100.0, 300.0),
    "update.step_size": (0.002, 0.006),
    "policy.epsilon": (0.3, MONTE_CARLO_EPSILON),
}
"""By its key in format 1, a number's default then and now. A run that had the one is not refused for the other."""

PLACES = {
    r"^((?:\w+/)?)target(?=\.|$)": r"\1model/target",
    r"update/loss": "model/loss",
    r"\.glimpses": ".emissions",
}
CLASSES = {
    "Lottery": "CategoricalRows",
    "Insight": "StateHistory",
    "Refit": "Newton",
    "Actor": "DirectControl",
    "Prompt": "Soonest",
}

STRUCTURE = re.compile(
    r"(^|/)(diagram|model|bellman|discard|head|actor-head|backup|behave|coin|each-control|evaluation|greedy|lookahead|"
    r"loss|value-loss|privileged|split|stages|target|units)$|\.(order|ceiling|default_steps|bellman|integrator\.history)$|update\.loss$"
)
"""Where a description may differ because the model has been opened. What the parts compute is compared all the same."""

ADDED = re.compile(r"\.(excess(\[\d\])?|scatter\.\w+|batches|inverse(\[\d\])?|available)$| scores\.")
"""Arrays that format 1 lacks. Their numbers start at 0, and their flags, such as a window's masks, are set."""


def as_saved(diagram: Diagram, described: Mapping[str, str]) -> Diagram:
    """The diagram with the settings that a run of format 1 had, where the defaults have since changed."""

    def visit(part: Any, scope: str) -> Part:
        path, part = join(scope, part.name), rebuild(part, lambda child: visit(child, inside(scope, part)))
        if isinstance(getattr(part, "comb", None), Pixels):  # An image was a vector.
            return part.inner
        field, old = SETTINGS.get(described.get(path, ""), ("", None))
        if hasattr(part, field) and described.get(f"{path}.{field}", "None") in ("None", "False"):
            part = replace(part, **{field: old})
        for key, (then, now) in NUMBERS.items():
            name, field = key.split(".")
            was = [text for place, text in described.items() if f"/{place}".endswith(f"/{key}")]
            if part.name == name and getattr(part, field, None) == now and stable_repr(then) in was:
                part = replace(part, **{field: then})
        if isinstance(part, History) and isinstance(part.features, Moments):
            part = _with_signature(part, path, described)
        plant: Any = getattr(part, "simulator", None)
        if hasattr(plant, "aids") and np.isfinite(fence := plant.aids.fence).all():
            # Every state had the same spread in natural units, which the fence is in too.
            shares = plant.aids.spread / fence
            spread = np.where(shares < 0.999 * shares.max(), shares.max() * fence, plant.aids.spread)
            plant = replace(plant, aids=replace(plant.aids, spread=spread))
        if hasattr(plant, "integrator") and (substeps := described.get(f"{path}.simulator.integrator.substeps")):
            part = replace(part, simulator=replace(plant, integrator=plant.integrator.with_substeps(int(substeps))))
        return part

    return visit(diagram, "")  # type: ignore[return-value]


def _with_signature(history: History, path: str, described: Mapping[str, str]) -> History:
    place = f"{path}/{history.features.name}"
    if described.get(place) != "Signature":
        return history
    features = Signature(int(described[f"{place}.depth"]), duration=float(described[f"{place}.duration"]))
    lags = tuple(map(int, re.findall(r"\d+", described[f"{path}.lags"])))
    return replace(history, features=replace(features, label=history.features.label), lags=lags)


def description(old: Mapping[str, str], new: Mapping[str, str]) -> dict[str, str]:
    """A fingerprint of format 1, as it would be now. Whatever is no longer comparable is taken from `new`."""
    found = {}
    for key, text in old.items():
        for pattern, place in PLACES.items():
            key = re.sub(pattern, place, key) if key not in new else key
        pieces = [CLASSES.get(piece, piece) for piece in dict.fromkeys(text.split("; "))]
        found[key] = new[key] if pieces == list(dict.fromkeys(new.get(key, "").split("; "))) else "; ".join(pieces)
    for key in found.keys() & new:  # A log that `record` made was known by its numbers.
        if (rows := re.match(r"(\d+) random steps", new[key])) and f"shaped ({rows[1]}," in found[key]:
            found[key] = new[key]
    kept = {key: text for key, text in found.items() if not STRUCTURE.search(key) or _is_swapped(key, text, new)}
    return {key: text for key, text in new.items() if STRUCTURE.search(key)} | kept


def _is_swapped(key: str, text: str, new: Mapping[str, str]) -> bool:
    """Whether a slot that both formats have holds another part."""
    return key.endswith("/loss") and key in new and new[key] != text


def arrays(old: Mapping[str, str], new: Mapping[str, str]) -> dict[str, str]:
    """For each array of format 2, its name in format 1. Those left out are `ADDED`."""
    names = {}
    for name in old:
        now = re.sub(r"^memory/((?:\w+/)?)target\.", r"memory/\1model/target.", name)
        now = re.sub(r"(update)\.weights\b", r"\1.parameters", now)
        probe = [x for x in new if "/probe " in name and x.endswith(name[name.index("/probe ") :])]
        candidates = name, now, now.replace(".parameters.critic", ".parameters"), f"{now}.observation", *probe
        names[next((x for x in candidates if x in new), name)] = name
    return {now: name for now, name in names.items() if not re.search(r"update\.(inverse|known)$", name)}


def converted(name: str, array: np.ndarray) -> np.ndarray:
    """A target network's wait has become a whole number."""
    return np.ceil(array).astype(np.int32) if name.endswith("target.wait") else array
