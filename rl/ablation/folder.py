"""The folder of a study: what it is of, and each job that has finished. Everything in it is JSON."""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax

from optics import Diagram
from optics.files import atomically
from optics.interpreter.fingerprint import fingerprint
from rl.ablation.outcomes import Outcome
from rl.reporting.tables import plain
from rl.running import migration

FORMAT, VERSION = "optics-rl ablation", 2


def _write(path: Path, content: object, indent: int | None = None) -> None:
    with atomically(path) as file:
        file.write(json.dumps(content, indent=indent, allow_nan=False).encode())


def _difference(stored: object, wanted: object, place: str = "") -> str:
    """Where two descriptions first part, in words."""
    if isinstance(stored, dict) and isinstance(wanted, dict):
        key = next(key for key in [*wanted, *stored] if stored.get(key, "absent") != wanted.get(key, "absent"))
        return _difference(stored.get(key, "absent"), wanted.get(key, "absent"), f"{place} {key}".strip())
    return f"{place} is {str(stored):.80} there and {str(wanted):.80} here"


def _variants(stored: object) -> dict[str, dict[str, str]]:
    """The parts of each variant, if this is a study of format 1."""
    if not isinstance(stored, dict) or (stored.get("format"), stored.get("version")) != (FORMAT, 1):
        return {}
    return {name: variant["parts"] for name, variant in stored["variants"].items()}


def _current(stored: Any, study: dict[str, Any]) -> Any:
    """A study of format 1 in today's terms. A setting that only one of the formats has is passed over."""
    if not (old := _variants(stored)) or old.keys() != study["variants"].keys():
        return stored | {"version": VERSION} if old else stored
    variants = {}
    for name, now in study["variants"].items():
        parts = migration.description(old[name], now["parts"])
        lone = {key for key in parts.keys() ^ now["parts"].keys() if "." in key}
        variants[name] = now | {
            "parts": {k: x for k, x in now["parts"].items() if k in lone}
            | {k: x for k, x in parts.items() if k not in lone}
        }
    return stored | {"version": VERSION, "jax": study["jax"], "variants": variants}


def as_stored(path: str | os.PathLike[str], diagrams: Mapping[str, Diagram]) -> dict[str, Diagram]:
    """The diagrams with the settings of the study in `path`, if that is of an earlier release."""
    manifest = Path(path) / "study.json"
    old = _variants(Folder._read(manifest, "choose another folder")) if manifest.is_file() else {}
    return {
        name: migration.as_saved(diagram, old[name]) if name in old else diagram for name, diagram in diagrams.items()
    }


class Folder:
    """Claims `path` for this study, or opens it if it already holds this very study."""

    def __init__(
        self, path: str | os.PathLike[str], diagrams: Mapping[str, Diagram], settings: Mapping[str, object]
    ) -> None:
        self.path, self._names = Path(path), list(diagrams)
        study: dict[str, Any] = {"format": FORMAT, "version": VERSION, **settings}
        study |= {"jax": jax.__version__, "x64": jax.enable_x64.value, "names": self._names}
        study["variants"] = {name: {"diagram": repr(d), "parts": fingerprint(d)} for name, d in diagrams.items()}
        manifest = self.path / "study.json"
        if manifest.is_file():
            stored = self._read(manifest, "choose another folder")
            if (current := _current(stored, study)) != study:
                raise ValueError(f"out={str(path)!r} holds another study: {_difference(current, study)}")
            study = stored
        elif self.path.is_file() or any(not x.match(".study.json.*.part") for x in self.path.glob("*")):
            raise ValueError(
                f"out must be a new folder, an empty one or this study's, but {str(path)!r} has other data"
            )
        else:
            self.path.mkdir(parents=True, exist_ok=True)
            _write(manifest, study, indent=1)
        self._id = hashlib.sha256(json.dumps(study, sort_keys=True).encode()).hexdigest()
        (self.path / "jobs").mkdir(exist_ok=True)

    @staticmethod
    def _read(path: Path, remedy: str) -> Any:
        try:
            return json.loads(path.read_bytes())
        except ValueError as error:
            raise ValueError(f"{str(path)!r} is damaged ({error}); {remedy}") from None

    def finished(self) -> Iterator[tuple[str, list[Outcome]]]:
        for path in sorted(self.path.glob("jobs/[0-9]*-[0-9]*.json")):
            job = self._read(path, "delete it to run that job again")
            try:
                ours = job["study"] == self._id and job["variant"] in self._names
                found = [Outcome.from_json(outcome) for outcome in job["outcomes"]]
            except (KeyError, TypeError, ValueError, AttributeError):
                ours = False
            if not ours:
                raise ValueError(f"{str(path)!r} is no job of this study; move it away")
            yield job["variant"], found

    def store(self, variant: str, outcomes: list[Outcome]) -> None:
        job = {"study": self._id, "variant": variant, "outcomes": plain(outcomes)}
        _write(self.path / "jobs" / f"{self._names.index(variant)}-{outcomes[0].seed}.json", job)
