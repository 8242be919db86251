// Exceptions, and the macros that check and warn.
#pragma once

#include <torch/headeronly/macros/Macros.h>
#include <torch/headeronly/util/Exception.h>

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <optional>
#include <sstream>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

// It changes a class's name for the linker, so that none of ours is ever taken for torch's.
#define OPFORGE_APART __attribute__((abi_tag("opforge")))

#ifdef OPFORGE_ATEN_PYBIND11
#include <pybind11/detail/common.h>
#else
namespace pybind11 {
// torch catches a class of this name, and lets it choose the Python exception.
class builtin_exception : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
  virtual void set_error() const = 0;
};
}  // namespace pybind11
#endif

namespace opforge::aten {
#ifdef _WIN32  // there torch never catches an exception of ours
struct ErrorBase : std::exception {
  explicit ErrorBase(const std::string& message) : text(message) {}
  const char* what() const noexcept override { return text.what(); }
  virtual void set_error() const = 0;
  std::runtime_error text;
};
#else
// A builtin_exception that handlers do not take for a std::runtime_error; see support/errors.cpp.
struct ErrorBase : pybind11::builtin_exception {
  using builtin_exception::builtin_exception;
#ifdef __GLIBCXX__
  void set_error() const override;  // never defined, so the compiler emits no type_info
#endif
};
#endif
}  // namespace opforge::aten

namespace c10 {

class OPFORGE_APART Error : public opforge::aten::ErrorBase {
 public:
  explicit Error(const std::string& message, const char* python_name = "RuntimeError");
  const char* what_without_backtrace() const noexcept { return what(); }
  std::string msg() const { return what(); }
  void set_error() const override;

  // The Python exception that this one stands for, if it began as one.
  std::shared_ptr<void> original;

 private:
  const char* python_name_;
};

#define OPFORGE_ERRORS(_) \
  _(IndexError) _(ValueError) _(TypeError) _(NotImplementedError) _(LinAlgError) _(OutOfMemoryError)
#define OPFORGE_ERROR(Name)                                              \
  struct OPFORGE_APART Name : Error {                                    \
    explicit Name(const std::string& message) : Error(message, #Name) {} \
  };
OPFORGE_ERRORS(OPFORGE_ERROR)
#undef OPFORGE_ERROR

namespace detail {

template <class T>
void print(std::ostream& out, const T& value) {
  out << value;
}

template <class T>
void print(std::ostream& out, const std::optional<T>& value) {
  value ? void(out << *value) : void(out << "std::nullopt");
}

// One part of a message. A list of these compiles far quicker than a variadic template.
struct MessagePart {
  MessagePart(const char* text) : value(text), print(nullptr) {}
  template <class T>
  MessagePart(const T& part) : value(&part), print(&print_as<T>) {}

  template <class T>
  static void print_as(std::ostream& out, const void* part) {
    detail::print(out, *static_cast<const T*>(part));
  }

  const void* value;
  void (*print)(std::ostream&, const void*);
};

using Message = std::initializer_list<MessagePart>;

std::string join(Message parts);
// `type` names an exception. `otherwise` is the text if there are no parts.
[[noreturn]] void fail(const char* type, const char* otherwise, Message parts);
void warn_at(const char* function, const char* file, uint32_t line, Message parts);

// For TORCH_CHECK_EQ and its kin, whose message is continued with <<.
struct StreamedFailure {
  [[noreturn]] void operator&(const std::ostream& text) const {
    fail("Error", static_cast<const std::ostringstream&>(text).str().c_str(), {});
  }
};

}  // namespace detail

template <class... Parts>
std::string str(const Parts&... parts) {
  return detail::join(detail::Message{parts...});
}

}  // namespace c10

namespace opforge::aten {
// It collects this thread's warnings, and hands them to Python in the end.
struct WarningsForPython {
  WarningsForPython();
  ~WarningsForPython() noexcept(false);

