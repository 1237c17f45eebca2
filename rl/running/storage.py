"""Saved runs. The manual describes the format."""

from __future__ import annotations

import json
import math
import platform
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from optics import Diagram, Snapshot
from optics.files import atomically
from optics.wires import is_key, keyless
from rl.running import migration
from rl.running.budget import Goal, Mark, Seed, Watch
from rl.running.run import Location, Run
from rl.running.setup import Setup
from systems.adapters.host import OpenEpisode

FORMAT, VERSION = "optics-rl run", 2
ARCHIVE, ABOUT, MANIFEST = "run.npz", "run.json", "manifest.json"
PACKAGES = "optics-rl", "jax", "jaxlib", "numpy", "equinox", "optax", "gymnasium"

Manifest = dict[str, Any]


def _leaves(snapshot: Snapshot) -> dict[str, Array]:
    """Each array by its name in the archive, in the order of the pytree."""
    named = {
        f"memory/{path}{jax.tree_util.keystr(place)}": leaf
        for path in sorted(snapshot.memory)
        for place, leaf in jax.tree.leaves_with_path(snapshot.memory[path])
    }
    return named | {"clock.high": snapshot.clock.high, "clock.low": snapshot.clock.low, "stream": snapshot.stream}


def _types(snapshot: Snapshot) -> dict[str, str]:
    return {name: f"{leaf.dtype}{list(leaf.shape)}" for name, leaf in _leaves(snapshot).items()}


def _versions() -> dict[str, str]:
    found = {name: package.version for name in PACKAGES for package in metadata.distributions(name=name)}
    return {"python": platform.python_version(), "backend": jax.default_backend(), **found}


def _progress(state: Seed) -> dict[str, object]:
    episodes = [{"environment": x.source, "seed": x.seed, "answer": x.answer.hex()} for x in state.open]
    counts = {"ticks": state.ticks, "episodes": state.episodes, "failed_at": state.failed_at}
    marks = [[x if math.isfinite(x) else None for x in mark] for mark in state.marks]
    return counts | {"goal": state.goal._asdict(), "open": episodes, "marks": marks}


def check_vacant(path: Location) -> None:
    folder = Path(path)
    if folder.suffix.lower() in (".csv", ".json", ".npz", ".html") and not folder.is_dir():
        raise ValueError(f"a run is saved in a folder, but {str(folder)!r} is named like a file")
    if folder.exists() and not folder.is_dir():
        raise ValueError(f"a run is saved in a folder, but {str(folder)!r} is a file")
    if (folder / ARCHIVE).exists() or (folder / ABOUT).exists():
        raise ValueError(f"{str(folder)!r} already holds a run; resume that one, or choose another folder")


def _check_replaceable(run: Run, folder: Path) -> None:
    if not (folder / ARCHIVE).exists():
        return check_vacant(folder)
    saved = _current(manifest(folder), run.setup)
    if saved["seeds"] != list(run.seeds) or _difference(saved, run.setup, strict=True):
        raise ValueError(f"{str(folder)!r} holds another run; choose another folder, or use run.save(overwrite=True)")
    if any(old["ticks"] > new.ticks for old, new in zip(saved["progress"], run.states, strict=True)):
        raise ValueError(f"{str(folder)!r} holds a later state of this run; load that, or use run.save(overwrite=True)")


