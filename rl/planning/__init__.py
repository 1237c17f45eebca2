"""The parts that need known dynamics."""
