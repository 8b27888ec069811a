#include "stand_in/emulator/fiber.h"

#include <sanitizer/asan_interface.h>
#include <sys/mman.h>

#include <new>

// Null unless AddressSanitizer is in the process, so that one build serves with and without it.
#pragma weak __sanitizer_start_switch_fiber
#pragma weak __sanitizer_finish_switch_fiber
#pragma weak __asan_unpoison_memory_region

namespace rtrain::emulator {
namespace {

constexpr size_t kStackBytes = 128 << 10;
constexpr size_t kPageBytes = 4096;
constexpr size_t kCacheLineBytes = 64;

bool sanitized() { return __asan_unpoison_memory_region != nullptr; }

// The lowest page stays unusable, so that an overflow faults.
char* map_stack() {
  void* stack = mmap(nullptr, kStackBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (stack == MAP_FAILED || mprotect(stack, kPageBytes, PROT_NONE) != 0) {
    throw std::bad_alloc();
  }
  return static_cast<char*>(stack);
}

// Stacks that all began at a page's end would compete for the same few lines of the cache.
size_t next_stagger() {
  static size_t fibers = 0;
  return fibers++ * 5 * kCacheLineBytes % kPageBytes;
}

}  // namespace

Fiber::Fiber(void (*body)()) : body_(body), stack_(map_stack()) {
  // As after a call, a return address is on top of the stack. It is null, which ends stack traces.
  own_.stack = stack_ + kStackBytes - next_stagger() - sizeof(void*);
  own_.instruction = reinterpret_cast<void*>(&Fiber::start);
}

Fiber::~Fiber() {
  if (sanitized()) {
    __asan_unpoison_memory_region(stack_, kStackBytes);
  }
  munmap(stack_, kStackBytes);
}

// The compiler saves whatever else it needs, since all other registers count as overwritten.
[[gnu::always_inline]] inline void Fiber::jump(Registers* from, Registers* to) {
  asm volatile(
      "lea 1f(%%rip), %%rax\n"
      "mov %%rsp, 0(%0)\n"
      "mov %%rbp, 8(%0)\n"
      "mov %%rax, 16(%0)\n"
      "mov 0(%1), %%rsp\n"
      "mov 8(%1), %%rbp\n"
      "jmp *16(%1)\n"
      "1:"
      : "+S"(from), "+D"(to)
      :
      : "rax", "rbx", "rcx", "rdx", "r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15", "xmm0", "xmm1", "xmm2",
        "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15",
        "cc", "memory");
}

void Fiber::start(Fiber* fiber) {
  if (sanitized()) {
    __sanitizer_finish_switch_fiber(nullptr, &fiber->resumer_stack_, &fiber->resumer_stack_bytes_);
  }
  fiber->body_();
}

void Fiber::resume() {
  void* frames = nullptr;
  if (sanitized()) {
    __sanitizer_start_switch_fiber(&frames, stack_, kStackBytes);
  }
  jump(&resumer_, &own_);
  if (sanitized()) {
    __sanitizer_finish_switch_fiber(frames, nullptr, nullptr);
  }
}

void Fiber::suspend() {
  void* frames = nullptr;
  if (sanitized()) {
    __sanitizer_start_switch_fiber(&frames, resumer_stack_, resumer_stack_bytes_);
  }
  jump(&own_, &resumer_);
  if (sanitized()) {
    __sanitizer_finish_switch_fiber(frames, &resumer_stack_, &resumer_stack_bytes_);
  }
}

}  // namespace rtrain::emulator
