"""Turns kernels into text, and a catalog into a package on disk."""
