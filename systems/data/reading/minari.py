"""The episodes of a Minari dataset as transitions."""

import os
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

import numpy as np

from optics.extras import require
from systems.adapters.coding import Coding, action_coding, coding
from systems.data.columns import check_length
from systems.spaces import Discrete

if TYPE_CHECKING:
    from minari import MinariDataset


def transitions(dataset: object) -> tuple[list[np.ndarray], tuple[Coding, Coding]]:
    """The columns that `Dataset.from_arrays` takes, and their codings. T actions and T + 1 observations give T rows."""
    minari = require("minari", "minari")
    if not isinstance(dataset, minari.MinariDataset | str | os.PathLike):
        raise TypeError(f"dataset must be a MinariDataset, the id of a local one or its folder, found {dataset!r}")
    try:
        return _transitions(dataset if isinstance(dataset, minari.MinariDataset) else _local(minari, dataset))
    except (KeyError, AssertionError, NotImplementedError, OSError) as error:
        if isinstance(error, FileNotFoundError):
            raise
        raise ValueError(f"Minari cannot read the dataset, which may be damaged: {error!r}") from error


def _local(minari: ModuleType, name: str | os.PathLike[str]) -> "MinariDataset":
    root = Path(os.environ.get("MINARI_DATASETS_PATH", "~/.minari/datasets")).expanduser()
    places = [place / inner for place in (Path(name).expanduser(), root / name) for inner in ("data", "")]
    folder = next((place for place in places if (place / "metadata.json").is_file()), None)
    if folder is None:
        raise FileNotFoundError(
            f"{str(name)!r} is neither the folder of a Minari dataset, with data/metadata.json, nor an id under "
            f"{str(root)!r}; nothing is downloaded, so fetch it first with `minari download`"
        )
    # Without its spaces, Minari would import and run whatever environment the dataset names.
    metadata = minari.dataset.minari_storage.MinariStorage.read_raw_metadata(folder)
    if not all(key in metadata for key in ("observation_space", "action_space")):
        raise ValueError(
            "the dataset does not state its spaces, so loading it would run the code that it names; "
            "if you trust it, pass minari.load_dataset(id) to Dataset.from_minari"
        )
    check_length(metadata["total_episodes"], 1)
    return minari.MinariDataset(folder)


def _transitions(dataset: "MinariDataset") -> tuple[list[np.ndarray], tuple[Coding, Coding]]:
    seen, taken = coding(dataset.observation_space), action_coding(dataset.action_space)
    width = sum(1 if isinstance(x.space, Discrete) else x.space.size for x in (seen, seen, taken))
    check_length(int(dataset.total_steps), width)
    episodes, steps = [], 0
    for episode in dataset.iterate_episodes():
        check_length(steps := steps + len(episode.rewards), width)
        try:
            observations, actions = seen.encode_all(episode.observations), taken.encode_all(episode.actions)
        except ValueError as error:
            raise ValueError(f"episode {episode.id}: {error}") from None
        if not len(observations) - 1 == len(actions) == len(episode.rewards):
            raise ValueError(
                f"episode {episode.id} has {len(actions)} actions and {len(episode.rewards)} rewards, "
                f"so it must have one more observation, found {len(observations)}"
            )
        if len(actions):
            terminated, truncated = np.array(episode.terminations, bool), np.array(episode.truncations, bool)
            truncated[-1] |= not terminated[-1]
            episodes.append((observations[:-1], actions, episode.rewards, observations[1:], terminated, truncated))
    if not episodes:
        raise ValueError("the dataset has no steps")
    return [np.concatenate(column) for column in zip(*episodes, strict=True)], (seen, taken)
