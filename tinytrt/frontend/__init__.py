"""What users call: Tensors, functions, modules and the compiler entry points."""
