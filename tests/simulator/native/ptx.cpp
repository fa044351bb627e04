// The twins that ptx.h declares. They use arithmetic, since not every host has a half type.
#include "ptx.h"

#include <math.h>

float ptx_f16_to_f32(unsigned short h) {
  int exponent = h >> 10 & 31, fraction = h & 1023;
  float magnitude = exponent == 31  ? (fraction ? NAN : INFINITY)
                    : exponent == 0 ? ldexpf(fraction, -24)
                                    : ldexpf(1024 + fraction, exponent - 25);
  return h >> 15 ? -magnitude : magnitude;
}

// Widening is exact, so this rounds only once.
unsigned short ptx_f32_to_f16(float f) { return ptx_f64_to_f16(f); }

unsigned short ptx_f64_to_f16(double d) {
  if (isnan(d)) return 0x7fff;
  int sign = signbit(d) ? 0x8000 : 0;
  double magnitude = fabs(d);
  if (magnitude >= 65520) return sign | 0x7c00;
  int exponent = magnitude < 0x1p-14 ? -14 : ilogb(magnitude);
  int significand = rint(ldexp(magnitude, 10 - exponent));
  // The significand's leading one, and any carry from rounding, add to the exponent field.
  return sign | (((exponent + 14) << 10) + significand);
}

unsigned ptx_pack_f16(float low, float high) {
  return ptx_f32_to_f16(low) | unsigned(ptx_f32_to_f16(high)) << 16;
}

static unsigned to_bf16(float f) {
  unsigned bits = __builtin_bit_cast(unsigned, f), kept = bits >> 16, dropped = bits & 0xffff;
  return isnan(f) ? 0x7fff : kept + (dropped > 0x8000 || (dropped == 0x8000 && kept & 1));
}

unsigned ptx_pack_bf16(float low, float high) { return to_bf16(low) | to_bf16(high) << 16; }

float ptx_exp2(float x) { return x < -126 ? 0 : exp2f(x); }
