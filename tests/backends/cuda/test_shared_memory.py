"""The two passes over shared memory, on kernels that are written by hand."""

import itertools
import random
import re

import numpy as np
import pytest

from tinytrt.backends.cuda.codegen import cpp
from tinytrt.ir import sizes
from tinytrt.ir.core import Block
from tinytrt.ir.dtypes import float32, uint8
from tinytrt.ir.errors import VerifyError
from tinytrt.ir.function import Module
from tinytrt.ir.text.parser import parse
from tinytrt.ir.text.printer import to_text
from tinytrt.ir.verifier import verify
from tinytrt.kernel.builder import Builder
from tinytrt.kernel.calls import Address, Call
from tinytrt.kernel.loops import Barrier, Shared
from tinytrt.kernel.scalar import const
from tinytrt.passes.buffers.shared_memory import merge_shared_memory, prune_shared_memory

GRID = sizes.axis("block", 1), sizes.axis("thread", 128)


def kernel_text(body, shared_bytes=0):
    """Expands the shorthand of these tests, in which every buffer holds 128 float32."""
    of = "memref<128xf32>"
    for short, full in [
        (r"%(\w+) = shared at (\d+)", rf'%\1 = kernel.shared label = "\1", offset = \2 : {of}'),
        (r"%(\w+) = shared$", rf'%\1 = kernel.shared label = "\1" : {of}'),
        (r"= read (%\w+)", r"= kernel.read \1, offset = $thread : f32"),
        (r"write (%\w+, %\w+)", rf"kernel.write \1, offset = $thread : {of}, f32"),
        (r"= address (%\w+)", rf"= kernel.address \1, offset = 1 : ({of}) -> {of}"),
        (r"call (%\w+)", rf'kernel.call \1, function = "work" : {of}'),
        (r"= shuffle (%\w+)", r"= kernel.shuffle \1, distance = 1 : f32"),
        (r"= square (%\w+)", r'= scalar.apply \1, \1, function = "mul" : f32'),
        (r"\bloop \{", r"kernel.for axis = $turn < 4 {"),
        (r"\bbarrier", "kernel.barrier"),
    ]:
        body = re.sub(short, full, body, flags=re.M)
    return f"""builtin.module {{
      kernel.func symbol = "k", sizes = [], grid = [$block < 1, $thread < 128],
          shared_bytes = {shared_bytes} (%out: {of} {{kernel.written = true}}) {{
        %one = scalar.constant value = dense<1.0> : f32
        kernel.write %out, %one, offset = $thread : {of}, f32
        {body}
      }}
    }}"""


def assert_rewrites(run, before, after, shared_bytes=0):
    module = parse(kernel_text(before))
    run(module)
    verify(module)
    assert to_text(module) == to_text(parse(kernel_text(after, shared_bytes)))


def assert_merges(after, shared_bytes):
    """Before, the buffers have no offsets, and the barriers marked as added are not there."""
    before = re.sub(r" at \d+|added barrier", "", after)
    assert_rewrites(merge_shared_memory, before, after.replace("added ", ""), shared_bytes)


def test_a_statement_allocates_before_it_frees():
    after = """
        %A = shared at 0
        %B = shared at 512
        %a = read %A
        write %B, %a
    """
    assert_merges(after, shared_bytes=1024)


@pytest.mark.parametrize("barrier", ["barrier", "added barrier"])
def test_space_is_reused_across_a_barrier(barrier):
    after = f"""
        %A = shared at 0
        %B = shared at 0
        write %A, %one
        %a = read %A
        write %out, %a
        {barrier}
        write %B, %a
    """
    assert_merges(after, shared_bytes=512)


def test_a_barrier_that_a_loop_might_skip_does_not_count():
    after = """
        %A = shared at 0
        %B = shared at 0
        write %A, %one
        loop {
          barrier
        }
        added barrier
        write %B, %one
    """
    assert_merges(after, shared_bytes=512)


def test_a_buffer_that_a_loop_carries_lives_for_the_whole_loop():
    after = """
        %A = shared at 0
        write %A, %one
        loop {
          %a = read %A
          write %A, %a
          barrier
          %B = shared at 512
          write %B, %a
        }
    """
    assert_merges(after, shared_bytes=1024)


