"""Pieces of the messages and tables that people read."""

from collections.abc import Sequence


def printable(text: str) -> str:
    r"""One line that does nothing but show itself.

    >>> print(printable("a\n\x1b[0mε"))
    a\n\x1b[0mε
    """
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def some(items: Sequence[object], most: int = 8) -> str:
    """The start of a list, for a message."""
    return ", ".join(map(str, items[:most])) + (f" and {len(items) - most:,} more" if len(items) > most else "")


def counted(count: int, noun: str) -> str:
    """
    >>> counted(1, "state"), counted(2000, "state")
    ('1 state', '2,000 states')
    """
    return f"{count:,} {noun}{'s' * (count != 1)}"
