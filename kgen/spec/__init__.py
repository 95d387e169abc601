"""What an op computes: dtypes, expression graphs and specs. Nothing here knows of C."""
