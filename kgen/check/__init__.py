"""`kgen check`: tests a spec's laws, and its kernels against NumPy."""
