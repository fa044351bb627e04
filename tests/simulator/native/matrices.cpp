// ldmatrix and mma, from the PTX manual's "Warp-level matrix load instruction: ldmatrix",
// "Matrix Fragments for mma.m16n8k16 with floating point type" and "Matrix Fragments for
// mma.m16n8k32". The names are the manual's.
#include "ptx.h"
#include "scheduler.h"

namespace simulator {
namespace {

int group_id(int lane) { return lane >> 2; }
int thread_id_in_group(int lane) { return lane % 4; }

template <class Operands>
Operands& of_lane(void* const operands[WARP_SIZE], int lane) {
  return *static_cast<Operands*>(operands[lane]);
}

// These instructions are `.aligned`: the whole warp must come.
template <class Operands>
bool whole_warp(void* const operands[WARP_SIZE]) {
  for (int lane = 0; lane < WARP_SIZE; lane++)
    if (!operands[lane]) return false;
  for (int lane = 0; lane < WARP_SIZE; lane++) of_lane<Operands>(operands, lane).done = true;
  return true;
}

template <class Operands>
void run(Collective collective, Operands operands) {
  meet_warp(~0u, collective, &operands);
  if (!operands.done) fault("runs a matrix instruction without its whole warp");
}

struct Load {
  unsigned* to;
  const unsigned short* row;
  bool done;
};

// Lanes 8m to 8m + 7 give the rows of matrix m. Four consecutive lanes receive one of its rows,
// or with `.trans`, one of its columns.
template <bool transposed>
void load(void* const operands[WARP_SIZE]) {
  if (!whole_warp<Load>(operands)) return;
  for (int lane = 0; lane < WARP_SIZE; lane++)
    for (int matrix = 0; matrix < 4; matrix++) {
      auto element = [&](int i) -> unsigned {
        int line = group_id(lane), along = thread_id_in_group(lane) * 2 + i;
        int row = transposed ? along : line, column = transposed ? line : along;
        return of_lane<Load>(operands, matrix * 8 + row).row[column];
      };
      of_lane<Load>(operands, lane).to[matrix] = element(0) | element(1) << 16;
    }
}

template <class Sum>
struct Multiply {
  Sum* c;
  const unsigned *a, *b;
  bool done;
};

float bf16_to_f32(unsigned short h) { return __uint_as_float(unsigned(h) << 16); }

float s8_to_f32(unsigned char byte) { return static_cast<signed char>(byte); }

float e4m3_to_f32(unsigned char byte) {
  int exponent = byte >> 3 & 15, fraction = byte & 7;
  float magnitude = (exponent ? (8 + fraction) << (exponent - 1) : fraction) * 0x1p-9f;
  if ((byte & 127) == 127) magnitude = __builtin_nanf("");
  return byte >> 7 ? -magnitude : magnitude;
}

void add(float& total, double sum) { total += sum; }
// Without `.satfinite`, the sum wraps.
void add(int& total, double sum) { total = unsigned(total) + int(sum); }

template <class Sum, int depth>
void accumulate(void* const operands[WARP_SIZE], float (&a)[16][depth], float (&b)[depth][8]) {
  for (int lane = 0; lane < WARP_SIZE; lane++)
    for (int i = 0; i < 4; i++) {
      int row = group_id(lane) + (i >= 2 ? 8 : 0), column = thread_id_in_group(lane) * 2 + (i & 1);
      double sum = 0;
      for (int k = 0; k < depth; k++) sum += double(a[row][k]) * b[k][column];
      add(of_lane<Multiply<Sum>>(operands, lane).c[i], sum);
    }
}

template <float widen(unsigned short)>
void multiply(void* const operands[WARP_SIZE]) {
  if (!whole_warp<Multiply<float>>(operands)) return;
  auto element = [](const unsigned* fragment, int i) { return widen(fragment[i / 2] >> i % 2 * 16); };
  float a[16][16], b[16][8];
  for (int lane = 0; lane < WARP_SIZE; lane++) {
    const auto& held = of_lane<Multiply<float>>(operands, lane);
    int group = group_id(lane), thread = thread_id_in_group(lane);
    for (int i = 0; i < 8; i++) {
      int row = i < 2 || (4 <= i && i < 6) ? group : group + 8;
      a[row][thread * 2 + (i & 1) + (i >= 4 ? 8 : 0)] = element(held.a, i);
    }
    for (int i = 0; i < 4; i++)
      b[thread * 2 + (i & 1) + (i >= 2 ? 8 : 0)][group] = element(held.b, i);
  }
  accumulate<float>(operands, a, b);
}

template <class Sum, float widen(unsigned char)>
void multiply_bytes(void* const operands[WARP_SIZE]) {
  if (!whole_warp<Multiply<Sum>>(operands)) return;
  auto element = [](const unsigned* fragment, int i) { return widen(fragment[i / 4] >> i % 4 * 8); };
  float a[16][32], b[32][8];
  for (int lane = 0; lane < WARP_SIZE; lane++) {
    const auto& held = of_lane<Multiply<Sum>>(operands, lane);
    int group = group_id(lane), thread = thread_id_in_group(lane);
    for (int i = 0; i < 16; i++) {
      int row = i < 4 || (8 <= i && i < 12) ? group : group + 8;
      a[row][thread * 4 + (i & 3) + (i >= 8 ? 16 : 0)] = element(held.a, i);
    }
    for (int i = 0; i < 8; i++)
      b[thread * 4 + (i & 3) + (i >= 4 ? 16 : 0)][group] = element(held.b, i);
  }
  accumulate<Sum>(operands, a, b);
}

}  // namespace
}  // namespace simulator

using namespace simulator;

void ptx_ldmatrix(unsigned* to, const void* row) {
  check_shared_access(row, 16, false);
  run(load<false>, Load{to, static_cast<const unsigned short*>(row)});
}

void ptx_ldmatrix_transposed(unsigned* to, const void* row) {
  check_shared_access(row, 16, false);
  run(load<true>, Load{to, static_cast<const unsigned short*>(row)});
}

void ptx_mma_f16(float* c, const unsigned* a, const unsigned* b) {
  run(multiply<ptx_f16_to_f32>, Multiply<float>{c, a, b});
}

void ptx_mma_bf16(float* c, const unsigned* a, const unsigned* b) {
  run(multiply<bf16_to_f32>, Multiply<float>{c, a, b});
}

void ptx_mma_i8(int* c, const unsigned* a, const unsigned* b) {
  run(multiply_bytes<int, s8_to_f32>, Multiply<int>{c, a, b});
}

void ptx_mma_f8E4M3FN(float* c, const unsigned* a, const unsigned* b) {
  run(multiply_bytes<float, e4m3_to_f32>, Multiply<float>{c, a, b});
}
