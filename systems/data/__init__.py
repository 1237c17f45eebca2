"""Logged experience, and the files that it and MDPs come in."""