def save(run: Run, path: Location, overwrite: bool = False) -> None:
    folder = Path(path)
    if not overwrite:
        _check_replaceable(run, folder)
    about = {"format": FORMAT, "version": VERSION, "settings": run.settings, "seeds": list(run.seeds)}
    about |= {"goal": run.states[0].goal._asdict(), "record": list(run.setup.record), "versions": _versions()}
    about |= {"watch": run.watch and run.watch._asdict(), "defaults": run.defaults, "diagram": run.setup.fingerprint}
    details = {"seconds": run.seconds, "arrays": _types(run.setup.program.shapes)}
    text = json.dumps(about | details | {"progress": [_progress(state) for state in run.states]})
    seeds = [jax.tree.leaves(state.snapshot) for state in run.states]
    folder.mkdir(parents=True, exist_ok=True)
    with atomically(folder / ARCHIVE) as file, zipfile.ZipFile(file, "w") as archive:

        def write(name: str, rows: list[np.ndarray]) -> None:
            """One row after another, so that the stack is never in memory."""
            header = np.lib.format.header_data_from_array_1_0(rows[0])
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                shape = (len(rows), *rows[0].shape)
                np.lib.format.write_array_header_1_0(member, header | {"shape": shape, "fortran_order": False})
                for row in rows:
                    member.write(np.ascontiguousarray(row).reshape(-1).view(np.uint8).data)

        archive.writestr(MANIFEST, text)
        for name, leaves in zip(_leaves(run.setup.program.shapes), zip(*seeds, strict=True), strict=True):
            write(name, [np.asarray(keyless(x)) for x in leaves])
        for seed, state in zip(run.seeds, run.states, strict=True):
            for number, episode in enumerate(state.open):
                write(f"actions/{seed}/{number}", [np.frombuffer(episode.actions[: episode.size], "<u4")])
    with atomically(folder / ABOUT) as file:
        file.write(json.dumps(about, indent=2).encode())
    for left_by_a_kill in folder.glob(f".{ARCHIVE}.*.part"):
        left_by_a_kill.unlink(missing_ok=True)


@contextmanager
def _opened(path: Location) -> Iterator[zipfile.ZipFile]:
    file = Path(path) if Path(path).is_file() else Path(path) / ARCHIVE
    if not file.is_file():
        raise ValueError(f"there is no saved run in {str(path)!r}")
    try:
        with zipfile.ZipFile(file) as archive:
            yield archive
    except (zipfile.BadZipFile, EOFError, KeyError, ValueError, TypeError, NotImplementedError, OSError) as error:
        raise ValueError(f"{str(file)!r} is damaged, cut short or not a saved run: {error}") from error


def manifest(path: Location) -> Manifest:
    """All that is saved but the arrays."""
    with _opened(path) as archive:
        saved = json.loads(archive.read(MANIFEST))
        kind, version = saved["format"], saved["version"]
    if kind != FORMAT or version not in range(1, VERSION + 1):
        raise ValueError(f"{str(path)!r} is a {kind!r} of version {version}, and this release reads up to {VERSION}")
    return {"defaults": version} | saved


def _current(saved: Manifest, setup: Setup) -> Manifest:
    """A manifest in today's terms, with the `members` of the archive that hold its arrays."""
    if saved["version"] == VERSION:
        return saved | {"members": {name: name for name in saved["arrays"]}}
    types = _types(setup.program.shapes)
    members = migration.arrays(saved["arrays"], types)
    arrays = {
        name: kind for name, kind in types.items() if migration.ADDED.search(name) or name.endswith("target.wait")
    }
    arrays |= {name: saved["arrays"][old] for name, old in members.items() if not name.endswith("target.wait")}
    return saved | {
        "members": members,
        "arrays": arrays,
        "diagram": migration.description(saved["diagram"], setup.fingerprint),
    }


def _difference(saved: Manifest, setup: Setup, strict: bool) -> str:
    """The first thing in which the saved diagram differs from this one. A setting that only one has is passed over."""
    comparisons = [(saved["arrays"], _types(setup.program.shapes)), (saved["diagram"], setup.fingerprint)]
    for theirs, ours in comparisons[: 1 + strict]:
        lone = [key for key in theirs.keys() ^ ours if "." not in key or theirs is saved["arrays"]]
        changed = [key for key in theirs if key in ours and theirs[key] != ours[key]]
        # A learner's defaults follow from its system, so a change there is the likelier cause.
        causes = [key for key in changed if theirs is saved["diagram"] and key.startswith("environment")]
        for key in causes + changed + sorted(lone):
            was, now = theirs.get(key, "missing"), ours.get(key, "missing")
            return f"{key.removeprefix('memory/')!r} was {was}, and here is {now}"
    return ""


