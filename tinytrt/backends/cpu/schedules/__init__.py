"""How each kind of fused kernel maps to tasks, loops and vector lanes."""
