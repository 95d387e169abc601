"""Pure functions on dtypes and shapes: which kernel a call needs, and what it gives."""
