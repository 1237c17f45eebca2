"""Controlled delay differential equations."""
