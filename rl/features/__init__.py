"""Features: combs that show an agent more than the latest observation."""
