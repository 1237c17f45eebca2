"""An MDP or logged transitions from the arrays of a `.npz` file. Nothing is unpickled."""

import math
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.lib import format as npy

from optics.wording import some
from systems.data.columns import endings
from systems.data.dataset import Dataset
from systems.data.reading.headings import roles, words
from systems.finite.layouts import Matrix
from systems.finite.mdp import MDP
from systems.finite.outcomes import check_size
from systems.naming import NAMES

MOST_BYTES = 2 * 10**9
MOST_NUMBERS = 25 * 10**7
"""Both count what the arrays unpack to."""

TRANSITIONS = "transitions", "transition", "probabilities", "P", "Q", "T"
REWARDS = "rewards", "reward", "R"


class Archive:
    """Arrays by name, in any letter case. Each one's size is checked before it is unpacked."""

    def __init__(self, zipped: zipfile.ZipFile) -> None:
        self._zipped, self._numbers = zipped, 0
        self._members = {x.filename.removesuffix(".npy").casefold(): x for x in zipped.infolist()}
        self.names = [name.removesuffix(".npy") for name in zipped.namelist()]
        if (size := sum(member.file_size for member in zipped.infolist())) > MOST_BYTES:
            raise ValueError(f"the arrays unpack to {size:,} bytes; the limit is {MOST_BYTES:,}")

    def find(self, *names: str) -> str | None:
        return next((name for name in names if name.casefold() in self._members), None)

    def array(self, *names: str) -> np.ndarray:
        """The first of these that is there."""
        if (name := self.find(*names)) is None:
            raise ValueError(f"there is no array {names[0]!r}; the arrays are {some(self.names, 20) or 'none'}")
        member = self._members[name.casefold()]
        with self._zipped.open(member) as file:
            header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
            shape, _, dtype = header(file)
            if dtype.hasobject:
                raise ValueError(
                    f"{name!r} holds pickled objects, which are never loaded; save names as an array of str, "
                    "and a sparse matrix as data, indices and indptr"
                )
            if math.prod(shape) * dtype.itemsize > member.file_size:
                raise ValueError(f"{name!r} is cut short of its shape {shape}")
            self._numbers += math.prod(max(1, length) for length in shape)
            if self._numbers > MOST_NUMBERS:
                raise ValueError(
                    f"{name!r} is shaped {shape}, and the limit for all the arrays is {MOST_NUMBERS:,} numbers"
                )
            file.seek(0)
            return npy.read_array(file, allow_pickle=False)


@contextmanager
def opened(path: Path) -> Iterator[Archive]:
    try:
        with zipfile.ZipFile(path) as zipped:
            yield Archive(zipped)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, TokenError) as error:
        raise ValueError(f"this is not a whole .npz file, as numpy.savez writes: {error}") from None


def is_model(archive: Archive) -> bool:
    found = roles(archive.names, {}).keys()
    logged = {"state", "action"} <= found and not archive.find(*TRANSITIONS, "data")
    return not (logged or "next state" in found or archive.find("observations"))


def model(archive: Archive, given: dict[str, object]) -> MDP:
    optional = "start", "terminal", "time_limit", "state_names", "action_names"
    settings = {name: archive.array(name)[()] for name in optional if archive.find(name)} | given
    pairs = archive.find("s_indices", "a_indices")
    sparse = not archive.find(*TRANSITIONS) and archive.find("data")
    transitions, rewards = _sparse(archive) if sparse else archive.array(*TRANSITIONS), archive.array(*REWARDS)
    if pairs:
        return MDP.from_pairs(rewards, transitions, archive.array("s_indices"), archive.array("a_indices"), **settings)
    return MDP.from_arrays(transitions, rewards, **settings)


def _sparse(archive: Archive) -> Matrix:
    """A matrix from its arrays, named as `scipy.sparse.save_npz` names them."""
    from scipy import sparse

    shape = archive.array("shape")
    if shape.shape != (2,) or shape.dtype.kind not in "iu" or shape.min() < 1:
        raise ValueError(f"shape must be the numbers of rows and columns of the transitions, found {shape}")
    rows, states = shape.tolist()
    check_size(states, -(-rows // states))
    form = str(archive.array("format").astype(str)) if archive.find("format") else None
    if form not in (None, "csr", "csc", "coo"):
        raise ValueError(f"a sparse matrix must be saved as csr, csc or coo, found {form!r}")
    names = ("row", "col") if archive.find("row") else ("indices", "indptr")
    data, indices = archive.array("data"), (archive.array(names[0]), archive.array(names[1]))
    if any(index.dtype.kind not in "iu" for index in indices):
        raise ValueError(f"{' and '.join(names)} must be integers")
    try:
        if archive.find("row"):
            return sparse.coo_array((data, indices), (rows, states))
        matrix = (sparse.csc_array if form == "csc" else sparse.csr_array)((data, *indices), (rows, states))
        matrix.check_format(full_check=True)
    except ValueError as error:
        raise ValueError(f"data, {' and '.join(names)} are not a matrix shaped {(rows, states)}: {error}") from None
    return matrix


def log(archive: Archive, given: dict[str, Any]) -> Dataset:
    found = {role: archive.names[places[0]] for role, places in roles(archive.names, {}).items() if len(places) == 1}
    needed = {"state": "observations", "action": "actions", "reward": "rewards"}
    flags = {role: archive.array(found[role]) for role in ("terminated", "truncated", "done") if role in found}
    if "next state" in found or not flags or any("next" in words(name) for name in archive.names):
        needed["next state"] = "next_observations"
    arrays = [archive.array(found.get(role, name)) for role, name in needed.items()]
    settings: dict[str, Any] = {name: archive.array(name) for name in NAMES if archive.find(name)}
    settings["terminated"], settings["truncated"] = endings(len(np.atleast_1d(arrays[2])), **flags)
    return Dataset.from_arrays(*arrays, **settings | given)
