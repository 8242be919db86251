// swapcontext would do, but it makes a system call, and the tests switch a hundred million times.
#include "fiber.h"

#include <sys/mman.h>

#include <new>

#if defined(__SANITIZE_ADDRESS__)
#define STANDIN_ASAN
#elif defined(__has_feature)
#if __has_feature(address_sanitizer)
#define STANDIN_ASAN
#endif
#endif

#ifdef STANDIN_ASAN
#include <sanitizer/asan_interface.h>
#include <sanitizer/common_interface_defs.h>
#else
#define __asan_unpoison_memory_region(address, size)
#define __sanitizer_start_switch_fiber(saved, stack, size) static_cast<void>(saved)
#define __sanitizer_finish_switch_fiber(saved, stack, size)
#endif

// Pushes the callee-saved registers, swaps the stack pointer with *other, pops them, and returns
// on the other stack with `fiber` as the first argument, which a new fiber starts from.
extern "C" void standin_switch(standin::Fiber* fiber, void** other);

#if defined(__x86_64__)
constexpr int kFrameWords = 8, kReturnWord = 6;
asm(R"(
  .pushsection .text
standin_switch:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov (%rsi), %rax; mov %rsp, (%rsi); mov %rax, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
  .popsection
)");
#elif defined(__aarch64__)
constexpr int kFrameWords = 20, kReturnWord = 11;
asm(R"(
  .pushsection .text
  .balign 4
standin_switch:
  sub sp, sp, #160
  stp x19, x20, [sp, #0];  stp x21, x22, [sp, #16]; stp x23, x24, [sp, #32]
  stp x25, x26, [sp, #48]; stp x27, x28, [sp, #64]; stp x29, x30, [sp, #80]
  stp d8, d9, [sp, #96]; stp d10, d11, [sp, #112]; stp d12, d13, [sp, #128]; stp d14, d15, [sp, #144]
  ldr x2, [x1]; mov x3, sp; str x3, [x1]; mov sp, x2
  ldp x19, x20, [sp, #0];  ldp x21, x22, [sp, #16]; ldp x23, x24, [sp, #32]
  ldp x25, x26, [sp, #48]; ldp x27, x28, [sp, #64]; ldp x29, x30, [sp, #80]
  ldp d8, d9, [sp, #96]; ldp d10, d11, [sp, #112]; ldp d12, d13, [sp, #128]; ldp d14, d15, [sp, #144]
  add sp, sp, #160
  ret
  .popsection
)");
#else
#error "The CUDA stand-in has a context switch for x86-64 and aarch64 only."
#endif

namespace standin {
namespace {

constexpr size_t kStackSize = 256 << 10;
constexpr size_t kGuardSize = 64 << 10;  // the largest page

}  // namespace

Fiber::Fiber(void (*entry)()) : entry_(entry) {
  void* memory =
      mmap(nullptr, kStackSize, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) throw std::bad_alloc();
  mprotect(memory, kGuardSize, PROT_NONE);
  stack_ = static_cast<char*>(memory);

  // Stacks that all began at the same offset in a page would compete for the same cache sets.
  static size_t created = 0;
  char* top = stack_ + kStackSize - created++ % 128 * 448;
  void** frame = reinterpret_cast<void**>(top) - kFrameWords;
  frame[kReturnWord] = reinterpret_cast<void*>(&start);
  stack_pointer_ = frame;
}

Fiber::~Fiber() {
  __asan_unpoison_memory_region(stack_, kStackSize);
  munmap(stack_, kStackSize);
}

void Fiber::start(Fiber* self) {
  __sanitizer_finish_switch_fiber(nullptr, &self->caller_stack_, &self->caller_stack_size_);
  self->entry_();
}

void Fiber::resume() {
  void* saved = nullptr;
  __sanitizer_start_switch_fiber(&saved, stack_, kStackSize);
  standin_switch(this, &stack_pointer_);
  __sanitizer_finish_switch_fiber(saved, nullptr, nullptr);
}

void Fiber::suspend() {
  void* saved = nullptr;
  __sanitizer_start_switch_fiber(&saved, caller_stack_, caller_stack_size_);
  standin_switch(this, &stack_pointer_);
  __sanitizer_finish_switch_fiber(saved, &caller_stack_, &caller_stack_size_);
}

}  // namespace standin
