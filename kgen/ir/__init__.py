"""What the stages hand to each other: dtypes, the scalar graph, the tensor graph and symbolic extents."""
