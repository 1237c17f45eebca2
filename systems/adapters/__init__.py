"""Environments from Gymnasium, gymnax and plain functions, and ours as Gymnasium's."""
