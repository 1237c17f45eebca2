"""A log that writes TensorBoard's files."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from optics.extras import require
from rl.running.watching import Log


@contextmanager
def writing(folder: Path | None) -> Iterator[Log | None]:
    """The log for a folder, or None for none."""
    if folder is None:
        yield None
        return
    if folder.exists() and not folder.is_dir():
        raise ValueError(f"--tensorboard must be a folder, but {str(folder)!r} is a file")
    with require("tensorboardX", "tensorboard").SummaryWriter(str(folder.resolve()), flush_secs=5) as writer:

        def log(step: int, values: dict[str, float]) -> None:
            for name, value in values.items():
                writer.add_scalar(name, value, step)

        yield log
