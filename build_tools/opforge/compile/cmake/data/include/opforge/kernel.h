// What most kernels begin with: argument checks, type dispatch and allocation. The same code
// compiles under both ABIs.
//
//   const opforge::Check check("demo::scale");
//   check.same_device("weight", weight, input);
//   Tensor output = opforge::empty_like(input);
//   check.dispatch<float, double>("input", input, [&](auto zero) {
//     using T = decltype(zero);
//   });
#pragma once

#include <torch/headeronly/core/ScalarType.h>
#include <torch/headeronly/util/HeaderOnlyArrayRef.h>

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <sstream>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#ifdef TORCH_TARGET_VERSION
#include <torch/csrc/stable/tensor.h>

// Before torch 2.13, the first to keep the text of an error, it is null or on Windows returns null.
extern "C" [[gnu::weak, gnu::visibility("default")]] const char*
torch_exception_get_what_without_backtrace();
#else
#include <ATen/core/Tensor.h>
#endif

#if defined(__linux__) && defined(__GLIBCXX__)
#include <cxxabi.h>
#include <dlfcn.h>
#pragma weak dlsym  // before glibc 2.34 it is in libdl, which torch has loaded
#endif

namespace opforge {

#ifdef TORCH_TARGET_VERSION
using torch::stable::Tensor;
#else
using at::Tensor;
#endif
using torch::headeronly::BFloat16;
using torch::headeronly::Half;
using torch::headeronly::ScalarType;
using Sizes = torch::headeronly::IntHeaderOnlyArrayRef;

inline std::string to_string(Sizes sizes) {
  std::string text;
  for (const int64_t size : sizes) text += (text.empty() ? "" : ", ") + std::to_string(size);
  return "[" + text + "]";
}

// Checks the arguments of one operator. A failure is a RuntimeError in Python, and begins with the
// operator's name. In each check, `name` is what the message calls the argument.
class Check {
 public:
  explicit constexpr Check(const char* operator_name) : operator_name_(operator_name) {}

  template <typename... Parts>
  [[noreturn]] void fail(const Parts&... parts) const {
    std::ostringstream message;
    ((message << operator_name_ << ": ") << ... << parts);
    throw std::runtime_error(message.str());
  }

  template <typename... Parts>
  void that(bool holds, const Parts&... parts) const {
    if (!holds) fail(parts...);
  }

  // torch lets a caller pass None for any tensor.
  void defined(const char* name, const Tensor& tensor) const {
    that(tensor.defined(), name, " must be a tensor, not None");
  }

  void type(const char* name, const Tensor& tensor, ScalarType wanted) const {
    defined(name, tensor);
    if (tensor.scalar_type() != wanted) fail_type(name, tensor.scalar_type(), {wanted});
  }

  void shape(const char* name, const Tensor& tensor, Sizes wanted) const {
    defined(name, tensor);
    const Sizes sizes = tensor.sizes();
    if (!sizes.equals(wanted)) {
      fail(name, " must have shape ", to_string(wanted), ", not ", to_string(sizes));
    }
  }

  void contiguous(const char* name, const Tensor& tensor) const {
    defined(name, tensor);
    that(tensor.is_contiguous(), name, " must be contiguous");
  }

  // torch runs the GPU's kernel if any one argument is on a GPU, and checks none of the others.
  void same_device(const char* name, const Tensor& tensor, const Tensor& other) const {
    defined(name, tensor);
    that(device_of(tensor) == device_of(other), "all tensors must be on the same device, but ",
         name, " is on another");
  }

  // Calls `body` with a zero of the one of `Types` that the tensor holds, and returns its result.
  template <typename... Types, typename Body>
  auto dispatch(const char* name, const Tensor& tensor, Body&& body) const {
    defined(name, tensor);
    const ScalarType found = tensor.scalar_type();
    if (((found != kTypeOf<Types>) && ...)) fail_type(name, found, {kTypeOf<Types>...});
    return call_with<Types...>(found, body);
  }

 private:
  template <typename T>
  static constexpr ScalarType kTypeOf = torch::headeronly::CppTypeToScalarType<T>::value;

  template <typename T, typename... Others, typename Body>
  static auto call_with([[maybe_unused]] ScalarType found, Body& body) {
    if constexpr (sizeof...(Others) > 0) {
      if (found != kTypeOf<T>) return call_with<Others...>(found, body);
    }
    return body(T{});
  }

  [[noreturn]] void fail_type(const char* name, ScalarType found,
                              std::initializer_list<ScalarType> wanted) const {
    std::string names;
    size_t left = wanted.size();
    for (const ScalarType type : wanted) {
      names += torch::headeronly::toString(type);
      if (--left > 0) names += left == 1 ? " or " : ", ";
    }
    fail(name, " must be of type ", names, ", not ", torch::headeronly::toString(found));
  }

