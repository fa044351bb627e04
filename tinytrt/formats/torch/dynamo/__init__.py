"""The `torch.compile` back end. PyTorch finds `backend.compile_graph` by an entry point."""
