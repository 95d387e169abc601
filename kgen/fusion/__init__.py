"""`kgen.fuse`: runs a function on stand-ins for its arrays, and turns what it did into a few kernels."""
