"""Quantised ops: a float op between a decode and an encode."""
