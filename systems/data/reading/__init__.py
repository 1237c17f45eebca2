"""MDPs and logged experience from files."""

from systems.data.reading.files import read, read_as, settings

__all__ = ["read", "read_as", "settings"]
