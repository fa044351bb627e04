from tinytrt.lowering.size_math import *  # noqa: F403
