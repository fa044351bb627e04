"""tinytrt on the CPU, beside its peers: `python -m benchmarks.cpu`."""
