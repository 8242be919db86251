// Messages, and the way of an exception between C++ and Python.

#include "python_api.h"

namespace opforge::aten {

#if defined(__GLIBCXX__) && !defined(_WIN32)
// ATen's errors are no std::runtime_error, but torch needs ours to be a builtin_exception, which is
// one. Handlers go by this type_info of ErrorBase, and it leaves std::runtime_error out.
struct ErrorBaseInfo : abi::__si_class_type_info {
  ErrorBaseInfo()
      : __si_class_type_info("N7opforge4aten9ErrorBaseE",
                             static_cast<const __class_type_info*>(&typeid(std::exception))) {}

  using __si_class_type_info::__do_upcast;
  bool __do_upcast(const __class_type_info* wanted, const void* error,
                   __upcast_result& result) const override {
    const bool is_for_python = *wanted == typeid(pybind11::builtin_exception);
    return __si_class_type_info::__do_upcast(is_for_python ? this : wanted, error, result);
  }
};

// The first Error fills it in, which may be before this file's initializers have run.
alignas(ErrorBaseInfo) char error_base_info[sizeof(ErrorBaseInfo)] __asm__(
    "_ZTIN7opforge4aten9ErrorBaseE");
// Constructors name this table, but replace it before any call.
void* error_base_table[6] __asm__("_ZTVN7opforge4aten9ErrorBaseE");
#endif

namespace {

thread_local const WarningsForPython* collector = nullptr;

[[noreturn]] void throw_as(std::string_view type, const std::string& text,
                           const std::shared_ptr<void>& original) {
  const auto with_original = [&](auto error) { return error.original = original, error; };
#define OPFORGE_THROW(Name) \
  if (type == #Name) throw with_original(c10::Name(text));
  OPFORGE_ERRORS(OPFORGE_THROW)
#undef OPFORGE_THROW
  const char* name = type == "AcceleratorError" ? "AcceleratorError" : "RuntimeError";
  throw with_original(c10::Error(text, name));
}

// For a catch block. pybind11 chooses the same types.
void set_python_error() {
  const auto set = [](const char* type, const char* text) { c10::Error(text, type).set_error(); };
  try {
    throw;
#ifdef __GLIBCXX__
  } catch (abi::__forced_unwind&) {  // Python ends its other threads so when it exits
    throw;
#endif
  } catch (const c10::Error& error) {
    error.set_error();
  } catch (const pybind11::builtin_exception& error) {
    error.set_error();
  } catch (const std::bad_alloc& error) {
    set("MemoryError", error.what());
  } catch (const std::out_of_range& error) {
    set("IndexError", error.what());
  } catch (const std::overflow_error& error) {
    set("OverflowError", error.what());
  } catch (const std::exception& error) {
    const bool is_of_a_value = dynamic_cast<const std::invalid_argument*>(&error) ||
                               dynamic_cast<const std::domain_error*>(&error) ||
                               dynamic_cast<const std::length_error*>(&error) ||
                               dynamic_cast<const std::range_error*>(&error);
    set(is_of_a_value ? "ValueError" : "RuntimeError", error.what());
  } catch (...) {
    set("RuntimeError", "Caught an unknown exception!");
  }
}

}  // namespace

WarningsForPython::WarningsForPython() : outer(std::exchange(collector, this)) {}

WarningsForPython::~WarningsForPython() noexcept(false) {
  collector = outer;
  if (!texts.empty()) bridge("warn", {texts, std::uncaught_exceptions() == 0});
}

// torch's own, which TORCH_CPP_LOG_LEVEL sets. It is no part of the C interface, so it may go.
int& log_level() {
  static int usual = 1;
  static void* const torchs = find_symbol("c10.dll", "FLAGS_caffe2_log_level");
  return torchs ? *static_cast<int*>(torchs) : usual;
}

void throw_python_error() {
  Ref type, value, traceback;
  python().PyErr_Fetch(&type, &value, &traceback);
  python().PyErr_NormalizeException(&type, &value, &traceback);
  if (traceback) python().PyException_SetTraceback(value, traceback);
  python().Py_DecRef(type), python().Py_DecRef(traceback);
  const IValue original = kept(Object(value));
  // If the bridge cannot even start, asking it about that would never end.
  static thread_local bool is_asking = false;
  if (std::exchange(is_asking, true)) {
    is_asking = false;
    throw_as("", "opforge's bridge to Python has failed", original.object);
  }
  const IValue told = bridge("describe_error", {original});
  is_asking = false;
  throw_as(told.items[0].text, told.items[1].text, original.object);
}

}  // namespace opforge::aten

namespace c10 {

Error::Error(const std::string& message, const char* python_name)
    : ErrorBase(message), python_name_(python_name) {
#if defined(__GLIBCXX__) && !defined(_WIN32)
  using namespace opforge::aten;
  [[maybe_unused]] static const auto* const info = new (error_base_info) ErrorBaseInfo();
#endif
}

void Error::set_error() const {
  using namespace opforge::aten;
  const InPython lock;
  const auto raise = [](Ref error) {
    python().PyErr_SetObject(Object(python().PyObject_Type(error)), error);
  };
  if (original) return raise(static_cast<Ref>(original.get()));
  raise(Object(call_bridge("make_error", {python_name_, what()})));
}

std::string detail::join(Message parts) {
  std::ostringstream out;
  for (const MessagePart& part : parts) {
    part.print ? part.print(out, part.value) : void(out << static_cast<const char*>(part.value));
  }
  return out.str();
}

void detail::fail(const char* type, const char* otherwise, Message parts) {
  opforge::aten::throw_as(type, parts.size() ? join(parts) : otherwise, nullptr);
}

void detail::warn_at(const char* function, const char* file, uint32_t line, Message parts) {
  const std::string text = join(parts);
  if (!opforge::aten::collector) return aoti_torch_warn(function, file, line, text.c_str());
  opforge::aten::collector->texts.push_back(
      join({text, " (Triggered internally at ", file, ":", line, ".)"}));
}

}  // namespace c10