def load(path: Location, diagram: Diagram, strict: bool = True) -> Run:
    """A saved run, on the diagram that it was trained with. Only numbers and text are read.

    >>> import rl, systems, tempfile
    >>> diagram = rl.value_iteration(systems.make("CliffWalking-v1"))
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     rl.train(diagram, steps=20).save(folder)
    ...     load(folder, diagram).steps.tolist()
    [20]

    Args:
        strict: whether to refuse a diagram whose parts or numbers differ. Its memory must fit in any case.
    """
    return restored(path, diagram, strict, "build it as it was, or pass strict=False to change it on purpose")


def restored(path: Location, diagram: Diagram, strict: bool, remedy: str) -> Run:
    """`remedy` is the advice for a diagram that differs, but whose memory would fit."""
    saved = manifest(path)
    if saved["defaults"] < VERSION and isinstance(diagram, Diagram):
        diagram = migration.as_saved(diagram, saved["diagram"])
    setup = Setup(diagram, tuple(saved["record"]))
    saved = _current(saved, setup)
    if difference := _difference(saved, setup, strict):
        remedy = "" if _difference(saved, setup, False) else f"; {remedy}"
        raise ValueError(f"the run in {str(path)!r} is of another diagram: {difference}{remedy}")
    if not strict and (difference := _difference(saved, setup, True)):
        warnings.warn(f"{difference}, so the saved memory may not give the policy that was saved", stacklevel=3)
    shapes, seeds = setup.program.shapes, tuple(saved["seeds"])
    with _opened(path) as archive:

        def read(name: str) -> np.ndarray:
            with archive.open(f"{name}.npy") as member:
                return np.lib.format.read_array(member, allow_pickle=False)

        def leaves(name: str, kind: Array) -> list[Array | np.ndarray]:
            if name not in saved["members"]:
                return [np.full(kind.shape, kind.dtype == bool, kind.dtype) for _ in seeds]
            array: Any = read(saved["members"][name])
            array = array if saved["version"] == VERSION else migration.converted(name, array)
            if is_key(kind):
                array = jax.random.wrap_key_data(array, impl=jax.random.key_impl(jnp.zeros((), kind.dtype)))
            elif array.dtype.kind == "V":  # NumPy has no name for such types as bfloat16.
                array = array.view(kind.dtype)
            if (array.dtype, array.shape) != (kind.dtype, (len(seeds), *kind.shape)):
                raise ValueError(f"{name} is {array.dtype}, shaped {array.shape}")
            return [array[row, ...] for row in range(len(seeds))]

        def episode(seed: int, number: int, entry: dict[str, Any]) -> OpenEpisode:
            actions = bytearray(read(f"actions/{seed}/{number}").tobytes())
            return OpenEpisode(
                entry["environment"], entry["seed"], actions, len(actions), bytes.fromhex(entry["answer"])
            )

        rows = zip(*(leaves(name, kind) for name, kind in _leaves(shapes).items()), strict=True)
        states = tuple(
            Seed(
                jax.tree.unflatten(jax.tree.structure(shapes), row),
                *(entry["ticks"], entry["episodes"], Goal(**entry["goal"]), entry["failed_at"]),
                tuple(episode(seed, number, opened) for number, opened in enumerate(entry["open"])),
                marks=tuple(Mark._make(math.nan if x is None else x for x in row) for row in entry.get("marks", ())),
            )
            for seed, row, entry in zip(seeds, rows, saved["progress"], strict=True)
        )
        watch = Watch(**saved["watch"]) if saved.get("watch") else None
        return Run(setup, seeds, states, saved["seconds"], saved["settings"], saved["defaults"], watch)
