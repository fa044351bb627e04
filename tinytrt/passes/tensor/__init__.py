"""Passes on tensor ops, before fusion."""
