"""Each speed target beside its peers, one process after another, as a Markdown table.

    python benchmarks/peers.py [WORD ...]

With words, only the rows whose file or name has one of them. Peers are installed from PyPI into
.peers/ the first time. The exit status is 1 if two sides disagree on an answer.
"""

import importlib
import sys
from importlib.metadata import version

from harness import HERE, measure


def seconds(value):
    return "" if value is None else f"{value:.3g}"


def compare(row):
    ours, agreed = measure(row.ours, row.repeats), True
    for side in row.ours, *row.peers:
        found = ours if side is row.ours else measure(side, row.repeats)
        if side is row.ours:
            name, verdict = row.name, f"{row.target or 1:g}× {row.judged}" if row.target else ""
        else:
            same = bool(row.agree(ours["answer"], found["answer"]))
            name, verdict = "", f"**{found[row.judged] / ours[row.judged]:.2f}×**" + ", ANOTHER ANSWER" * (not same)
            agreed &= same
        times = " | ".join(seconds(found[kind]) for kind in ("cold", "first", "warm"))
        print(f"| {name} | {side.name} | {times} | {found['memory']:,.0f} | {verdict} |", flush=True)
    return agreed


if __name__ == "__main__":
    print(f"JAX {version('jax')}\n\n| Work | Side | Cold, s | First call | Warm | Peak MB | Target, and ratio |")
    print("|---|---|--:|--:|--:|--:|--:|")
    results = [
        compare(row)
        for file in sorted((HERE / "rows").glob("*.py"))
        for row in importlib.import_module(f"rows.{file.stem}").ROWS
        if not sys.argv[1:] or any(word in f"{file.stem} {row.name}" for word in sys.argv[1:])
    ]
    sys.exit(not all(results))
