"""A function once it is fused and bufferized: its steps, and the frame of a call."""
