"""A controller as a file of C or of Python, translated from the trace of its own step."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr
from jax.interpreters.partial_eval import dce_jaxpr

from optics.files import atomically
from rl.running.controller import Controller
from rl.running.run import Location
from rl.synthesis.arithmetic import Arithmetic, Operand, Stored, Term, kind_of

_SIGNS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "and": "&", "or": "|"}
_SIGNS |= {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}
_ALIKE = {name: f"({{0}} {sign} {{1}})" for name, sign in _SIGNS.items()}
_ALIKE |= {name: f"{name}({{0}})" for name in ("tanh", "sin", "cos", "exp", "log", "log1p", "expm1", "sqrt", "erf")}
_ALIKE |= {"neg": "(-{0})", "load": "{0}[{1}]", "to_b": "({0} != 0)", "pow": "pow({0}, {1})"}

SPELLINGS = {name: (text, text) for name, text in _ALIKE.items()} | {
    "select_n": ("({0} ? {2} : {1})", "({2} if {0} else {1})"),
    "max": ("({0} > {1} ? {0} : {1})", "max({0}, {1})"),
    "min": ("({0} < {1} ? {0} : {1})", "min({0}, {1})"),
    "abs": ("fabs({0})", "abs({0})"),
    "not": ("(!{0})", "(not {0})"),
    "to_i": ("((long long){0})", "int({0})"),
    "to_f": ("((double){0})", "float({0})"),
}
"""Of each operation, in C and in Python."""

C = """\
/* A controller from optics-rl, in C99. It allocates nothing, and needs only libm.
 *
 *     {name}_state state;
 *     {name}_reset(&state);
 *     {name}_step(&state, y, u);    once every {dt:g}, with y[{measured}] and u[{controls}]
 *
 * A step gives 0. It gives 1, and changes nothing, if a number is not finite{limit}.
 * To use this file as its own header, define {NAME}_DECLARATIONS before including it.
 */
#include <math.h>

typedef struct {{
{extras}    double memory[{size}];
    long long steps;
}} {name}_state;

void {name}_reset({name}_state *state);
int {name}_step({name}_state *state, const double *y, double *u);
{declared}
#ifndef {NAME}_DECLARATIONS
{table}
static void {name}_first(double *memory, const double *given, double *u) {{
{first}
}}

static void {name}_next(double *memory, const double *given, double *u) {{
{following}
}}

void {name}_reset({name}_state *state) {{
{reset}    state->steps = 0;
}}
{defined}
int {name}_step({name}_state *state, const double *y, double *u) {{
    const double given[] = {{{given}}};
    for (int i = 0; i < {count}; i++)
        if (!isfinite(given[i])) return 1;
{check}    (state->steps++ ? {name}_next : {name}_first)(state->memory, given, u);
    return 0;
}}

#endif
"""

PYTHON = '''\
"""A controller from optics-rl, which needs only NumPy.

    control = Controller()
    u = control(y)    once every {dt:g}
