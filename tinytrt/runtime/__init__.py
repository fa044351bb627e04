"""Devices, memory, streams, DLPack and the kernel cache."""
