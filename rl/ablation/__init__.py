"""Ablation: variants of a diagram, run on the same seeds and compared."""