  mutable std::vector<std::string> texts;
  const WarningsForPython* outer;
};

int& log_level();
}  // namespace opforge::aten

namespace std {
template <class T>
ostream& operator<<(ostream& out, const vector<T>& items) {
  for (size_t i = 0; i < items.size() && i < 100; ++i) out << (i ? " " : "") << items[i];
  return out << (items.size() > 100 ? " ..." : "");
}
}  // namespace std

// nvcc would put parentheses around a bare list in a template.
#define OPFORGE_MESSAGE(...) (::c10::detail::Message{__VA_ARGS__})

// Users' tests match these texts, so they are torch's.
#define OPFORGE_CHECK(type, text, condition, ...)                                               \
  if (C10_UNLIKELY_OR_CONST(!(condition))) {                                                    \
    ::c10::detail::fail(type,                                                                   \
                        "Expected " text                                                        \
                        " to be true, but got false.  (Could this error message be improved?  " \
                        "If so, please report an enhancement request to PyTorch.)",             \
                        OPFORGE_MESSAGE(__VA_ARGS__));                                          \
  }
#define TORCH_CHECK(c, ...) OPFORGE_CHECK("Error", #c, c, __VA_ARGS__)
#define TORCH_CHECK_WITH(Type, c, ...) OPFORGE_CHECK(#Type, #c, c, __VA_ARGS__)
#define TORCH_CHECK_INDEX(c, ...) TORCH_CHECK_WITH(IndexError, c, __VA_ARGS__)
#define TORCH_CHECK_VALUE(c, ...) TORCH_CHECK_WITH(ValueError, c, __VA_ARGS__)
#define TORCH_CHECK_TYPE(c, ...) TORCH_CHECK_WITH(TypeError, c, __VA_ARGS__)
#define TORCH_CHECK_LINALG(c, ...) TORCH_CHECK_WITH(LinAlgError, c, __VA_ARGS__)
#define TORCH_CHECK_NOT_IMPLEMENTED(c, ...) TORCH_CHECK_WITH(NotImplementedError, c, __VA_ARGS__)
#define TORCH_CHECK_ARG(c, number, ...) \
  TORCH_CHECK(c, "invalid argument ", number, ": ", __VA_ARGS__)
#define C10_THROW_ERROR(Type, message) ::c10::detail::fail(#Type, "", OPFORGE_MESSAGE(message))

#define TORCH_INTERNAL_ASSERT(c, ...)                                                       \
  OPFORGE_CHECK("Error", "", c,                                                             \
                #c " INTERNAL ASSERT FAILED at " C10_STRINGIZE(__FILE__) ":" C10_STRINGIZE( \
                    __LINE__) ", please report a bug to PyTorch. ",                         \
                __VA_ARGS__)
#ifdef NDEBUG
#define TORCH_INTERNAL_ASSERT_DEBUG_ONLY(...) \
  while (false) TORCH_INTERNAL_ASSERT(__VA_ARGS__)
#else
#define TORCH_INTERNAL_ASSERT_DEBUG_ONLY(...) TORCH_INTERNAL_ASSERT(__VA_ARGS__)
#endif

#if defined(__CUDACC__) || defined(__HIPCC__)
#define TORCH_CHECK_IF_NOT_ON_CUDA(...)
#else
#define TORCH_CHECK_IF_NOT_ON_CUDA(...) TORCH_CHECK(__VA_ARGS__)
#endif

#define TORCH_CHECK_OP(a, b, op)                                                                 \
  ((a)op(b)) ? void()                                                                            \
             : ::c10::detail::StreamedFailure() & std::ostringstream().flush()                   \
                                                      << "Check failed: " #a " " #op " " #b " (" \
                                                      << (a) << " vs. " << (b) << "). "
#define TORCH_CHECK_EQ(a, b) TORCH_CHECK_OP(a, b, ==)
#define TORCH_CHECK_NE(a, b) TORCH_CHECK_OP(a, b, !=)
#define TORCH_CHECK_LE(a, b) TORCH_CHECK_OP(a, b, <=)
#define TORCH_CHECK_LT(a, b) TORCH_CHECK_OP(a, b, <)
#define TORCH_CHECK_GE(a, b) TORCH_CHECK_OP(a, b, >=)
#define TORCH_CHECK_GT(a, b) TORCH_CHECK_OP(a, b, >)

#define OPFORGE_STATEMENT(...) \
  do {                         \
    __VA_ARGS__;               \
  } while (false)
#define AT_ERROR(...) \
  OPFORGE_STATEMENT(::c10::detail::fail("Error", "", OPFORGE_MESSAGE(__VA_ARGS__)))
#define AT_ASSERT(...) OPFORGE_STATEMENT(TORCH_INTERNAL_ASSERT(__VA_ARGS__))
#define AT_ASSERTM(...) AT_ASSERT(__VA_ARGS__)
#define AT_CHECK(...) TORCH_CHECK(__VA_ARGS__)

// torch logs only where a company has installed a logger for that.
#define C10_LOG_API_USAGE_ONCE(...) static_cast<void>(0)

#define TORCH_WARN(...) \
  ::c10::detail::warn_at(__func__, __FILE__, __LINE__, OPFORGE_MESSAGE(__VA_ARGS__));
#define TORCH_WARN_ONCE(...)                              \
  {                                                       \
    [[maybe_unused]] static const bool has_warned = [&] { \
      TORCH_WARN(__VA_ARGS__)                             \
      return true;                                        \
    }();                                                  \
  }
