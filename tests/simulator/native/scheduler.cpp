// Runs a grid block by block. Each thread is a fiber that runs until it has to wait.
#include "scheduler.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "fiber.h"

uint3 threadIdx, blockIdx, blockDim, gridDim;
alignas(1024) unsigned char simulator_shared[227 << 10];

namespace simulator {

Launch launch;
Span shared_span, stack_span;

namespace {

constexpr int MAX_THREADS = 1024;

template <class T>
struct Pile {
  T* items[MAX_THREADS];
  int count;

  void push(T* item) { items[count++] = item; }
  T* pop() { return items[--count]; }
};

struct Fiber {
  Context context;
  char* stack;
};

enum class State { ready, at_barrier, at_collective, exited };

struct Thread {
  uint3 index;
  State state;
  Fiber* fiber;  // Null until the thread first runs.
  int barrier_line;
  unsigned mask;
  Collective collective;
  void* operands;
};

struct Warp { unsigned live, waiting; };  // One bit a lane.

Thread threads[MAX_THREADS];
Warp warps[MAX_THREADS / WARP_SIZE];
int thread_count;
Thread* running;
Pile<Thread> ready;

// A thread that never waits hands its fiber to the next, so such kernels stay on one warm stack.
Fiber fibers[MAX_THREADS];
int fiber_count;
Pile<Fiber> idle;

Context scheduler;
char report[512];  // Empty until something goes wrong.
uint64_t random_state;

uint64_t random_below(uint32_t limit) {
  random_state = random_state * 6364136223846793005u + 1442695040888963407u;
  return (random_state >> 32) * limit >> 32;
}

uint3 unflatten(uint64_t number, uint3 size) {
  return {unsigned(number % size.x), unsigned(number / size.x % size.y),
          unsigned(number / size.x / size.y)};
}

// Orders the threads that were pushed, lowest first, since the pile held `base` of them.
void arrange_ready(int base) {
  Thread** group = ready.items + base;
  int count = ready.count - base;
  auto swap = [&](int i, int j) {
    Thread* held = group[i];
    group[i] = group[j];
    group[j] = held;
  };
  if (launch.order == Order::forward)
    for (int i = 0; i < count / 2; i++) swap(i, count - 1 - i);
  if (launch.order == Order::shuffled)
    for (int i = 1; i < count; i++) swap(i, random_below(i + 1));
}

void make_ready(Thread& thread) {
  thread.state = State::ready;
  ready.push(&thread);
}

void suspend(State state) {
  running->state = state;
  switch_context(&running->fiber->context, &scheduler);
}

[[noreturn]] void run_threads() {
  for (;;) {
    launch.entry(launch.arguments);
    suspend(State::exited);
  }
}

Fiber* take_fiber() {
  if (idle.count) return idle.pop();
  Fiber& fiber = fibers[fiber_count];
  if (!fiber.stack && !(fiber.stack = map_stack())) return nullptr;
  // Staggered, or the tops of all stacks would compete for the same cache sets.
  size_t size = STACK_BYTES - fiber_count++ % 16 * 256;
  start_context(&fiber.context, fiber.stack, size, run_threads);
  return &fiber;
}

// Runs the collective at which `lane` waits, if all its partners have come. They go on top of
// the pile, so one warp runs far ahead of the others, as it may on a GPU.
void release_lanes(Warp& warp, Thread* lanes, int lane) {
  const Thread& first = lanes[lane];
  unsigned group = first.mask & warp.live;
  if (group & ~warp.waiting) return;
  void* operands[WARP_SIZE] = {};
  for (int i = 0; i < WARP_SIZE; i++) {
    if (!(group >> i & 1)) continue;
    if (lanes[i].mask != first.mask || lanes[i].collective != first.collective) return;
    operands[i] = lanes[i].operands;
  }
  first.collective(operands);
  warp.waiting &= ~group;
  int base = ready.count;
  for (int i = 0; i < WARP_SIZE; i++)
    if (group >> i & 1) make_ready(lanes[i]);
  arrange_ready(base);
}

void resume(Thread& thread) {
  if (!thread.fiber && !(thread.fiber = take_fiber())) {
    strcpy(report, "the host has no memory for another stack");
    return;
  }
  running = &thread;
  threadIdx = thread.index;
  stack_span = {uintptr_t(thread.fiber->stack), STACK_BYTES, "local memory"};
  switch_context(&scheduler, &thread.fiber->context);
  if (*report) return;

  int number = &thread - threads, lane = number % WARP_SIZE;
  Warp& warp = warps[number / WARP_SIZE];
  Thread* lanes = &thread - lane;
  if (thread.state == State::at_collective) {
    warp.waiting |= 1u << lane;
    release_lanes(warp, lanes, lane);
  } else if (thread.state == State::exited) {
    idle.push(thread.fiber);
    warp.live &= ~(1u << lane);
    // Collectives do not wait for lanes that have exited.
    for (int i = 0; warp.waiting && i < WARP_SIZE; i++)
      if (warp.waiting >> i & 1) release_lanes(warp, lanes, i);
  }
}

void describe(const Thread& thread, char (&text)[96]) {
  int number = &thread - threads;
  if (thread.state == State::at_barrier)
    sprintf(text, "thread %d waits at the barrier on line %d", number, thread.barrier_line);
  else if (thread.state == State::at_collective)
    sprintf(text, "thread %d waits for the lanes %#x of its warp", number, thread.mask);
  else
    sprintf(text, "thread %d has exited", number);
}

// When no thread can run, all must have exited, or all must wait at the same barrier.
void check_convergence() {
  const Thread *one = nullptr, *other = nullptr;
  for (Thread* thread = threads; thread < threads + thread_count && !one; thread++) {
    if (thread->state != State::at_collective) continue;
    // Blame a lane that this one waits for in vain.
    Thread* lanes = thread - (thread - threads) % WARP_SIZE;
    unsigned group = thread->mask & warps[(thread - threads) / WARP_SIZE].live;
    for (int i = 0; i < WARP_SIZE && !one; i++)
      if (group >> i & 1 && (lanes[i].state != State::at_collective ||
                             lanes[i].mask != thread->mask ||
                             lanes[i].collective != thread->collective))
        one = thread, other = lanes + i;
  }
  for (Thread* thread = threads; thread < threads + thread_count && !one; thread++)
    if (thread->state != threads->state ||
        (thread->state == State::at_barrier && thread->barrier_line != threads->barrier_line))
      one = threads, other = thread;
  if (!one) return;
  char first[96], second[96];
  describe(*one, first);
  describe(*other, second);
  snprintf(report, sizeof report, "block (%u, %u, %u) diverges: %s, but %s", blockIdx.x,
           blockIdx.y, blockIdx.z, first, second);
}

void run_block() {
  memset(simulator_shared, POISON, launch.shared_bytes);
  memset(warps, 0, sizeof warps);
  reset_copies(thread_count);
  for (int i = 0; i < thread_count; i++) {
    threads[i].fiber = nullptr;
    warps[i / WARP_SIZE].live |= 1u << i % WARP_SIZE;
  }
  do {  // One round for each stretch between barriers.
    for (int i = 0; i < thread_count; i++) make_ready(threads[i]);
    arrange_ready(0);
    while (ready.count && !*report) resume(*ready.pop());
    if (!*report) check_convergence();
  } while (!*report && threads[0].state == State::at_barrier);
}

void run_grid() {
  uint64_t count = uint64_t(gridDim.x) * gridDim.y * gridDim.z;
  // Shuffled blocks start anywhere and go either way, which needs no table of the whole grid.
  bool shuffled = launch.order == Order::shuffled;
  bool backward = shuffled ? random_below(2) : launch.order == Order::reverse;
  uint64_t start = shuffled ? random_below(count) : 0;
  for (uint64_t i = 0; i < count && !*report; i++) {
    blockIdx = unflatten((start + (backward ? count - 1 - i : i)) % count, gridDim);
    run_block();
  }
}

}  // namespace

int thread_number() { return running - threads; }
int lane() { return thread_number() % WARP_SIZE; }

void meet_warp(unsigned mask, Collective collective, void* operands) {
  if (!(mask >> lane() & 1)) fault("is missing from its own mask %#x", mask);
  running->mask = mask;
  running->collective = collective;
  running->operands = operands;
  suspend(State::at_collective);
}

void fault(const char* format, ...) {
  int used = sprintf(report, "thread %d of block (%u, %u, %u) ", int(running - threads),
                     blockIdx.x, blockIdx.y, blockIdx.z);
  va_list values;
  va_start(values, format);
  vsnprintf(report + used, sizeof report - used, format, values);
  va_end(values);
  suspend(State::exited);
  __builtin_unreachable();
}

// Returns what went wrong, or null. The caller runs one launch at a time.
extern "C" const char* simulator_launch(const Launch* request) {
  launch = *request;
  gridDim = launch.grid;
  blockDim = launch.block;
  shared_span = {uintptr_t(simulator_shared), launch.shared_bytes, "shared memory"};
  random_state = launch.seed * 0x9e3779b97f4a7c15u;
  thread_count = blockDim.x * blockDim.y * blockDim.z;
  for (int i = 0; i < thread_count; i++) threads[i].index = unflatten(i, blockDim);
  // Fibers start afresh, because a fault leaves them in the middle of a kernel.
  ready.count = idle.count = fiber_count = 0;
  *report = 0;
  run_grid();
  return *report ? report : nullptr;
}

}  // namespace simulator

void __syncthreads(int line) {
  simulator::running->barrier_line = line;
  simulator::disturb_copies();
  simulator::suspend(simulator::State::at_barrier);
}
