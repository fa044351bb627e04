// Warp-wide instructions. Each is a collective: a function of all lanes' operands at once.
#include <string.h>

#include "scheduler.h"

namespace simulator {
namespace {

struct Shuffle {
  int source_lane;
  uint64_t sent, received;
};

void exchange(void* const operands[WARP_SIZE]) {
  for (int i = 0; i < WARP_SIZE; i++) {
    auto* lane = static_cast<Shuffle*>(operands[i]);
    if (!lane) continue;
    if (auto* source = static_cast<Shuffle*>(operands[lane->source_lane]))
      lane->received = source->sent;
    else  // CUDA leaves the value of an absent lane undefined.
      memset(&lane->received, POISON, sizeof lane->received);
  }
}

void just_wait(void* const[WARP_SIZE]) {}

}  // namespace

void shuffle(unsigned mask, void* value, size_t size, int source_lane) {
  Shuffle operands = {source_lane, 0, 0};
  memcpy(&operands.sent, value, size);
  meet_warp(mask, exchange, &operands);
  memcpy(value, &operands.received, size);
}

}  // namespace simulator

void __syncwarp(unsigned mask) { simulator::meet_warp(mask, simulator::just_wait, nullptr); }
