"""Heads: the functions of parameters that are learnt."""
