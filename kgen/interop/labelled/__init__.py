"""Ops on pandas' and xarray's objects: the operands are aligned, the op runs on bare arrays, and labels go back on."""
