"""The functions on Tensors, by family."""
