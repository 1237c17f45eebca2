"""Running a diagram: resolving its paths, starting it, folding it into a step, and compiling the loop."""