  static std::pair<int32_t, int32_t> device_of(const Tensor& tensor) {
#ifdef TORCH_TARGET_VERSION
    int32_t type = 0;
    TORCH_ERROR_CODE_CHECK(aoti_torch_get_device_type(tensor.get(), &type));
    return {type, tensor.get_device_index()};
#else
    return {static_cast<int32_t>(tensor.device().type()), tensor.device().index()};
#endif
  }

  const char* operator_name_;
};

// Throws the error that Python knows by the name `type`, such as "OutOfMemoryError" or
// "ValueError". The stable ABI declares none, so torch's class is looked up at run time. If it is
// not found, as on Windows, the error is a RuntimeError.
[[noreturn]] inline void throw_error([[maybe_unused]] const std::string& type,
                                     const std::string& message) {
#if defined(__linux__) && defined(__GLIBCXX__)
  // Each of the classes is a c10::Error with no members of its own. The name of that constructor
  // spells out all its parameters: a message, a backtrace and a caller.
  using Constructor = void (*)(void*, std::string, std::shared_ptr<const void>, const void*);
  constexpr char kConstructor[] =
      "_ZN3c105ErrorC1ENSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"
      "St10shared_ptrIKNS_9LazyValueIS6_EEEPKv";
  constexpr size_t kRoom = 4096;  // many times the size of a c10::Error
  const std::string type_info = "_ZTIN3c10" + std::to_string(type.size()) + type + "E";
  const auto construct = reinterpret_cast<Constructor>(dlsym(RTLD_DEFAULT, kConstructor));
  auto* const found = static_cast<std::type_info*>(dlsym(RTLD_DEFAULT, type_info.c_str()));
  if (_GLIBCXX_USE_CXX11_ABI && construct && found) {
    void* const error = abi::__cxa_allocate_exception(kRoom);
    construct(error, message, nullptr, nullptr);
    abi::__cxa_throw(error, found, [](void* e) { static_cast<std::exception*>(e)->~exception(); });
  }
#endif
  throw std::runtime_error(message);
}

// A new tensor on the device of `like`. Unlike the functions of torch::stable, this keeps torch's
// error when memory runs out: tools that search for a batch size recognize it by type or by words.
inline Tensor empty_strided(const Tensor& like, Sizes sizes, Sizes strides, ScalarType type) {
  if (sizes.size() != strides.size()) throw std::runtime_error("each size needs one stride");
#ifdef TORCH_TARGET_VERSION
  int32_t device_type = 0;
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_device_type(like.get(), &device_type));
  const auto type_code = torch::stable::detail::to<int32_t>(torch::stable::detail::from(type));
  AtenTensorHandle handle = nullptr;
  if (aoti_torch_empty_strided(static_cast<int64_t>(sizes.size()), sizes.data(), strides.data(),
                               type_code, device_type, like.get_device_index(), &handle) == 0) {
    return Tensor(handle);
  }
  const bool is_valid = std::all_of(sizes.begin(), sizes.end(), [](int64_t n) { return n >= 0; });
  std::string message = !is_valid        ? "A size is negative."
                        : like.is_cuda() ? "CUDA out of memory."
                                         : "DefaultCPUAllocator: can't allocate memory.";
  message += std::string(" Tried to allocate a ") + torch::headeronly::toString(type) +
             " tensor of shape " + to_string(sizes) +
             "; torch wrote the details to standard error.";
  if (torch_exception_get_what_without_backtrace && torch_exception_get_what_without_backtrace()) {
    message = torch_exception_get_what_without_backtrace();
  }
  throw_error(message.find(" out of memory") == message.npos ? "Error" : "OutOfMemoryError",
              message);
#else
  return like.new_empty_strided({sizes.data(), sizes.size()}, {strides.data(), strides.size()},
                                like.options().dtype(type));
#endif
}

// A new contiguous tensor on the device of `like`.
inline Tensor empty(const Tensor& like, Sizes sizes, ScalarType type) {
  std::vector<int64_t> strides(sizes.size());
  uint64_t step = 1;  // unsigned, as the other sizes of an empty tensor may multiply to anything
  for (size_t dim = sizes.size(); dim-- > 0;) {
    strides[dim] = static_cast<int64_t>(step);
    step *= std::max<int64_t>(sizes[dim], 1);
  }
  return empty_strided(like, sizes, strides, type);
}

// Contiguous whatever the strides of `like` are, as `fake: {like: NAME}` in ops.yaml promises.
inline Tensor empty_like(const Tensor& like) {
  return empty(like, like.sizes(), like.scalar_type());
}

// The tensor itself, or else a contiguous copy.
inline Tensor contiguous(const Tensor& tensor) {
  if (tensor.is_contiguous()) return tensor;
  Tensor copy = opforge::empty_like(tensor);
#ifdef TORCH_TARGET_VERSION
  TORCH_ERROR_CODE_CHECK(aoti_torch_copy_(copy.get(), tensor.get(), /*non_blocking=*/0));
#else
  copy.copy_(tensor);
#endif
  return copy;
}

}  // namespace opforge