"""

from math import cos, erf, exp, expm1, inf, isfinite, log, log1p, sin, sqrt, tanh  # noqa: F401

import numpy as np

table = {table}


def _first(memory, given):
{first}


def _next(memory, given):
{following}


class Controller:
    """{about}"""

    def __init__(self):
        self.set_point = {set_point}
        self.reset()

    def reset(self{control}):
        self._memory, self._steps = [0.0] * {size}, 0
        self._start = {start}

    def __call__(self, y):
        y, r = np.asarray(y, float).ravel().tolist(), np.asarray(self.set_point, float).ravel().tolist()
        given = y + r + self._start
        if (len(y), len(r), len(given)) != ({measured}, {held}, {count}) or not isfinite(sum(given)):
            raise ValueError(f"expected {measured} measurements and {held} set points, all finite; found {{y, r}}")
        if self._steps >= {horizon}:
            raise ValueError("the plant depends on time, so this controller is for {horizon} steps; call reset()")
        self._steps += 1
        return np.array((_first if self._steps == 1 else _next)(self._memory, given))
'''


class Routine(NamedTuple):
    """What a step gives, and what it then writes to memory, as pairs of a place and a value."""

    controls: list[Operand]
    writes: list[tuple[Operand, Operand]]


def export(controller: Controller, path: Location) -> None:
    file = Path(path)
    if (language := file.suffix) not in (".c", ".py"):
        raise ValueError(f"a controller is exported to a .c or a .py file, found {str(path)!r}")
    (measured, controls), tables = controller.sizes, [0.0]
    aim, rest = ([], []) if controller.rest is None else (controller.set_point.tolist(), controller.rest.tolist())
    with jax.enable_x64():
        size, *routines = _routines(controller, measured + len(aim), len(rest), tables)
    first, following = ("\n".join(f"    {line}" for line in _lines(routine, language)) for routine in routines)
    known: dict[str, object] = {"measured": measured, "controls": controls, "held": len(aim), "size": size}
    known |= {"dt": controller.dt, "first": first, "following": following, "count": measured + len(aim) + len(rest) + 1}
    if language == ".py":
        about = "`set_point` may change at any time, and `reset(control=u)` takes over from u without a bump."
        start = f"[*{rest}, 0.0] if control is None else [*np.ravel(control).tolist(), 1.0]" if rest else "[0.0]"
        extras = {"about": about if aim else "`reset()` starts again.", "control": ", control=None" * bool(aim)}
        text = PYTHON.format(**known, **extras, table=tables, set_point=aim, start=start, horizon=controller.horizon)
    else:
        name = re.sub(r"^(?![A-Za-z])", "loop_", re.sub(r"\W", "_", file.stem, flags=re.ASCII))
        table = f"static const double table[] = {{{', '.join(_constant(x, '.c') for x in tables)}}};\n"
        parts = _c_parts(name, measured, aim, rest, controller.horizon)
        text = C.format(**known, **parts, name=name, NAME=name.upper(), table=table * ("table[" in first + following))
    with atomically(file) as written:
        written.write(text.encode())


def _c_parts(name: str, measured: int, aim: list[float], rest: list[float], horizon: float) -> dict[str, str]:
    """What the file has for a set point, for taking over, and for a last step."""
    settings = {f"set_point[{i}]": x for i, x in enumerate(aim)} | {f"rest[{i}]": x for i, x in enumerate(rest)}
    settings |= {"taking_over": 0.0} if aim else {}
    given = [f"y[{i}]" for i in range(measured)] + ([f"state->{field}" for field in settings] or ["0"])
    taking = f"void {name}_take_over({name}_state *state, const double *u)"
    copied = "".join(f"    state->rest[{i}] = u[{i}];\n" for i in range(len(rest)))
    extras = f"    double set_point[{len(aim)}]; /* which may change at any time */\n"
    extras += f"    double rest[{len(rest)}], taking_over;\n"
    return {
        "given": ", ".join(given),
        "reset": "".join(f"    state->{field} = {value!r};\n" for field, value in settings.items()),
        "extras": extras * bool(aim),
        "declared": f"/* Start again from the control u, without a bump, and keep the set point. */\n{taking};\n"
        * bool(aim),
        "defined": f"\n{taking} {{\n{copied}    state->taking_over = 1;\n    state->steps = 0;\n}}\n" * bool(aim),
        "limit": f", or after {horizon} steps" * (horizon < math.inf),
        "check": f"    if (state->steps >= {horizon}) return 1;\n" * (horizon < math.inf),
    }


def _routines(controller: Controller, observed: int, rests: int, tables: list[float]) -> tuple[int, Routine, Routine]:
    """The size of the memory, the first step and each later one. Only what bears on a control is remembered."""
    seen, rest = Stored("given", 0, (observed,), "f"), Stored("given", observed, (rests,), "f")
    given = [seen, rest, Stored("given", observed + rests, (), "b")]
    first, (_, memory) = jax.make_jaxpr(controller.first, return_shape=True)(np.zeros(observed), np.zeros(rests), False)
    following, leaves = jax.make_jaxpr(controller.following)(memory, np.zeros(observed)), jax.tree.leaves(memory)
    kept = [False] * len(leaves)
    for _ in leaves:
        read = dce_jaxpr(following.jaxpr, [True, *kept])[1][-1 - len(leaves) : -1]
        if read == kept:
            break
        kept = [one or other for one, other in zip(read, kept, strict=True)]
    starts = np.cumsum([0] + [leaf.size * keep for leaf, keep in zip(leaves, kept, strict=True)]).tolist()
    slots = [Stored("memory", start, x.shape, kind_of(x.dtype)) for x, start in zip(leaves, starts, strict=False)]

    def routine(traced: ClosedJaxpr, arguments: list[Stored]) -> Routine:
        arithmetic, writes = Arithmetic(tables), []
        jaxpr = dce_jaxpr(traced.jaxpr, [True, *kept], instantiate=True)[0]
        controls, *remembered = arithmetic.follow(jaxpr, [*traced.consts, *arguments])
        for slot, value in zip(compress(slots, kept), remembered, strict=True):
            if isinstance(value, Stored) and value[:2] == slot[:2]:
                changed = value.writes
            else:
                changed = tuple(enumerate(arithmetic.entries(value).ravel()))
            writes += [(arithmetic.term("add", "i", place, slot.start), entry) for place, entry in changed]
        return Routine(list(arithmetic.entries(controls)), writes)

    return max(1, starts[-1]), routine(first, given), routine(following, [*slots, seen])


def _constant(value: float, language: str) -> str:
    text = repr(int(value) if isinstance(value, bool) else value)
    return text.replace("inf", "INFINITY") if language == ".c" else text


def _lines(routine: Routine, language: str) -> Iterator[str]:
    """A term that is used once is written where it is used. Every read comes before every write."""
    results = [*routine.controls, *(x for write in routine.writes for x in write)]
    uses, waiting = Counter(results * 2), [x for x in dict.fromkeys(results) if isinstance(x, Term)]
    for term in waiting:
        for operand in term.operands:
            if isinstance(operand, Term) and not uses[operand]:
                waiting.append(operand)
            uses[operand] += 1
    texts: dict[Term, str] = {}

    def spelt(x: Operand) -> str:
        return texts[x] if isinstance(x, Term) else x if isinstance(x, str) else _constant(x, language)

    for number, term in enumerate(sorted(waiting, key=lambda term: term.number)):
        if term.operation not in SPELLINGS or len(term.operands) > 3 or (term.operation, term.kind) == ("div", "i"):
            raise ValueError(f"this controller cannot be exported, since it uses {term.operation}")
        texts[term] = text = SPELLINGS[term.operation][language == ".py"].format(*map(spelt, term.operands))
        if uses[term] > 1 or len(text) > 60:
            texts[term], kind = f"v{number}", "double" if term.kind == "f" else "long long"
            text = text[1:-1] if text.startswith("(") else text
            yield f"v{number} = {text}" if language == ".py" else f"const {kind} v{number} = {text};"
    ending = ";" * (language == ".c")
    yield from (f"memory[{spelt(place)}] = {spelt(value)}{ending}" for place, value in routine.writes)
    if language == ".py":
        yield f"return [{', '.join(map(spelt, routine.controls))}]"
    else:
        yield from (f"u[{i}] = {spelt(control)};" for i, control in enumerate(routine.controls))
        yield "(void)memory;"
