// Teaches pybind11 itself to convert torch's types, for a module that binds more than functions.
#pragma once

#include <opforge/aten/value.h>
#include <pybind11/attr.h>

// pybind11 has no other way to give every function a call guard.
namespace pybind11::detail {
inline bool translate_errors();
template <class... Extra>
struct opforge_guard {
  bool is_ready = translate_errors();
  opforge::aten::BoundCall call{};
  extract_guard_t<Extra...> own{};
};
}  // namespace pybind11::detail
#define extract_guard_t opforge_guard
#define OPFORGE_ATEN_HAS_GUARD
#include <pybind11/pybind11.h>
#undef extract_guard_t
#include <pybind11/functional.h>
#include <pybind11/stl.h>

namespace opforge::aten {
// The caller holds Python's lock. The first returns false if the object is not of that type.
bool from_python(void* object, const char* codes, IValue& value);
void* new_python_object(const IValue& value);
}  // namespace opforge::aten

namespace pybind11::detail {

inline bool translate_errors() {
#ifdef _WIN32  // elsewhere pybind11 knows our errors by their base class
  [[maybe_unused]] static const bool once = [] {
    register_local_exception_translator([](std::exception_ptr thrown) {
      try {
        std::rethrow_exception(thrown);
      } catch (const c10::Error& error) {
        error.set_error();
      }
    });
    return true;
  }();
#endif
  return true;
}

template <class T>
struct torch_caster {
  bool load(handle source, bool) {
    std::string codes;
    opforge::aten::Type<T>::spell(codes);
    c10::IValue loaded;
    if (!opforge::aten::from_python(source.ptr(), codes.c_str(), loaded)) return false;
    value.emplace(owner.emplace(opforge::aten::Type<T>::unpack(loaded)));
    return true;
  }
  static handle cast(const T& source, return_value_policy, handle) {
    return static_cast<PyObject*>(opforge::aten::new_python_object(source));
  }
  operator T&() { return *value; }
  operator T*() { return &*value; }
  operator T&&() && { return std::move(*value); }
  template <class U>
  using cast_op_type = movable_cast_op_type<U>;

  std::optional<opforge::aten::Owner<T>> owner;
  std::optional<T> value;
};

#define OPFORGE_CASTER(T, text)                    \
  template <>                                      \
  struct type_caster<T> : torch_caster<T> {        \
    static constexpr auto name = const_name(text); \
  };
OPFORGE_CASTER(at::Tensor, "torch.Tensor")
OPFORGE_CASTER(at::Generator, "torch.Generator")
OPFORGE_CASTER(c10::Device, "torch.device")
OPFORGE_CASTER(c10::IntArrayRef, "tuple[int, ...]")
OPFORGE_CASTER(c10::MemoryFormat, "torch.memory_format")
OPFORGE_CASTER(c10::Scalar, "Number")
OPFORGE_CASTER(c10::ScalarType, "torch.dtype")
#undef OPFORGE_CASTER

}  // namespace pybind11::detail
