"""Launching compiled kernels and library calls, one by one or as a graph."""
