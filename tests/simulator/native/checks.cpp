// The functions that g++'s sanitizers call from a kernel. They stand in for the sanitizers' own
// libraries, and turn what would be a crash or silent damage into a fault.
#include <dlfcn.h>

#include "scheduler.h"

namespace simulator {
namespace {

// The compiler may move a constant local array into the program's image.
bool in_program(uintptr_t address) {
  Dl_info found, program;
  return dladdr(reinterpret_cast<void*>(address), &found) &&
         dladdr(reinterpret_cast<void*>(launch.entry), &program) &&
         found.dli_fbase == program.dli_fbase;
}

uintptr_t distance(const Span& span, uintptr_t address) {
  uintptr_t end = span.start + span.size;
  return address < span.start ? span.start - address : address < end ? 0 : address - end + 1;
}

[[noreturn]] void refuse(const char* problem, uintptr_t address, size_t size, bool writes) {
  const Span* nearest = distance(stack_span, address) ? &shared_span : &stack_span;
  for (const Span* span = launch.spans; span < launch.spans + launch.span_count; span++)
    if (distance(*span, address) < distance(*nearest, address)) nearest = span;
  fault("%s %s: %zu bytes at offset %td of %s (%zu bytes)", writes ? "writes" : "reads", problem,
        size, intptr_t(address - nearest->start), nearest->name, nearest->size);
}

inline void check(uintptr_t address, size_t size, size_t alignment, bool writes) {
  if (address % alignment) refuse("a misaligned address", address, size, writes);
  if (stack_span.holds(address, size) || shared_span.holds(address, size)) return;
  for (size_t i = 0; i < launch.span_count; i++)
    if (launch.spans[i].holds(address, size)) return;
  if (writes || !in_program(address)) refuse("out of bounds", address, size, writes);
}

// How each record of the undefined-behaviour sanitizer starts.
struct Location {
  const char* file;
  unsigned line;
};

}  // namespace

void check_access(const void* address, size_t size, bool writes) {
  check(uintptr_t(address), size, size, writes);
}

void check_shared_access(const void* address, size_t size, bool writes) {
  check_access(address, size, writes);
  if (!shared_span.holds(uintptr_t(address), size))
    refuse("outside shared memory", uintptr_t(address), size, writes);
}

extern "C" {

#define ACCESS(size)                                                                       \
  void __asan_load##size##_noabort(uintptr_t address) { check(address, size, size, false); } \
  void __asan_store##size##_noabort(uintptr_t address) { check(address, size, size, true); }
ACCESS(1) ACCESS(2) ACCESS(4) ACCESS(8) ACCESS(16)

void __asan_loadN_noabort(uintptr_t address, size_t size) { check(address, size, 1, false); }
void __asan_storeN_noabort(uintptr_t address, size_t size) { check(address, size, 1, true); }
void __asan_handle_no_return() {}

void __ubsan_handle_out_of_bounds(const Location* at, uintptr_t /* index */) {
  fault("indexes a local array out of bounds on line %u", at->line);
}

void __ubsan_handle_divrem_overflow(const Location* at, uintptr_t, uintptr_t divisor) {
  fault("divides %s on line %u", divisor ? "the lowest integer by -1" : "an integer by zero",
        at->line);
}

}  // extern "C"
}  // namespace simulator
