"""Checks a call's arrays and runs its kernel on them."""
