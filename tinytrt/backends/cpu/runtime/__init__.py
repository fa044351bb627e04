"""Running compiled kernels on the thread pool."""
