"""Passes after fusion: buffers, their offsets in memory, and a schedule for each kernel."""
