"""A scatter whose equal indices are adjacent. One thread applies each run of them, in order."""

from __future__ import annotations

from tinytrt.backends.access import strided
from tinytrt.backends.cuda.schedules.threads import Group
from tinytrt.ir import sizes
from tinytrt.ir.dtypes import bool_, int64
from tinytrt.ir.sizes import Size
from tinytrt.kernel.builder import Builder
from tinytrt.kernel.fused import Grouped, Nest
from tinytrt.kernel.loops import Kernel
from tinytrt.kernel.memory import Bind
from tinytrt.kernel.scalar import Holds, IndexValue, ScalarOp

_THREADS = 256


def suits(nest: Nest) -> bool:
    return any(isinstance(op, Grouped) for loop in nest.loops if loop.axes for op in loop.body.ops)


def schedule(nest: Nest, builder: Builder) -> Kernel:
    """Each update has a thread, which leaves at once unless the update is the first of its run."""
    *outside, each = nest.body.ops
    (along,), ops, axes = each.axes, each.body.ops, [*nest.axes, *each.axes]
    if nest.axes and strided(each.body, nest.axes[-1]) < strided(each.body, along):
        axes[-2:] = along, nest.axes[-1]
    grid, point = Group(builder, _THREADS, 1).grid(axes)
    lookups = max((n for n, op in enumerate(ops, 1) if isinstance(op, Bind)), default=0)
    first, last = point.axes[along], along.extent - 1

    def destination(step: Size) -> ScalarOp:
        at = point.at([(along, step)])
        at.run(ops[:lookups])
        return builder.value(IndexValue(at.place(ops[-1].offset), int64))

    with builder.when(point.guards):
        point.run(outside)
        own, previous = destination(first), destination(sizes.maximum(first - 1, 0))
        going = builder.variable(Holds((-first,)) | previous.ne(own), bool_)
        position = builder.variable(IndexValue(first, int64), int64)
        with builder.repeat_while(going):
            step = builder.bind(builder.get(position), along.extent)
            point.at([(along, step)]).run(ops)
            following = destination(sizes.minimum(step + 1, last))
            builder.set(going, Holds((last - 1 - step,)) & following.eq(own))
            builder.set(position, IndexValue(step + 1, int64))
    return builder.finish("scatter", grid)
