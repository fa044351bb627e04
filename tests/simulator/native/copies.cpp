// cp.async. A copy may land at any time until its thread waits for it, so this shows both ends:
// the destination is poisoned at once and at each barrier, and gets its bytes only at the wait.
#include <string.h>

#include <vector>

#include "ptx.h"
#include "scheduler.h"

namespace simulator {
namespace {

constexpr size_t BYTES = 16;

struct Copy {
  void* to;
  const void* from;  // Null for zeros.
  int group;
};

struct Queue {
  std::vector<Copy> copies;
  int committed;  // The number of groups so far. Copies that start now join the next.
};

std::vector<Queue> queues;

void await_all_but(int groups) {
  Queue& queue = queues[thread_number()];
  auto copy = queue.copies.begin();
  for (; copy != queue.copies.end() && copy->group < queue.committed - groups; ++copy)
    copy->from ? memcpy(copy->to, copy->from, BYTES) : memset(copy->to, 0, BYTES);
  queue.copies.erase(queue.copies.begin(), copy);
}

}  // namespace

void reset_copies(int thread_count) { queues.assign(thread_count, {}); }

void disturb_copies() {
  for (const Copy& copy : queues[thread_number()].copies) memset(copy.to, POISON, BYTES);
}

}  // namespace simulator

using namespace simulator;

void ptx_copy_async(void* to, const void* from, bool live) {
  check_shared_access(to, BYTES, true);
  if (live) check_access(from, BYTES, false);
  if (uintptr_t(from) % BYTES) fault("copies from a misaligned address");
  memset(to, POISON, BYTES);
  Queue& queue = queues[thread_number()];
  queue.copies.push_back({to, live ? from : nullptr, queue.committed});
}

void ptx_commit_copies() { queues[thread_number()].committed++; }
void ptx_await_all_but_0(const void*) { await_all_but(0); }
void ptx_await_all_but_1(const void*) { await_all_but(1); }
void ptx_await_all_but_2(const void*) { await_all_but(2); }
