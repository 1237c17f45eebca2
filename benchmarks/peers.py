"""Our work beside its peers, one process after another, as Markdown tables.

    python benchmarks/peers.py [WORD ...] [--long] [--also PYTHON]

With words, only the rows whose file or name has one of them. The rows marked "long" need --long. With --also, our
side runs in a second interpreter too, such as one with another JAX. Peers are installed from PyPI into .peers/ the
first time. The exit status is 1 if two sides disagree on an answer.
"""

import argparse
import importlib
import sys

from harness import HERE, measure

HEADINGS = ["Work", "Peer", "Cold, s", "Warm, s", "MB", "Peer's MB", "Cold ratio", "Warm ratio"]


def line(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def ratios(ours, theirs):
    found = [theirs[kind] / ours[kind] if ours[kind] else None for kind in ("cold", "warm")]
    return ["" if x is None else f"{x:.2f}" if x < 10 else f"{x:.0f}" for x in found]


def compare(row, also):
    """A line for each peer, or for the fastest of a peer's methods. Gives whether all the answers agree."""
    ours, other = measure(row.ours, row.repeats), also and row.newest_jax and measure(row.ours, row.repeats, also)
    found = {side: measure(side, row.repeats) for side in row.peers}
    fastest = {}
    for side in sorted(found, key=lambda side: found[side]["warm"] or found[side]["cold"]):
        fastest.setdefault(side.name.partition(",")[0], side)
    for side in fastest.values():
        theirs = found[side]
        cells = [
            f"{ours['cold']:.2g}" if ours["cold"] < 10 else f"{ours['cold']:.0f}",
            f"{ours['warm']:.2g}" if ours["warm"] else "",
        ]
        cells += [f"{ours['memory']:,.0f}", f"{theirs['memory']:,.0f}", *ratios(ours, theirs)]
        if also and not other:
            cells += "", ""
        elif also:
            cells += ratios(other, measure(side, row.repeats, also) if side.uses_our_jax else theirs)
        line(row.name, side.name, *cells, *(f"{x['answer']:.0f}" for x in (ours, theirs) if row.scored))
    agreed = all(row.agree(own["answer"], x["answer"]) for own in (ours, other or ours) for x in found.values())
    if not agreed:
        print(f"The answers differ: {row.name}", file=sys.stderr)
    return agreed


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--long", action="store_true")
    parser.add_argument("--also")
    options, results = parser.parse_args(), []
    for file in sorted((HERE / "rows").glob("*.py")):
        rows = [
            row
            for row in importlib.import_module(f"rows.{file.stem}").ROWS
            if (options.long or "long" not in row.name)
            and any(word in f"{file.stem} {row.name}" for word in options.words or [""])
        ]
        if rows:
            headings = HEADINGS + ["Second: cold", "Second: warm"] * bool(options.also)
            headings += ["Return", "Peer's return"] * rows[0].scored
            print(f"\n{file.stem}\n")
            line(*headings)
            line("---", "---", *["--:"] * (len(headings) - 2))
        results += [compare(row, options.also) for row in rows]
    sys.exit(not all(results))
