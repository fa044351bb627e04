"""The command line, and `compare`."""
