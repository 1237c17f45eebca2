"""Algorithms: each is a function from a system to a closed diagram."""
