"""From a tensor graph to kernels: what shares one, what is stored, and how each is launched."""
