"""Updates: iterations that emit the parameters and absorb an objective."""
