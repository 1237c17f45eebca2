"""The parts for continuous control of delay systems."""
