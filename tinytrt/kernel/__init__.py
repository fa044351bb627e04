"""What is inside a kernel: scalar ops, fused regions and loops."""
