"""Invalidating handles costs the same in any module, and parsing takes linear time."""

import functools
import importlib.util
import statistics

import numpy as np

import tinytrt as tp
from benchmarks import timing
from tinytrt.ir import Module, PassManager

TYPE = "tensor<4xf32>"


def chain(count):
    """Text that is both StableHLO and our first stage. It adds its argument `count` times."""
    ops = "".join(f"%{i + 1} = stablehlo.add %{i}, %0 : {TYPE}\n" for i in range(count))
    return f"func.func @main(%0: {TYPE}) -> {TYPE} {{\n{ops}return %{count} : {TYPE}\n}}"


def invalidation(module):
    """The time of running an empty pipeline while three handles are alive."""
    ops = module.body.operations[0].regions[0].blocks[0].operations
    handles = [ops[0], ops[len(ops) // 2], ops[-1]]
    del ops
    seconds = timing.seconds(functools.partial(PassManager().run, module.operation))
    assert all("stale" in repr(handle) for handle in handles)
    return seconds


def readers():
    found = {"Module.parse": Module.parse, "from_stablehlo": tp.from_stablehlo}
    if importlib.util.find_spec("jax"):
        from jax.extend.mlir import ir
        from jax.interpreters.mlir import make_ir_context

        found["MLIR, in C++"] = functools.partial(ir.Module.parse, context=make_ir_context())
    return found


def main():
    print(timing.machine())
    assert tp.from_stablehlo(chain(100))(np.ones(4, np.float32)).tolist() == [101] * 4
    modules = [Module.parse(chain(count)) for count in (100, 100_000)]
    rounds = [list(map(invalidation, modules)) for _ in range(2000)]  # In turns, against drift.
    small, large = (1e6 * statistics.median(times) for times in zip(*rounds, strict=True))
    print(f"Invalidating three handles: {small:.1f} µs among 100 ops, {large:.1f} among 100,000")
    del modules
    for name, read in readers().items():
        for count in (1000, 10_000, 100_000):
            once = functools.partial(read, chain(count))
            best = min(timing.seconds(once) for _ in range(1 if count > 10_000 else 3))
            print(f"{name}, {count:,} ops: {1e6 * best / count:.1f} µs an op")


if __name__ == "__main__":
    main()
