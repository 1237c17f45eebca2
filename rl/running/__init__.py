"""Training, evaluating and saving."""
