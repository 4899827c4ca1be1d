"""Ways of running a solver: precision, compilation, blocks, chunks and devices."""
