"""Turns text into binaries, and keeps them."""
