"""The results of a study as one HTML page."""

from collections.abc import Iterator, Mapping
from html import escape

from matplotlib.figure import Figure

from optics.drawing import Drawing
from rl.ablation.ablation import Ablation
from rl.ablation.comparison import Comparison
from rl.ablation.results import MOST_CHARTED, Results
from rl.ablation.variants import BASE
from rl.reporting.plots import svg
from rl.reporting.tables import Table, number

MOST_DRAWN = 24
MOST_SCORES = 20_000
"""The page shows this many variants' diagrams and seeds' scores. The CSV files have everything."""

STYLE = """
:root { color-scheme: light dark; --ink: #1f2933; --soft: #52606d; --line: #d5dae0; --paper: #fff; --bad: #c0182f }
@media (prefers-color-scheme: dark) {
  :root { --ink: #e4e7eb; --soft: #9aa5b1; --line: #39424c; --paper: #15191e; --bad: #ff8391 }
}
body { font: 15px/1.5 system-ui, sans-serif; color: var(--ink); background: var(--paper);
  max-width: 70rem; margin: 0 auto; padding: 1rem 1rem 3rem; overflow-wrap: anywhere }
h1 { font-size: 1.6rem; line-height: 1.25 } h2 { font-size: 1.2rem; margin: 2.2rem 0 .4rem }
h3, figcaption { font-size: 1rem; font-weight: 600; margin: 1.2rem 0 .3rem }
p, li { color: var(--soft) } ul { padding-left: 1.2rem }
.scroll { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; overflow-wrap: normal }
th, td { padding: .3rem .7rem; text-align: right; white-space: nowrap; border-bottom: 1px solid var(--line) }
thead th { border-bottom-color: var(--soft) } tbody th { font-weight: 400 }
tr > :first-child { text-align: left; padding-left: 0; white-space: normal; min-width: 7rem;
  position: sticky; left: 0; background: var(--paper); overflow-wrap: anywhere }
@media (min-width: 60rem) { tr > :first-child { min-width: 15rem } }
td small { color: var(--soft) } .failed { color: var(--bad); font-weight: 600 }
.charts { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(26rem, 100%), 1fr)); gap: 0 2rem }
figure { margin: 0; min-width: 0 } .charts svg { width: 100%; height: auto }
.scroll > svg { min-width: 36rem }
summary { cursor: pointer; margin: .6rem 0; font-weight: 600 }
"""


def _charts(figures: Mapping[str, Figure]) -> str:
    shown = (f"<figure><figcaption>{escape(k)}</figcaption>{svg(x)}</figure>" for k, x in figures.items())
    return f'<div class="charts">{"".join(shown)}</div>'


def _left_out(count: int, what: str) -> str:
    return f"<p>{count:,} more {what}.</p>" * (count > 0)


def _diagrams(study: Results) -> Iterator[str]:
    yield "<p>Each variant has what differs from the base marked.</p>"
    base = study.diagrams[BASE]
    for i, (name, diagram) in enumerate(list(study.diagrams.items())[:MOST_DRAWN]):
        drawing = diagram.draw(against=None if name == BASE else base)
        picture = f'<div class="scroll">{Drawing(drawing.sheets[:1], repr(diagram)).svg}</div>'
        yield f"<details{' open' * (i < 2)}><summary>{escape(name)}</summary>{picture}</details>"
    yield _left_out(len(study.diagrams) - MOST_DRAWN, "variants are not drawn")


def _seeds(study: Ablation) -> Iterator[str]:
    seeds, failures = study.seeds[: max(1, MOST_SCORES // len(study.outcomes))], study.failures
    for measure, caption in study.captions.items():
        rows = [
            [name, *(number(x, seed in failures[name]) for seed, x in zip(seeds, scores, strict=False))]
            for name, scores in study.scores(measure).items()
        ]
        yield Table(caption, ["seed", *map(str, seeds)], rows).html()
    yield _left_out(len(study.seeds) - len(seeds), "seeds are in seeds.csv")
    spent = [
        [name, *(f"{sum(getattr(x, count) for x in row) / len(row):,.0f}" for count in ("steps", "episodes"))]
        for name, row in study.outcomes.items()
    ]
    yield Table("Training, on average over seeds", ["variant", "steps or sweeps", "episodes"], spent).html()


def _body(study: Ablation | Comparison) -> Iterator[str]:
    systems = {"": study} if isinstance(study, Ablation) else study.studies
    yield study._repr_html_()
    if study.worth():
        yield "<h2>What each part is worth</h2>"
        yield f'<div class="scroll">{study.draw().svg}</div>{_charts(study.worth_figures())}'
    if isinstance(study, Comparison):
        yield "<h2>Over the systems</h2><p>Bars and bands are 95% intervals.</p>"
        yield _charts(study.aggregate_figures())
    for name, each in systems.items():
        yield f"<h2>{escape(name or 'Charts')}</h2>"
        yield from (table.html() for table in each.tables() if name)
        yield (
            "<p>A dot is a seed, and a bar is the mean with its 95% interval. A curve is the mean over seeds, and its "
            "band runs from their 10th to their 90th percentile. It ends where the first seed does."
            + " A dashed line is a yardstick from the table." * bool(each.yardsticks)
            + "</p>"
        )
        yield _charts(each.score_figures())
        yield _left_out(len(each.outcomes) - MOST_CHARTED, "variants are not charted")
    yield from ["<h2>Diagrams</h2>", *_diagrams(study), "<h2>Every seed</h2>"]
    for name, each in systems.items():
        seeds = "".join(_seeds(each))
        yield f"<details><summary>{escape(name)}</summary>{seeds}</details>" if name else seeds


def page(study: Results) -> str:
    assert isinstance(study, Ablation | Comparison)
    title = escape(study.title)
    return "\n".join(
        [
            '<!doctype html><html lang="en"><head><meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f"<title>{title}</title><style>{STYLE}</style></head><body><h1>{title}</h1>",
            *_body(study),
            "</body></html>\n",
        ]
    )
