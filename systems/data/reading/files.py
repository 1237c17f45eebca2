"""Which reader a path needs, and what that reader takes."""

import os
from pathlib import Path
from typing import Any

from systems.data.dataset import Dataset
from systems.finite.mdp import MDP

TABLES = ".csv", ".tsv", ".txt", ".xlsx"

READING = ["columns", "decimal", "encoding", "exact_names", "sheet"]

SETTINGS = {
    (MDP, ".csv"): ["start", "terminal", "time_limit", *READING],
    (Dataset, ".csv"): ["system", "terminal", "dead_end", *READING],
    (MDP, ".npz"): ["start", "terminal", "time_limit", "state_names", "action_names"],
    (Dataset, ".npz"): ["system", "spaces", "dead_end", "state_names", "action_names"],
    (Dataset, "minari"): ["system", "dead_end"],
}


def read(path: str | os.PathLike[str], **given: object) -> MDP | Dataset:
    """The MDP or the logged experience in a table, a `.npz` file or the folder of a Minari dataset.

    A table is an MDP if it has probabilities, and a `.npz` file if it has transitions.
    """
    return read_as(None, _form(path), path, given)


def settings(path: str | os.PathLike[str]) -> list[str]:
    """The keywords that `read` takes for a path of this form. Some are for an MDP only, and some for a log."""
    found = _form(path)
    return list(dict.fromkeys(name for (_, form), names in SETTINGS.items() if form == found for name in names))


def read_as(kind: type | None, form: str, path: str | os.PathLike[str], given: dict[str, Any]) -> Any:
    """A system of this kind, or of either if that is None. Every refusal starts with the path."""
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"path must be the name of a file, found {type(path).__name__}")
    file = Path(path).expanduser()
    if form != "minari" and not file.is_file():
        raise FileNotFoundError(f"there is no file {str(path)!r}")
    try:
        if form == ".csv":
            from systems.data.reading import tables

            sheet = tables.opened(file, given)
            kind = kind or (MDP if tables.is_model(sheet) else Dataset)
            _check(kind, form, given)
            rest = {name: value for name, value in given.items() if name not in READING}
            return (tables.model if kind is MDP else tables.log)(sheet, given.get("exact_names", False), **rest)
        if form == ".npz":
            from systems.data.reading import archives

            with archives.opened(file) as archive:
                kind = kind or (MDP if archives.is_model(archive) else Dataset)
                _check(kind, form, given)
                return (archives.model if kind is MDP else archives.log)(archive, given)
        _check(Dataset, form, given)
        return Dataset.from_minari(file, **given)
    except (ValueError, TypeError) as error:
        raise (ValueError if isinstance(error, ValueError) else TypeError)(f"{os.fspath(path)}: {error}") from None


def _form(path: str | os.PathLike[str]) -> str:
    file = Path(path).expanduser()
    if file.is_dir():
        return "minari"
    if file.suffix.lower() not in (*TABLES, ".npz"):
        raise ValueError(
            f"a data file must end in {', '.join(TABLES)} or .npz, or be the folder of a Minari dataset, "
            f"found {str(path)!r}; save another kind of spreadsheet as .xlsx or CSV"
        )
    return ".npz" if file.suffix.lower() == ".npz" else ".csv"


def _check(kind: type, form: str, given: dict[str, object]) -> None:
    for name in given:
        if name not in SETTINGS[kind, form]:
            what = "an MDP" if kind is MDP else "logged experience"
            raise ValueError(f"{what} has no setting {name!r}; its settings are: {', '.join(SETTINGS[kind, form])}")
