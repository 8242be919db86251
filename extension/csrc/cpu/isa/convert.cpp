#include "cpu/isa/pack.h"
#include "cpu/loops.h"

namespace normkernels::cpu::OPFORGE_ISA {
namespace {

template <class From, class To>
void convert(const void* from, void* to, int64_t count) {
  for_packs<Real<To>>(count, [&](int64_t i, auto lanes) NK_LAMBDA {
    store(static_cast<To*>(to) + i, load(static_cast<const From*>(from) + i, lanes), lanes);
  });
}

}  // namespace

void to_reals(DType type, const void* from, void* to, int64_t count) {
  with_type(type, [&](auto t) { convert<decltype(t), Real<decltype(t)>>(from, to, count); });
}

void from_reals(DType type, const void* from, void* to, int64_t count) {
  with_type(type, [&](auto t) { convert<Real<decltype(t)>, decltype(t)>(from, to, count); });
}

}  // namespace normkernels::cpu::OPFORGE_ISA
