"""The parts that all algorithms are made of."""