def test_a_buffer_that_is_only_passed_on_gets_space():
    assert_merges("%A = shared at 0\n call %A", shared_bytes=512)


def test_a_buffer_lives_as_long_as_a_name_derived_from_it():
    after = """
        %A = shared at 0
        %B = shared at 512
        %name = address %A
        %derived = address %name
        call %name
        barrier
        write %B, %one
        barrier
        call %derived
    """
    assert_merges(after, shared_bytes=1024)


def test_reading_what_is_never_written_is_an_error_that_names_the_buffer():
    module = parse(kernel_text("%A = shared\n %B = shared\n %a = read %A\n write %B, %a"))
    with pytest.raises(VerifyError, match="k reads the shared buffer 'A', but never writes it"):
        prune_shared_memory(module)


def test_stores_that_nothing_reads_go_and_their_side_effects_stay():
    before = """
        %A = shared
        loop {
          %theirs = shuffle %one
          %squared = square %theirs
          write %A, %squared
        }
    """
    assert_rewrites(prune_shared_memory, before, "loop {\n %theirs = shuffle %one\n }")


@pytest.mark.parametrize("use", ["write %A, %one", "%a = read %A"])
def test_passing_an_address_counts_as_reading_and_writing(use):
    text = f"%A = shared\n %name = address %A\n call %name\n {use}"
    assert_rewrites(prune_shared_memory, text, text)


def random_kernel(rng):
    """A kernel, and the buffer behind each name in it."""
    builder = Builder([])
    buffers = [builder.shared(rng.randint(1, 99), rng.choice([uint8, float32])) for _ in range(8)]
    names = {buffer: buffer for buffer in buffers}

    def statements(count, depth):
        for number in range(count):
            # Early statements favour early buffers, so that some lives are short.
            name = rng.choice(list(names)[max(number // 3 - 1, 0) :][:3] or buffers)
            match rng.randrange(6 if depth < 2 else 5):
                case 0:
                    builder.emit(Barrier())
                case 1:
                    builder.emit(Call((name,), "work"))
                case 2 if not depth:
                    names[builder.value(Address(name, 1))] = names[name]
                case 5:
                    for _ in builder.range(2):
                        statements(3, depth + 1)
                case _:
                    other = rng.choice([each for each in names if each.dtype is name.dtype])
                    value = builder.read(other, 0) if rng.random() < 0.3 else const(1, name.dtype)
                    builder.write(name, 0, value)

    statements(24, 0)
    return builder.finish("k", GRID), names


def trace(block, names):
    """The buffers that a run touches, in order, and None for each barrier."""
    for op in block.ops:
        if op.regions:
            yield from [*trace(op.body, names)] * 2
        elif isinstance(op, Barrier):
            yield None
        elif not isinstance(op, Address):
            yield from (names[x] for x in op.operands if x in names)


def test_buffers_that_are_live_together_never_overlap():
    reused = 0
    for seed in range(300):
        kernel, names = random_kernel(random.Random(seed))
        merge_shared_memory(Module(Block((), [kernel])))
        verify(kernel)
        touched = list(trace(kernel.body, names))
        # Between two barriers, threads may be anywhere: what counts is the stretch.
        stretches = np.cumsum([each is None for each in touched])
        lives = {b: stretches[[each is b for each in touched]] for b in touched if b is not None}
        for a, b in itertools.combinations(lives, 2):
            if a.offset < b.offset + b.of.nbytes and b.offset < a.offset + a.of.nbytes:
                assert lives[a].max() < lives[b].min(), seed
                reused += 1
        for buffer in lives:
            assert isinstance(buffer, Shared) and buffer.offset % 16 == 0
            assert buffer.offset + buffer.of.nbytes <= kernel.shared_bytes
    assert reused > 100


def test_the_source_declares_one_dynamic_allocation():
    module = parse(kernel_text("%A = shared\n %B = shared\n %a = read %A\n write %B, %a"))
    merge_shared_memory(module)
    source = cpp.program(module.body.ops)
    assert re.findall(r"\w* ?__shared__", source) == ["extern __shared__"]
    assert re.findall(r"\(shared \+ (\d+)\)", source) == ["0", "512"]
