"""Reverse-mode differentiation: a pass over tensor graphs, and what captures and runs those whole."""
