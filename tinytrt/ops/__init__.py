"""Tensor ops, by family. Each has in one place its type rule, what one element is, its NumPy
oracle, and the samples from which its tests derive."""
