"""Fused functions as routines for the C library."""
