"""From scheduled kernels to LLVM IR, and on to machine code."""
