// Python's stable C interface. It is looked up at run time, so a library loads without Python too.
#pragma once

#include <opforge/aten/core.h>
#include <opforge/aten/module.h>
#include <torch/csrc/stable/c/shim.h>

#include <cstring>
#include <mutex>

#ifdef _WIN32
extern "C" __declspec(dllimport) void* __stdcall GetModuleHandleA(const char* name);
extern "C" __declspec(dllimport) void* __stdcall GetProcAddress(void* module, const char* name);
#else
#include <dlfcn.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>
#endif
#ifdef __GLIBCXX__
#include <cxxabi.h>
#endif

namespace opforge::aten {

struct PyObject;
using Ref = PyObject*;
using Size = intptr_t;

// Null if no loaded library has it.
inline void* find_symbol([[maybe_unused]] const char* dll, const char* name) {
#ifdef _WIN32
  void* module = GetModuleHandleA(dll);
  return module ? GetProcAddress(module, name) : nullptr;
#else
  return dlsym(RTLD_DEFAULT, name);
#endif
}

struct MethodDefinition {
  const char* name;
  Ref (*call)(Ref self, const Ref* arguments, Size count, Ref keywords);
  int flags = 0x82;  // METH_FASTCALL | METH_KEYWORDS
  const char* doc = nullptr;
};

struct ModuleDefinition {
  Size references = 1;
  void* head[4] = {};
  const char* name;
  const char* doc = nullptr;
  Size state_size = -1;
  void* hooks[5] = {};
};

struct PythonApi {
#define OPFORGE_SYMBOL(Type, name) \
  std::add_pointer_t<Type> name =  \
      reinterpret_cast<std::add_pointer_t<Type>>(find_symbol("python3.dll", #name));
  OPFORGE_SYMBOL(int(), Py_IsInitialized)
  OPFORGE_SYMBOL(int(), PyGILState_Ensure)
  OPFORGE_SYMBOL(void(int), PyGILState_Release)
  OPFORGE_SYMBOL(void*(), PyEval_SaveThread)
  OPFORGE_SYMBOL(void(void*), PyEval_RestoreThread)
  OPFORGE_SYMBOL(void(Ref), Py_IncRef)
  OPFORGE_SYMBOL(void(Ref), Py_DecRef)
  OPFORGE_SYMBOL(Ref(const char*, const char*, int), Py_CompileString)
  OPFORGE_SYMBOL(Ref(Ref, Ref, Ref), PyEval_EvalCode)
  OPFORGE_SYMBOL(Ref(), PyDict_New)
  OPFORGE_SYMBOL(Ref(Ref, const char*), PyDict_GetItemString)
  OPFORGE_SYMBOL(Ref(Ref, Ref), PyObject_CallObject)
  OPFORGE_SYMBOL(Ref(Ref, ...), PyObject_CallFunctionObjArgs)
  OPFORGE_SYMBOL(Ref(Ref), PyObject_Type)
  OPFORGE_SYMBOL(int(Ref, Ref), PyType_IsSubtype)
  OPFORGE_SYMBOL(Ref(Size), PyTuple_New)
  OPFORGE_SYMBOL(int(Ref, Size, Ref), PyTuple_SetItem)
  OPFORGE_SYMBOL(Ref(Size), PyList_New)
  OPFORGE_SYMBOL(int(Ref, Size, Ref), PyList_SetItem)
  OPFORGE_SYMBOL(Size(Ref), PySequence_Size)
  OPFORGE_SYMBOL(Ref(Ref, Size), PySequence_GetItem)
  OPFORGE_SYMBOL(Ref(long), PyBool_FromLong)
  OPFORGE_SYMBOL(Ref(long long), PyLong_FromLongLong)
  OPFORGE_SYMBOL(long long(Ref, int*), PyLong_AsLongLongAndOverflow)
  OPFORGE_SYMBOL(Ref(double), PyFloat_FromDouble)
  OPFORGE_SYMBOL(double(Ref), PyFloat_AsDouble)
  OPFORGE_SYMBOL(Ref(const char*, Size, const char*), PyUnicode_DecodeUTF8)
  OPFORGE_SYMBOL(const char*(Ref, Size*), PyUnicode_AsUTF8AndSize)
  OPFORGE_SYMBOL(void(Ref*, Ref*, Ref*), PyErr_Fetch)
  OPFORGE_SYMBOL(void(Ref*, Ref*, Ref*), PyErr_NormalizeException)
  OPFORGE_SYMBOL(int(Ref, Ref), PyException_SetTraceback)
  OPFORGE_SYMBOL(void(Ref, Ref), PyErr_SetObject)
  OPFORGE_SYMBOL(Ref(void*, const char*, void (*)(Ref)), PyCapsule_New)
  OPFORGE_SYMBOL(void*(Ref, const char*), PyCapsule_GetPointer)
  OPFORGE_SYMBOL(Ref(MethodDefinition*, Ref, Ref), PyCFunction_NewEx)
  OPFORGE_SYMBOL(Ref(ModuleDefinition*, int), PyModule_Create2)
  OPFORGE_SYMBOL(ModuleDefinition*(Ref), PyModule_GetDef)
  OPFORGE_SYMBOL(int(Ref, char**, Size*), PyBytes_AsStringAndSize)
  OPFORGE_SYMBOL(int(int (*)(void*), void*), Py_AddPendingCall)
  OPFORGE_SYMBOL(Ref(const char*), PySys_GetObject)
  // These two are no part of the stable interface, so they may be null.
  OPFORGE_SYMBOL(int(), PyGILState_Check)
  OPFORGE_SYMBOL(void(int (*)(Ref, void*, int, Ref), Ref), PyEval_SetProfile)
  OPFORGE_SYMBOL(PyObject, _Py_NoneStruct)
  OPFORGE_SYMBOL(PyObject, PyBytes_Type)
  OPFORGE_SYMBOL(PyObject, PyBool_Type)
  OPFORGE_SYMBOL(PyObject, PyLong_Type)
  OPFORGE_SYMBOL(PyObject, PyFloat_Type)
  OPFORGE_SYMBOL(PyObject, PyUnicode_Type)
  OPFORGE_SYMBOL(PyObject, PyList_Type)
  OPFORGE_SYMBOL(PyObject, PyTuple_Type)
#undef OPFORGE_SYMBOL
};

inline const PythonApi& python() {
  static const PythonApi api;
  return api;
}

inline bool has_python() { return python().Py_IsInitialized && python().Py_IsInitialized(); }

inline bool holds_pythons_lock() {
  return has_python() && python().PyGILState_Check && python().PyGILState_Check();
}

// A function that pybind11 calls counts on Python's lock, which Python may hand on in the middle.
// Meanwhile, this keeps the library's other functions from starting.
class Exclusion : NotCopied {
 public:
  Exclusion();
  ~Exclusion();

 private:
  bool is_first_;
};

// Holds Python's lock.
class InPython : NotCopied {
 public:
  InPython() {
    TORCH_CHECK(has_python(),
                "this use of ATen needs Python, since the library was built on "
                "torch's stable ABI");
    state_ = python().PyGILState_Ensure();
  }
  ~InPython() { python().PyGILState_Release(state_); }

 private:
  int state_;
};

[[noreturn]] void throw_python_error();

// A new reference, for use under Python's lock. A null one stands for an exception.
class Object : NotCopied {
 public:
  explicit Object(Ref made) : ref_(made) {
    if (!made) throw_python_error();
  }
  ~Object() { python().Py_DecRef(ref_); }
  operator Ref() const { return ref_; }
  Ref release() { return std::exchange(ref_, nullptr); }

 private:
  Ref ref_;
};

// These need Python's lock.
Ref to_python(const IValue& value);
IValue to_value(Ref object);
IValue kept(Ref object);
// Calls a function of bridge.py. The first returns the object as it is.
Ref call_bridge(const char* function, std::initializer_list<IValue> arguments);
IValue bridge(const char* function, std::initializer_list<IValue> arguments);

// Definitions are early, so that a library whose definition is refused replaces no kernel.
enum class When { kEarly, kLate };
// Runs it once the dynamic loader is done. Python code would let another thread take Python's
// lock, and that one may then wait for the loader's.
void after_loading(std::function<void()> work, When when = When::kLate);

bool pybind11_would_hold_the_lock();

// A Python function that runs `callable` without Python's lock.
IValue python_function(Callable callable);
IValue tuple_of(const IValue* values, size_t count);

// Where the codes of the next type begin.
const char* after_type(const char* codes);
bool fits(const char* codes, const IValue& value);

}  // namespace opforge::aten
