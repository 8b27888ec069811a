#pragma once

#include <cstddef>

namespace rtrain::emulator {

// A function with a stack of its own, which can stop and go on later. The C library's swapcontext makes a system call
// at each switch, and a kernel makes millions of switches.
class Fiber {
 public:
  // `body` must never return.
  explicit Fiber(void (*body)());
  ~Fiber();
  Fiber(const Fiber&) = delete;
  Fiber& operator=(const Fiber&) = delete;

  // Runs the fiber until it calls suspend().
  void resume();
  void suspend();

 private:
  struct Registers {
    void* stack = nullptr;
    void* frame = nullptr;
    void* instruction = nullptr;
  };

  static void jump(Registers* from, Registers* to);
  static void start(Fiber* fiber);

  // First, so that a jump to it passes the fiber to start().
  Registers own_;
  Registers resumer_;
  void (*body_)();
  char* stack_;
  // For AddressSanitizer.
  const void* resumer_stack_ = nullptr;
  size_t resumer_stack_bytes_ = 0;
};

}  // namespace rtrain::emulator
