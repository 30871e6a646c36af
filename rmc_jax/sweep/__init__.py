"""Grids of runs, comparisons of cells, and their summaries."""
