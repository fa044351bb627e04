"""From scheduled kernels to CUDA C++, and on to a cubin."""
