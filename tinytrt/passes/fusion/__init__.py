"""Turns tensor ops into kernels. `sweep` decides what fuses; start reading there."""
