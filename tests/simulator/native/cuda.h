// The part of CUDA C++ that generated kernels use, for the host's compiler.
// Every program parses this file, so it includes no standard header.
#pragma once

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))

using size_t = decltype(sizeof 0);

struct uint3 { unsigned x, y, z; };
struct __align__(8) float2 { float x, y; };
struct __align__(8) uint2 { unsigned x, y; };
struct __align__(16) float4 { float x, y, z, w; };
struct __align__(16) uint4 { unsigned x, y, z, w; };

inline float2 make_float2(float x, float y) { return {x, y}; }
inline uint2 make_uint2(unsigned x, unsigned y) { return {x, y}; }
inline float4 make_float4(float x, float y, float z, float w) { return {x, y, z, w}; }
inline uint4 make_uint4(unsigned x, unsigned y, unsigned z, unsigned w) { return {x, y, z, w}; }

extern uint3 threadIdx, blockIdx, blockDim, gridDim;

// Points where a thread waits for others.

namespace simulator {
int lane();
void shuffle(unsigned mask, void* value, size_t size, int source_lane);
}  // namespace simulator

void __syncthreads(int line = __builtin_LINE());
void __syncwarp(unsigned mask = ~0u);

template <class T>
T __shfl_sync(unsigned mask, T value, int source, int width = 32) {
  int first = simulator::lane() & -width;
  simulator::shuffle(mask, &value, sizeof value, first + (source & (width - 1)));
  return value;
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int flip, int width = 32) {
  int lane = simulator::lane(), source = lane ^ (flip & 31);
  bool in_later_group = source > (lane | (width - 1));
  simulator::shuffle(mask, &value, sizeof value, in_later_group ? lane : source);
  return value;
}

inline unsigned __ballot_sync(unsigned mask, int vote) {
  unsigned votes = unsigned(vote != 0) << simulator::lane();
  for (int flip = 1; flip < 32; flip *= 2) votes |= __shfl_xor_sync(mask, votes, flip);
  return votes & mask;
}

inline int __popc(unsigned bits) {
  int count = 0;
  for (; bits; bits &= bits - 1) ++count;
  return count;
}

// Bit casts.

#define BIT_CAST(name, From, To) \
  inline To name(From x) { return __builtin_bit_cast(To, x); }
BIT_CAST(__int_as_float, int, float)
BIT_CAST(__float_as_int, float, int)
BIT_CAST(__uint_as_float, unsigned, float)
BIT_CAST(__float_as_uint, float, unsigned)
BIT_CAST(__longlong_as_double, long long, double)
BIT_CAST(__double_as_longlong, double, long long)
#undef BIT_CAST

// Math comes from the host's library, whose last bits may differ from a GPU's.

#define UNARY(name)                 \
  extern "C" double name(double);   \
  extern "C" float name##f(float);  \
  inline float name(float x) { return name##f(x); }
UNARY(exp) UNARY(exp2) UNARY(expm1) UNARY(log) UNARY(log2) UNARY(log10) UNARY(log1p)
UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin) UNARY(acos) UNARY(atan)
UNARY(sinh) UNARY(cosh) UNARY(tanh) UNARY(erf) UNARY(erfc) UNARY(sqrt) UNARY(cbrt)
UNARY(floor) UNARY(ceil) UNARY(rint) UNARY(nearbyint) UNARY(round) UNARY(trunc) UNARY(fabs)
#undef UNARY

#define BINARY(name)                       \
  extern "C" double name(double, double);  \
  extern "C" float name##f(float, float);  \
  inline float name(float x, float y) { return name##f(x, y); }
BINARY(pow) BINARY(fmod) BINARY(atan2) BINARY(copysign) BINARY(fmin) BINARY(fmax)
#undef BINARY

extern "C" double fma(double, double, double);
extern "C" float fmaf(float, float, float);
inline float fma(float x, float y, float z) { return fmaf(x, y, z); }

inline float rsqrtf(float x) { return 1 / sqrt(double(x)); }
inline float rsqrt(float x) { return rsqrtf(x); }
inline double rsqrt(double x) { return 1 / sqrt(x); }

inline int abs(int x) { return x < 0 ? -x : x; }
inline long long llabs(long long x) { return x < 0 ? -x : x; }
inline long long abs(long long x) { return llabs(x); }
inline float abs(float x) { return fabsf(x); }
inline double abs(double x) { return fabs(x); }

template <class T> bool isnan(T x) { return __builtin_isnan(x); }
template <class T> bool isinf(T x) { return __builtin_isinf(x); }
template <class T> bool isfinite(T x) { return __builtin_isfinite(x); }

#define MIN_MAX(T)                                    \
  inline T min(T x, T y) { return x < y ? x : y; }    \
  inline T max(T x, T y) { return x < y ? y : x; }
MIN_MAX(int) MIN_MAX(unsigned) MIN_MAX(long long) MIN_MAX(unsigned long long)
#undef MIN_MAX

inline float min(float x, float y) { return fminf(x, y); }
inline float max(float x, float y) { return fmaxf(x, y); }
inline double min(double x, double y) { return fmin(x, y); }
inline double max(double x, double y) { return fmax(x, y); }
