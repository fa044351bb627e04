"""What each op of StableHLO and CHLO becomes. A rule checks the spec's constraints that our own
type rules take on trust, since a kernel would otherwise read out of bounds."""

from tinytrt.formats.stablehlo.ops import (  # noqa: F401
    elementwise,
    indexing,
    products,
    reductions,
    shapes,
    sorting,
    targets,
)
