"""Processors other than the one that runs the tests."""

import dataclasses
from pathlib import Path

import numpy as np
import pytest

import tinytrt as tp
from tests.models import test_models
from tests.ops import test_math
from tests.support import f32, seeded
from tinytrt.backends import select
from tinytrt.backends.cpu.codegen import jit
from tinytrt.backends.cpu.machine import Machine
from tinytrt.backends.cpu.runtime import pool
from tinytrt.backends.cpu.target import CpuTarget, host
from tinytrt.backends.cuda.codegen.nvrtc import compile_cubin
from tinytrt.compiler import eager

NARROWER = {"avx2": ("haswell", "+avx2,+fma,+f16c"), "sse4.2": ("nehalem", "+sse4.2")}


def everything(dtype):
    """A function with every kind of kernel in it, and its arguments."""
    decoder, conv = seeded(test_models.Decoder(dtype)), seeded(tp.Conv(2, 4, (3, 3)))

    def function(ids, image):
        logits = decoder(ids)
        return tp.topk(logits, 3, -1), tp.cumsum(logits, 1), tp.maxpool(tp.sin(conv(image)), (2, 2))

    return function, [tp.InputInfo((2, (1, 16, 64)), tp.int32), f32(1, 2, (4, 9, 30), 9)]


@pytest.fixture(params=NARROWER)
def narrower(request, monkeypatch):
    if not host().machine.has(request.param):
        pytest.skip(f"this processor lacks {request.param}")
    name, features = NARROWER[request.param]
    machine = dataclasses.replace(host().machine, name=name, features=features)
    monkeypatch.setattr(select, "host", lambda: CpuTarget(machine))
    monkeypatch.setattr(eager, "_programs", type(eager._programs)())
    return machine


@pytest.mark.parametrize("dtype, tolerance", [(tp.float32, 2e-5), (tp.bfloat16, 0.15)])
def test_narrower_vectors_run_a_model(dtype, tolerance, narrower):
    test_models.test_a_plain_decoder_matches_eager_mode_and_numpy(dtype, tolerance, "cpu")
    assert f"<{narrower.lanes} x float>" in tp.lower(tp.abs, args=[f32(64)]).source


def test_float16_needs_its_instructions(narrower):
    total = tp.Tensor([1.5], tp.float16) + 1
    if narrower.has("f16c"):
        assert total.item() == 2.5
    else:
        with pytest.raises(tp.TinyTRTError, match="F16C"):
            total.eval()


@pytest.mark.parametrize("name", ["exp", "tanh", "sin"])
def test_narrower_vectors_do_math(name, narrower):
    test_math.assert_within_4_ulp(name, 10007)


def test_kernels_and_the_pool_compile_for_macos(monkeypatch):
    machine = Machine("arm64-apple-darwin24.0.0", "apple-m1", "")
    monkeypatch.setattr(select, "host", lambda: CpuTarget(machine))
    function, args = everything(tp.float16)
    pool_source = Path(pool.__file__).with_suffix(".ll").read_text()
    for source in (tp.lower(function, args=args).source, pool_source):
        code = jit.compile_object(source, machine)
        assert np.frombuffer(code, "<u4", 2).tolist() == [0xFEEDFACF, 0x0100000C]  # Mach-O, arm64


def test_kernels_compile_for_neon(monkeypatch):
    machine = Machine("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon")
    monkeypatch.setattr(select, "host", lambda: CpuTarget(machine))
    function, args = everything(tp.float16)
    code = jit.compile_object(tp.lower(function, args=args).source, machine)
    assert np.frombuffer(code, "<u2", 1, offset=18) == 183  # ELF's number for AArch64


@pytest.mark.parametrize("architecture", ["sm_75", "sm_80", "sm_90", "sm_120"])
def test_nvrtc_compiles_every_kind_of_kernel(architecture):
    pytest.importorskip("cupy")
    function, args = everything(tp.float16)
    source = tp.lower(function, args=args, target=f"cuda:{architecture}").source
    assert compile_cubin(source, architecture).startswith(b"\x7fELF")
