// Calls the kernel of ATen's that ours has replaced.
//
// The stable ABI cannot reach it, but Python can. _aten.py offers each as an operator.
#pragma once

#include <normkernels/ops.h>

#include <memory>
#include <string>

#include "ops/native/errors.h"

namespace normkernels::aten {

// It is a bare pointer because MinGW frees a thread's variables before it runs their destructors.
inline thread_local std::string* reported_error = nullptr;

template <typename... Results, typename... Arguments>
std::tuple<Results...> call_original(const char* name, const Arguments&... arguments) {
  const std::string original = std::string("normkernels_original::") + name;
  try {
    return ops_detail::call<Results...>(original.c_str(), "", arguments...);
  } catch (const std::runtime_error& error) {
    if (torch_exception_get_what_without_backtrace &&
        torch_exception_get_what_without_backtrace()) {
      throw_again(error.what());
    }
  }
  // Before 2.13, torch drops the text. So the call is repeated by an overload that reports it.
  auto results = ops_detail::call<Results...>(original.c_str(), "reporting", arguments...);
  const std::unique_ptr<std::string> error{std::exchange(reported_error, nullptr)};
  if (error) throw_again(*error);
  return results;
}

}  // namespace normkernels::aten
