// What the scheduler offers to the access checks and to warp-wide instructions.
#pragma once

#include <stdint.h>

#include "cuda.h"

namespace simulator {

constexpr int WARP_SIZE = 32;
constexpr int POISON = 0xff;  // NaN in every float type, and -1 in the signed integers.

// Memory that a kernel may touch. This struct, Order and Launch are mirrored in program.py.
struct Span {
  uintptr_t start;
  size_t size;
  const char* name;

  bool holds(uintptr_t address, size_t bytes) const {
    return bytes <= size && address - start <= size - bytes;
  }
};

enum class Order : int { forward, reverse, shuffled };

struct Launch {
  void (*entry)(const uint64_t* arguments);
  const uint64_t* arguments;
  const Span* spans;
  size_t span_count;
  size_t shared_bytes;
  uint3 grid, block;
  Order order;
  unsigned seed;
};

extern Launch launch;
extern Span shared_span, stack_span;  // Of the running block and thread.

// Ends the launch, and blames the running thread.
[[noreturn, gnu::format(printf, 1, 2)]] void fault(const char* format, ...);

// Faults unless the running thread may touch these bytes, which must be aligned to their size.
void check_access(const void* address, size_t size, bool writes);
void check_shared_access(const void* address, size_t size, bool writes);

int thread_number();

// Forgets the asynchronous copies of the block before.
void reset_copies(int thread_count);
// Poisons the destinations of the running thread's unfinished copies.
void disturb_copies();

// Carries out a warp-wide instruction. A lane that takes no part has null operands.
using Collective = void (*)(void* const operands[WARP_SIZE]);

// Waits for each live lane in `mask` to bring its operands to the same collective, and runs it.
void meet_warp(unsigned mask, Collective collective, void* operands);

}  // namespace simulator
