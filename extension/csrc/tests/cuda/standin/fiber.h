#pragma once

#include <cstddef>

namespace standin {

// A function with a stack of its own, which runs only when told to. The function never returns.
class Fiber {
 public:
  explicit Fiber(void (*entry)());
  Fiber(const Fiber&) = delete;
  Fiber& operator=(const Fiber&) = delete;
  ~Fiber();

  void resume();   // from outside: runs the fiber until it suspends
  void suspend();  // from inside

 private:
  static void start(Fiber* self);

  void (*entry_)();
  char* stack_;
  void* stack_pointer_;  // of the side that is not running
  const void* caller_stack_ = nullptr;
  size_t caller_stack_size_ = 0;
};

}  // namespace standin
