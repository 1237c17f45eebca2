"""Policies, and the boxes that make them of values."""
