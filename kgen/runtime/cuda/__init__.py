"""Launches kernels on device arrays, through the driver. A call has been checked before it gets here."""
