// Stacks, and switching between them.
#pragma once

#include <stddef.h>
#include <sys/mman.h>

namespace simulator {

// CUDA's limit on a thread's local memory. Only the pages in use cost anything.
constexpr size_t STACK_BYTES = 512 << 10;

// Returns the lowest address of a new stack, or null. An overflow hits the guard below it.
inline char* map_stack() {
  constexpr size_t guard = 64 << 10;
  void* start = mmap(nullptr, guard + STACK_BYTES, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) return nullptr;
  mprotect(start, guard, PROT_NONE);
  return static_cast<char*>(start) + guard;
}

}  // namespace simulator

#if defined(__x86_64__) && !defined(PORTABLE_FIBERS)

namespace simulator {

struct Context { void** stack_pointer; };

// Unlike swapcontext, this makes no system call.
[[gnu::naked, gnu::noipa]] static void switch_context(Context* /* from */, Context* /* to */) {
  asm("push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15;"
      "mov %rsp, (%rdi); mov (%rsi), %rsp;"
      "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp; ret");
}

// Lays out what switch_context pops: six registers, then `body` as the return address.
inline void start_context(Context* context, char* stack, size_t size, void (*body)()) {
  context->stack_pointer = reinterpret_cast<void**>(stack + size) - 8;
  context->stack_pointer[6] = reinterpret_cast<void*>(body);
}

}  // namespace simulator

#else

#include <ucontext.h>

namespace simulator {

using Context = ucontext_t;

inline void switch_context(Context* from, Context* to) { swapcontext(from, to); }

inline void start_context(Context* context, char* stack, size_t size, void (*body)()) {
  getcontext(context);
  context->uc_stack.ss_sp = stack;
  context->uc_stack.ss_size = size;
  context->uc_link = nullptr;
  makecontext(context, body, 0);
}

}  // namespace simulator

#endif
