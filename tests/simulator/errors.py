"""What the simulator raises. None is a RuntimeError, so code that handles CUDA's errors lets
these through to the test."""


class BuildError(Exception):
    """The source uses something that the simulator cannot run."""


class KernelFault(Exception):
    """A kernel did something that CUDA leaves undefined."""


class Misuse(Exception):
    """A call that the real library would accept, and then get silently wrong."""


class Race(Exception):
    """Two accesses to the same memory, one a write, with nothing to order them."""
