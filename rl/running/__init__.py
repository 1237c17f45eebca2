"""Training, evaluating and solving."""
