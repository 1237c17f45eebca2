"""The systems that have a name."""
