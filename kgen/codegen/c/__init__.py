"""The C target: vector code."""
