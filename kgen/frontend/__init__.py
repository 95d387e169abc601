"""From a call to a tensor graph: the ops' own checks, and the tracer for NumPy code."""
