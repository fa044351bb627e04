"""PyTorch models, as graphs of ATen ops. Only `entry` may be imported without PyTorch."""
