"""The translation of each op of StableHLO and CHLO. It checks those constraints of the spec that
our own type rules assume, since a kernel would otherwise read out of bounds."""

from tinytrt.formats.stablehlo.ops import (  # noqa: F401
    control,
    elementwise,
    indexing,
    products,
    reductions,
    shapes,
    sorting,
    targets,
)
