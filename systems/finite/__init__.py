"""Finite MDPs, as known dynamics and as environments."""
