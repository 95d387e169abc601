"""What PyTorch's ATen ops mean, as tensor graphs. Nothing here imports PyTorch."""
