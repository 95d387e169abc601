"""Launches kernels on device arrays, through PyCUDA. A call has been checked before it gets here."""
