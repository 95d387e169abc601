"""PyTorch's autograd, and calls within torch.compile."""
