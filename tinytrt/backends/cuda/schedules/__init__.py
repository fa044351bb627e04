"""How each kind of fused kernel maps to blocks, warps and threads."""
