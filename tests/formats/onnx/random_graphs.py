"""Random graphs of loops, branches and sequences on vectors whose sizes change.

`python -m tests.formats.onnx.random_graphs FIRST END` compares those seeds with ONNX Runtime.
"""

import itertools
import random
import sys

import numpy as np

import tinytrt as tp
from tests.formats.onnx.judge import normal, onnxruntime, parse, relative_error

HEADER = """(float[n] x, float[m] z, int64 k) => (y) <int64 zero = {0}, int64 one = {1},
    int64 two = {2}, int64 three = {3}, int64[1] first = {0}, int64[1] second = {1},
    int64[1] last = {-1}, int64[1] end = {999}, float cut = {0.1234}, bool yes = {1}>"""


class Writer:
    """Each method adds nodes to `lines`, and gives the name of a value."""

    def __init__(self, seed):
        self.rng, self.numbers, self.lines = random.Random(seed), itertools.count(), []

    def name(self):
        return f"v{next(self.numbers)}"

    def node(self, op, *inputs):
        self.lines.append(f"{(name := self.name())} = {op}({', '.join(inputs)})")
        return name

    def subgraph(self, inputs, build):
        outer, self.lines = self.lines, []
        outputs = [self.node("Identity", each) for each in build()]
        lines, self.lines = self.lines, outer
        return f"{self.name()} ({inputs}) => ({', '.join(outputs)}) {{ {'  '.join(lines)} }}"

    def flag(self, x):
        if self.rng.random() < 0.5:
            return self.node("Greater", self.node("ReduceSum<keepdims = 0>", x), "cut")
        return self.node("Less", self.node("Size", x), self.rng.choice(["two", "three", "k"]))

    def vector(self, given, depth):
        kinds = [self.plain] * 2 + [self.branch, self.loop, self.collect] * (depth > 0)
        return self.rng.choice(kinds)(given, depth - 1)

    def plain(self, given, depth):
        x, other = given[-1], self.rng.choice(given)
        match self.rng.randrange(6):
            case 0:
                return self.node("Concat<axis = 0>", x, other)
            case 1:
                return self.node("Concat<axis = 0>", self.node("ReduceSum", other), x)
            case 2:
                return self.node("Slice", x, "second", "end")
            case 3:
                return self.node("Compress", x, self.node("Greater", x, "cut"))
            case 4:
                return self.node("Reshape", self.node("Sin", self.node("Squeeze", x)), "last")
        return self.node("Sub", x, self.node("Sin", self.node("ReduceSum", other)))

    def branch(self, given, depth):
        then, otherwise = (self.subgraph("", lambda: [self.vector(given, depth)]) for _ in "ab")
        return self.node(
            f"If<then_branch = {then}, else_branch = {otherwise}>", self.flag(given[-1])
        )

    def loop(self, given, depth):
        i, going, state, last, rows = (self.name() for _ in range(5))

        def step():
            following = self.vector([*given, state], depth)
            row = self.node("Add", self.node("ReduceSum", following), self.node("Cast<to = 1>", i))
            return [self.flag(following) if self.rng.random() < 0.5 else going, following, row]

        body = self.subgraph(f"int64 {i}, bool {going}, float[?] {state}", step)
        limit, condition = self.rng.choice(["k", "three"]), self.rng.choice(["yes", self.flag("x")])
        self.lines.append(
            f"{last}, {rows} = Loop<body = {body}>({limit}, {condition}, {given[-1]})"
        )
        return self.node("Concat<axis = 0>", last, self.node("Reshape", rows, "last"))

    def collect(self, given, depth):
        i, going, items = (self.name() for _ in range(3))

        def step():
            item = self.vector([*given, self.node("SequenceAt", items, i)], depth)
            return [going, self.node("SequenceInsert", items, item, *self.rng.choice([[], [i]]))]

        body = self.subgraph(f"int64 {i}, bool {going}, seq(float[?]) {items}", step)
        start = self.node("SequenceConstruct", given[-1])
        every = self.node(f"Loop<body = {body}>", self.rng.choice(["k", "two"]), "yes", start)
        return self.node("ConcatFromSequence<axis = 0>", every)


def check(seed):
    writer, given = Writer(seed), ["z", "x"]
    given.append(writer.rng.choice([writer.branch, writer.loop, writer.collect])(given, 1))
    proto = parse(f"{HEADER} {{ {'  '.join(writer.lines)}  y = Identity({given[-1]}) }}")
    onnxruntime.set_default_logger_severity(3)
    model, session = tp.from_onnx(proto), onnxruntime.InferenceSession(proto.SerializeToString())
    fast = tp.compile(model, args=model.input_infos(n=(1, 2, 9), m=(0, 2, 9)))
    for n, m, k in [(1, 2, 0), (1, 1, 3), (2, 0, 1), (5, 3, 4), (9, 1, 2)]:
        feeds = {"x": normal(n), "z": normal(m) + 1, "k": np.array(k)}
        assert relative_error(fast(**feeds).numpy(), *session.run(None, feeds)) < 1e-4, (n, m, k)


if __name__ == "__main__":
    for seed in range(*map(int, sys.argv[1:])):
        try:
            check(seed)
        except Exception as error:
            print(f"{seed}: {type(error).__name__}: {error}", flush=True)
