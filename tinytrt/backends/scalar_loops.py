"""A loop of scalar work, on one thread. Buffers of one element stay in registers as it runs."""

from __future__ import annotations

from tinytrt.ir import dtypes, sizes
from tinytrt.kernel import loops
from tinytrt.kernel.fused import Steps
from tinytrt.kernel.memory import BufferOp
from tinytrt.kernel.point import Schedule


def run_steps(op: Steps, schedule: Schedule) -> None:
    builder, point = schedule.builder, schedule.point()
    scalars = [each for each in builder.pointers if each.size == 1]  # type: ignore[attr-defined]

    def copy(source: BufferOp, destination: BufferOp) -> None:
        builder.emit(loops.Write(destination, builder.emit(loops.Read(source, (), 0)), (), 0))

    def step(number: sizes.Size) -> None:
        for nest in op.body.ops:
            point.at([(op.defines, op.first + number)]).run(nest.body.ops)  # type: ignore[list-item]

    for pointer in scalars:
        memory = builder.pointers[pointer]
        point.values[pointer] = builder.scratch(1, memory.dtype)
        copy(memory, point.values[pointer])
    if op.flag:
        going, done = builder.variable(True, dtypes.bool_), builder.variable(0, dtypes.int32)
        with builder.repeat_while(going):
            step(0)
            builder.set(done, builder.get(done) + 1)
            flag = builder.read(point.values[op.flag[0]], 0)
            builder.set(going, flag & (builder.get(done) < op.axis.extent))
    else:
        for number in builder.range(op.axis.extent):
            step(number)
    for pointer in scalars:
        if builder.pointers[pointer].written:
            copy(point.values[pointer], builder.pointers[pointer])
