"""The graph of all the rows: its weights, tiles, Laplacian and coarser levels, and propagation along it."""
