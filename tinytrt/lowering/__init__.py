"""What compound operations mean, written once on ops for the frontend and every format.

A function here takes ops, sizes and dimension numbers counted from the front, and returns ops. The
caller decodes its own arguments, and applies its own rule for the size of a result. A function that
checks its operands takes the `name` that errors should call it by, or the caller's `Needs`.
"""
