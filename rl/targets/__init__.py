"""Targets: the Bellman optic, its chains along time, and the values that it ends in."""
