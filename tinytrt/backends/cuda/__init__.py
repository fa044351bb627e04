"""The CUDA back end: generated C++, compiled by NVRTC and launched through CuPy."""
