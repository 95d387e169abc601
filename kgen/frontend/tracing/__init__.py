"""Runs a function on tracers, and keeps the steps that it comes to."""
