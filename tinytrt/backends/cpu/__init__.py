"""The CPU back end: LLVM IR with explicit vectors."""
