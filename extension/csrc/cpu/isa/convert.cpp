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

const void* arrange_reals([[maybe_unused]] DType type, const void* reals,
                          [[maybe_unused]] float* room, [[maybe_unused]] int64_t count) {
#ifdef NK_UNORDERED_BFLOAT16
  if (type == DType::bfloat16) {
    for_packs<float>(count, [&](int64_t i, auto lanes) NK_LAMBDA {
      Pack<float> pack = load(static_cast<const float*>(reals) + i, lanes);
      if constexpr (std::is_same_v<decltype(lanes), Whole>) reorder(pack.low, pack.high);
      store(room + i, pack, lanes);
    });
    return room;
  }
#endif
  return reals;
}

}  // namespace normkernels::cpu::OPFORGE_ISA
