"""Converts between the bits in memory and the values that kernels compute with."""

from __future__ import annotations

from tinytrt.ir import dtypes
from tinytrt.ir.dtypes import DType, float32, int8, uint8, uint16, uint32
from tinytrt.kernel.scalar import ScalarOp, const, select

_STORED = {
    dtypes.bool_: uint8,
    dtypes.int4: int8,
    dtypes.float8: uint8,
    dtypes.bfloat16: uint16,
    dtypes.float16: uint16,
}


def stored(dtype: DType) -> DType:
    return _STORED.get(dtype, dtype)


def decode(raw: ScalarOp, dtype: DType) -> ScalarOp:
    match dtype:
        case dtypes.bool_:
            return raw.ne(0)
        case dtypes.int4:
            return raw << 4 >> 4
        case dtypes.float16:
            return raw.view(dtype).to(float32)
        case dtypes.bfloat16:
            return (raw.to(uint32) << 16).view(float32)
        case dtypes.float8:
            bits = raw.to(uint32)
            code = bits & 0x7F
            normal = ((code << 20) + (120 << 23)).view(float32)
            size = select(code < 8, code.to(dtypes.int32).to(float32) * 2.0**-9, normal)
            size = select(code.eq(0x7F), float("nan"), size)
            return (size.view(uint32) | (bits & 0x80) << 24).view(float32)
    return raw


def encode(x: ScalarOp, dtype: DType) -> ScalarOp:
    """Floats round to nearest, with ties to even."""
    match dtype:
        case dtypes.bool_:
            return x.to(uint8)
        case dtypes.int4:
            return x & 0xF
        case dtypes.float16:
            return x.to(dtype).view(uint16)
        case dtypes.bfloat16:
            return select(x.ne(x), 0x7FC0, _drop_bits(x.view(uint32), 16)).to(uint16)
        case dtypes.float8:
            size = abs(x)
            normal = _drop_bits(size.view(uint32), 20) - (120 << 3)
            # Adding 2**14 rounds to a multiple of 2**-9, and leaves that multiple in the low bits.
            subnormal = (size + 2.0**14).view(uint32) - const(2.0**14, float32).view(uint32)
            # The type has no infinity: what rounds past its greatest value, 448, is NaN.
            code = select(size <= 464, select(size < 2.0**-6, subnormal, normal), 0x7F)
            return (code | x.view(uint32) >> 24 & 0x80).to(uint8)
    return x


def _drop_bits(bits: ScalarOp, count: int) -> ScalarOp:
    return (bits + ((1 << count - 1) - 1) + (bits >> count & 1)) >> count
