"""Random programs, compared across NumPy, level 0, the default level and simulated CUDA.

`python -m tests.fuzz --programs 20000` runs it long.
"""
