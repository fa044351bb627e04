"""Constant tensors: who owns their memory, and how folded and packed ones are derived."""
