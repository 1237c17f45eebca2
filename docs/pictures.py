"""Writes the manual's pictures: python docs/pictures.py [NAME ...]

A plot is what its page's own code saves, so the two cannot part. The name "diagrams" stands for every string diagram.
"""

import re
import runpy
import subprocess
import sys
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

from matplotlib.figure import Figure
from PIL import Image

import optics
import rl
import systems
from rl.reporting.demo import hybrid, pendulum, pendulum_panels

DOCS = Path(__file__).resolve().parent


def diagrams():
    step = optics.Lens(abs, max, name="step", dom=["state"], cod=["state"])
    cliff, pole = systems.make("CliffWalking-v1"), systems.make("CartPole-v1")
    q_learning = rl.q_learning(systems.make("Taxi-v4"), step_size=0.5)
    return {
        "lens": step.draw(),
        "return": (step >> step >> optics.Continuation(abs, name="values")).draw(),
        "bellman": rl.bellman(rl.SampledStep(0.9), rl.Max()).draw(),
        "comb": cliff.environment().draw(),
        "q-learning": rl.q_learning(cliff, discount=0.9, step_size=0.1).draw(),
        "hybrid": q_learning.draw(against=hybrid(q_learning), captions=["Q-learning", "hybrid"]),
        "value-iteration": rl.value_iteration(cliff).draw(depth=1),
        "dqn": rl.dqn(pole).draw(depth=1),
        "ppo": rl.ppo(pole).draw(depth=1),
        "sac": rl.sac(systems.make("Pendulum-v1")).draw(depth=1),
        "policy-search": rl.policy_search(pendulum()).draw(depth=1),
    }


def saved_by(page, file):
    """Run the page's blocks until one has saved the file."""
    names, blocks = {}, iter(re.findall(r"```python\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL))
    while not Path(file).exists():
        exec(next(blocks), names)
    return file


def upright():
    figure = Figure((10, 2.8), layout="constrained")
    pendulum_panels(figure.subplots(1, 3), rl.design(pendulum()))
    figure.savefig("pendulum.png", dpi=120)
    return "pendulum.png"


def report():
    page = Path(saved_by("ablation.md", "lake/report.html")).resolve()
    browser = ["chromium", "--headless", "--no-sandbox", "--hide-scrollbars", "--disable-background-networking"]
    shot = ["--window-size=1100,1400", "--screenshot=report.png"]
    subprocess.run([*browser, *shot, page.as_uri()], check=True, capture_output=True)
    return "report.png"


def memory_task():
    runpy.run_path(str(DOCS.parent / "examples" / "memory_task.py"))
    return "memory-task.png"


PLOTS = {
    "pendulum": upright,
    "curves": lambda: saved_by("tutorial.md", "curves.png"),
    "design": lambda: saved_by("design.md", "design.png"),
    "control": lambda: saved_by("control.md", "control.png"),
    "process-fit": lambda: saved_by("process.md", "fit.png"),
    "process-design": lambda: saved_by("process.md", "design.png"),
    "report": report,
    "memory-task": memory_task,
}

if __name__ == "__main__":
    wanted, sys.argv[1:] = sys.argv[1:] or ["diagrams", *PLOTS], []
    for name in wanted:
        if name == "diagrams":
            for stem, drawing in diagrams().items():
                (DOCS / "pictures" / f"{stem}.svg").write_text(drawing.svg + "\n", "utf-8")
        else:
            with TemporaryDirectory() as folder, chdir(folder), Image.open(PLOTS[name]()) as picture:
                small = picture.convert("RGB").quantize(128, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE)
                small.save(DOCS / "pictures" / f"{name}.png", optimize=True)
