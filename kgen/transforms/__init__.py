"""Passes from tensors to tensors, which leave only what the scheduler takes."""
