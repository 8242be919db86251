// Converts values to Python's objects and back, and calls bridge.py.

#include <thread>

#include "python_api.h"

namespace opforge::aten {
namespace {

constexpr int kFileInput = 257;

// What bridge.py defines under this name. It lives for ever.
Ref of_bridge(const char* name) {
  // No guarded static: its lock would be held while an import lets other threads run.
  static Ref globals = nullptr;
  if (!globals) {
    static const char kSource[] =
#include <bridge.inc>
        ;
    Object fresh(python().PyDict_New());
    const Object code(python().Py_CompileString(kSource, "<opforge>", kFileInput));
    const Object result(python().PyEval_EvalCode(code, fresh, fresh));
    if (!globals) globals = fresh.release();
  }
  return python().PyDict_GetItemString(globals, name);
}

struct TensorConversion {
  // From torch 2.14. The releases before have the same in Python, with the handle in a capsule.
  int32_t (*from)(Ref, AtenTensorHandle*);
  int32_t (*to)(AtenTensorHandle, Ref type, Ref*);
  Ref type, to_capsule, from_capsule;
};

const TensorConversion& tensor_conversion() {
  static TensorConversion known = {};
  if (!known.type) {
    const auto find = [](auto& function, const char* name) {
      void* address = find_symbol("torch_cpu.dll", name);
      function = reinterpret_cast<std::decay_t<decltype(function)>>(address);
    };
    TensorConversion found = {};
    find(found.from, "torch_tensor_from_pyobject");
    find(found.to, "torch_tensor_to_pyobject");
    found.to_capsule = of_bridge("to_capsule"), found.from_capsule = of_bridge("from_capsule");
    found.type = of_bridge("Tensor");
    known = found;
  }
  return known;
}

Ref shared(Ref object) { return python().Py_IncRef(object), object; }

Ref tensor_to_python(const at::Tensor& tensor) {
  if (!tensor.defined()) return shared(python()._Py_NoneStruct);
  const TensorConversion& convert = tensor_conversion();
  if (Ref object; convert.to) {
    TORCH_CHECK(convert.to(tensor.handle(), nullptr, &object) == 0,
                "cannot pass a tensor to Python");
    return object;
  }
  AtenTensorHandle stolen;
  aoti_torch_new_tensor_handle(tensor.handle(), &stolen);
  const Object capsule(python().PyCapsule_New(stolen, nullptr, nullptr));
  return python().PyObject_CallFunctionObjArgs(convert.from_capsule, Ref(capsule), nullptr);
}

at::Tensor tensor_from_python(Ref object) {
  const TensorConversion& convert = tensor_conversion();
  if (AtenTensorHandle handle; convert.from) {
    TORCH_CHECK(convert.from(object, &handle) == 0, "cannot take a tensor from Python");
    return at::Tensor(handle);
  }
  const Object capsule(python().PyObject_CallFunctionObjArgs(convert.to_capsule, object, nullptr));
  return at::Tensor(static_cast<AtenTensorHandle>(python().PyCapsule_GetPointer(capsule, nullptr)));
}

Ref sequence_of(const IValue* items, size_t count, bool is_list) {
  Object sequence((is_list ? python().PyList_New : python().PyTuple_New)(count));
  const auto set = is_list ? python().PyList_SetItem : python().PyTuple_SetItem;
  for (size_t i = 0; i < count; ++i) set(sequence, i, Object(to_python(items[i])).release());
  return sequence.release();
}

// Python's lock guards these.
using Tasks = std::multimap<When, std::function<void()>>;
Tasks* put_off = nullptr;
const void* excluding_thread = nullptr;
thread_local int bound_calls = 0;

void catch_up() {
  if (!put_off) return;
  const std::unique_ptr<Tasks> due(std::exchange(put_off, nullptr));
  for (const auto& task : *due) task.second();
}

// Returns whether Python will call `catch_up` as soon as this thread runs its code again.
bool arrange_to_catch_up() {
#ifdef _WIN32
  return false;
#else
  static constexpr auto run = [](void*) {
    try {
      return catch_up(), 0;
    } catch (...) {
      return set_python_error(), -1;
    }
  };
  if (syscall(SYS_gettid) == getpid()) return python().Py_AddPendingCall(run, nullptr) == 0;
  // Only the main thread makes pending calls. Any other can tell a profiler, if it has none.
  const Object profiler(python().PyObject_CallObject(python().PySys_GetObject("getprofile"), {}));
  if (profiler != python()._Py_NoneStruct || !python().PyEval_SetProfile) return false;
  const auto run_once = [](Ref, void*, int, Ref) {
    return python().PyEval_SetProfile(nullptr, nullptr), run(nullptr);
  };
  return python().PyEval_SetProfile(run_once, nullptr), true;
#endif
}

}  // namespace

void after_loading(std::function<void()> work, When when) {
  if (!holds_pythons_lock() || !(put_off || arrange_to_catch_up())) return work();
  if (!put_off) put_off = new Tasks();
  put_off->emplace(when, std::move(work));
}

Exclusion::Exclusion() : is_first_(bound_calls && holds_pythons_lock() && !excluding_thread) {
  if (is_first_) excluding_thread = &bound_calls;
}

Exclusion::~Exclusion() {
  if (is_first_) excluding_thread = nullptr;
}

BoundCall::BoundCall() {
  while (excluding_thread && excluding_thread != &bound_calls) {
    void* thread = python().PyEval_SaveThread();
    std::this_thread::sleep_for(std::chrono::microseconds(50));
    python().PyEval_RestoreThread(thread);
  }
  ++bound_calls;
}

BoundCall::~BoundCall() { --bound_calls; }

IValue kept(Ref object) {
  const auto drop = [](void* ref) {
    if (!has_python()) return;
    const InPython lock;
    python().Py_DecRef(static_cast<Ref>(ref));
  };
  IValue value(kObject, 0);
  value.object = std::shared_ptr<void>(shared(object), +drop);
  return value;
}

Ref to_python(const IValue& value) {
  switch (value.code) {
    case kNone:
      return shared(python()._Py_NoneStruct);
    case kTensor:
      return tensor_to_python(value.tensor);
    case kInteger:
      return python().PyLong_FromLongLong(value.integer);
    case kReal:
      return python().PyFloat_FromDouble(value.real);
    case kTruth:
      return python().PyBool_FromLong(value.integer != 0);
    case kText:
      return python().PyUnicode_DecodeUTF8(value.text.data(), value.text.size(), "replace");
    case kObject:
      return shared(static_cast<Ref>(value.object.get()));
    case kList:
    case kTuple:
      return sequence_of(value.items.data(), value.items.size(), value.code == kList);
    default:
      const IValue text = value.code == kDevice ? value.toDevice().str() : "";
      return call_bridge(
          "assemble", {std::string(1, value.code), value.integer, value.real, value.imaginary, text,
                       tuple_of(value.items.data(), value.items.size())});
  }
}

IValue to_value(Ref object) {
  const PythonApi& api = python();
  const Object type(api.PyObject_Type(object));
  IValue value;
  if (object == api._Py_NoneStruct) return value;
  if (api.PyType_IsSubtype(type, tensor_conversion().type)) {
    value.code = kTensor, value.tensor = tensor_from_python(object);
  } else if (type == api.PyFloat_Type) {
    value.code = kReal, value.real = api.PyFloat_AsDouble(object);
  } else if (int overflow = 0; type == api.PyLong_Type || type == api.PyBool_Type) {
    value.integer = api.PyLong_AsLongLongAndOverflow(object, &overflow);
    value.code = overflow ? kNone : type == api.PyLong_Type ? kInteger : kTruth;
  } else if (Size size = 0; type == api.PyUnicode_Type) {
    const char* text = api.PyUnicode_AsUTF8AndSize(object, &size);
    if (!text) throw_python_error();
    value = std::string_view(text, size);
  } else if (char* bytes; type == api.PyBytes_Type) {
    api.PyBytes_AsStringAndSize(object, &bytes, &size);
    value = std::string_view(bytes, size);
  } else if (type == api.PyList_Type || type == api.PyTuple_Type) {
    value.code = type == api.PyList_Type ? kList : kTuple;
    for (Size i = 0; i < api.PySequence_Size(object); ++i) {
      value.append(to_value(Object(api.PySequence_GetItem(object, i))));
    }
  }
  if (!value.isNone()) return value;
  const IValue whole = kept(object), taken_apart = bridge("take_apart", {whole});
  if (taken_apart.isNone()) return whole;
  const std::vector<IValue>& parts = taken_apart.items;
  value = IValue(static_cast<Code>(parts[0].text[0]), parts[1].integer);
  value.real = parts[2].real, value.imaginary = parts[3].real, value.items = parts[5].items;
  return value.code == kDevice ? c10::Device(parts[4].text) : value;
}

Ref call_bridge(const char* function, std::initializer_list<IValue> arguments) {
  const Object tuple(sequence_of(arguments.begin(), arguments.size(), false));
  return python().PyObject_CallObject(of_bridge(function), tuple);
}

IValue bridge(const char* function, std::initializer_list<IValue> arguments) {
  const Exclusion exclusion;
  const InPython lock;
  catch_up();
  return to_value(Object(call_bridge(function, arguments)));
}

// For casters.h.
bool from_python(void* object, const char* codes, IValue& value) {
  value = to_value(static_cast<Ref>(object));
  if (fits(codes, value)) return true;
  const IValue converted = bridge("convert", {codes, kept(static_cast<Ref>(object))});
  value = converted.isNone() ? converted : converted.items[0];
  return !converted.isNone();
}

void* new_python_object(const IValue& value) { return to_python(value); }

}  // namespace opforge::aten
