"""All that a call of a fused function can get at: finding it, guarding it, and standing in for it."""
