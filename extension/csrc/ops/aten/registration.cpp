// Puts our kernels behind ATen's operators, and takes them away again. _enable.py calls the C
// functions at the end.
#include <normkernels/ops.h>
#include <torch/csrc/stable/library.h>

#include <string>
#include <string_view>

#include "ops/aten/operators.h"
#include "ops/aten/original.h"

namespace normkernels::aten {
namespace {

template <typename T>
T unbox(StableIValue boxed) {
  T value = ops_detail::Value<T>::unbox(boxed);
  if constexpr (std::is_same_v<T, OptionalTensor>) {
    if (value && !value->defined()) value.reset();  // ATen passes these for absent tensors
  }
  return value;
}

template <typename... Results, typename... Arguments, size_t... kIndex>
void call(const char* name, std::tuple<Results...> (*ours)(Arguments...), StableIValue* stack,
          std::index_sequence<kIndex...>) {
  const std::tuple arguments{unbox<std::decay_t<Arguments>>(stack[kIndex])...};
  try {
    return ops_detail::store_results(stack, std::apply(ours, arguments));
  } catch (const std::exception&) {
    // ATen decides whether that was an error, and in which words.
  }
  ops_detail::store_results(stack, call_original<Results...>(name, std::get<kIndex>(arguments)...));
}

template <typename Result, typename... Arguments>
void call(const char* name, Result (*ours)(Arguments...), StableIValue* stack) {
  call(name, ours, stack, std::index_sequence_for<Arguments...>());
}

struct Replacement {
  std::string_view name;
  void (*kernel)(StableIValue*, uint64_t, uint64_t);
};

#define NK_REPLACE(name, ours)                                                       \
  Replacement {                                                                      \
    #name, [](StableIValue* stack, uint64_t, uint64_t) { call(#name, ours, stack); } \
  }

constexpr Replacement kReplacements[] = {
    NK_REPLACE(native_layer_norm_backward, layer_norm_backward),
    NK_REPLACE(native_group_norm, group_norm),
    NK_REPLACE(native_group_norm_backward, group_norm_backward),
#ifdef USE_CUDA
    NK_REPLACE(native_layer_norm, layer_norm),
    NK_REPLACE(_fused_rms_norm, fused_rms_norm),
    NK_REPLACE(_fused_rms_norm_backward, fused_rms_norm_backward),
#else
    {"native_layer_norm",
     [](StableIValue* stack, uint64_t, uint64_t) {
       if (!try_small_layer_norm(stack)) call("native_layer_norm", layer_norm, stack);
     }},
    NK_REPLACE(native_batch_norm, batch_norm),
    NK_REPLACE(native_batch_norm_backward, batch_norm_backward),
#endif
};

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

// Returns what `normkernels_restore` takes, or null if this library does not replace the operator.
TorchLibraryHandle normkernels_replace(const char* name) {
  for (const Replacement& replacement : kReplacements) {
    if (replacement.name != name) continue;
    const char* key = backend::kIsCpu ? "CPU" : "CUDA";
    TorchLibraryHandle library = nullptr;
    if (aoti_torch_library_init_impl("aten", key, __FILE__, __LINE__, &library) != 0) break;
    if (torch_library_impl(library, name, replacement.kernel, TORCH_ABI_VERSION) == 0) {
      return library;
    }
    aoti_torch_delete_library_object(library);
  }
  return nullptr;
}

void normkernels_restore(TorchLibraryHandle library) { aoti_torch_delete_library_object(library); }

void normkernels_set_error(const char* text) {
  delete std::exchange(reported_error, new std::string(text));
}
}
#pragma GCC visibility pop

}  // namespace normkernels::aten
