"""What NumPy's functions mean, as tensor graphs."""
