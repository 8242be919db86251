// Python functions and modules that stand for C++ functions.

#include "python_api.h"

namespace opforge::aten {
namespace {

// Under pybind11, Python's lock keeps a module's functions from running side by side. Ours give
// that lock up, since their threads may need it to call an operator. So this one does its job.
std::mutex library_lock;
thread_local int lock_depth = 0;

// Returns the depth so far.
int set_lock_depth(int depth) {
  if (depth && !lock_depth) library_lock.lock();
  if (!depth && lock_depth) library_lock.unlock();
  return std::exchange(lock_depth, depth);
}

#ifndef _WIN32
[[maybe_unused]] const int after_fork = pthread_atfork(nullptr, nullptr, [] {
  new (&library_lock) std::mutex();  // the thread that held it is gone
  if (lock_depth) library_lock.lock();
});
#endif

struct PythonFunction {
  std::string name, doc;
  std::vector<pybind11::Overload> overloads;
  IValue signatures{kList, 0};  // for bridge.py. Without any, the arguments are taken as they come
  MethodDefinition definition;
};

// A function can be pickled by its name only if it belongs to a module, so it gets one of its own.
struct Holder : ModuleDefinition {
  PythonFunction* function;
};
constexpr int kStableAbi = 3;

IValue run_outside_python(const pybind11::Overload& overload, const IValue* arguments) {
  void* thread = python().PyEval_SaveThread();
  const int depth = set_lock_depth(lock_depth + overload.takes_lock);
  IValue result;
  std::exception_ptr error;
  try {
    result = overload.function(arguments);
#ifdef __GLIBCXX__
  } catch (abi::__forced_unwind&) {
    throw;
#endif
  } catch (...) {
    error = std::current_exception();
  }
  set_lock_depth(depth);
  python().PyEval_RestoreThread(thread);  // in no destructor, since it may end this thread
  if (error) std::rethrow_exception(error);
  return result;
}

// Adds the defaults, and returns whether the values are then just what the overload takes.
bool complete(const pybind11::Overload& overload, std::vector<IValue>& values) {
  size_t place = 0;
  const char* codes = overload.function.codes.c_str() + 1;
  for (; *codes != ')'; codes = after_type(codes), ++place) {
    const bool has_default =
        place < overload.arguments.size() && overload.arguments[place].otherwise;
    if (place == values.size() && has_default)
      values.push_back(*overload.arguments[place].otherwise);
    if (place == values.size() || !fits(codes, values[place])) return false;
  }
  return place == values.size();
}

template <bool kIsNamed>
Ref call_from_python(Ref self, const Ref* arguments, Size count, Ref keywords) try {
  const auto& function =
      kIsNamed ? *static_cast<Holder*>(python().PyModule_GetDef(self))->function
               : *static_cast<PythonFunction*>(python().PyCapsule_GetPointer(self, nullptr));
  std::vector<IValue> values;
  values.reserve(count);
  for (Size i = 0; i < count && !keywords; ++i) values.push_back(to_value(arguments[i]));
  size_t chosen = 0;
  if (!function.signatures.items.empty() &&
      (keywords || !complete(function.overloads[0], values))) {
    IValue given(kTuple, 0);
    const Size all = count + (keywords ? python().PySequence_Size(keywords) : 0);
    for (Size i = 0; i < all; ++i) given.append(kept(arguments[i]));
    IValue found = bridge("resolve", {function.name, function.signatures, given,
                                      keywords ? kept(keywords) : IValue(kTuple, 0)});
    chosen = found.items[0].integer, values = std::move(found.items[1].items);
  }
  return to_python(run_outside_python(function.overloads[chosen], values.data()));
} catch (...) {
  return set_python_error(), nullptr;
}

// It takes over `function`.
IValue python_object_of(PythonFunction* function, const IValue& module_name) {
  const auto destroy = [](Ref capsule) {
    delete static_cast<PythonFunction*>(python().PyCapsule_GetPointer(capsule, nullptr));
  };
  const InPython lock;
  Holder* holder = module_name.isNone() ? nullptr : new Holder{{1, {}, "opforge"}, function};
  const Object self(holder ? python().PyModule_Create2(holder, kStableAbi)
                           : python().PyCapsule_New(function, nullptr, destroy));
  function->definition = {function->name.c_str(),
                          holder ? call_from_python<true> : call_from_python<false>};
  function->definition.doc = function->doc.c_str();
  const Object name(to_python(module_name));
  return kept(Object(python().PyCFunction_NewEx(&function->definition, self, name)));
}

}  // namespace

bool pybind11_would_hold_the_lock() { return lock_depth || holds_pythons_lock(); }

IValue python_function(Callable callable) {
  auto* function = new PythonFunction{"function", "", {}, {kList, 0}, {}};
  function->overloads.emplace_back(std::move(callable)).takes_lock = false;
  return python_object_of(function, {});
}

}  // namespace opforge::aten

namespace pybind11 {

using namespace opforge::aten;

gil_scoped_release::gil_scoped_release() : depth_(set_lock_depth(0)) {}
gil_scoped_release::~gil_scoped_release() { set_lock_depth(depth_); }

void Overload::add(const arg& argument) { arguments.push_back(argument); }

void* module_::create(const char* name, void (*fill)(module_&)) try {
  auto* definition = new ModuleDefinition();
  definition->name = name;
  Object made(python().PyModule_Create2(definition, kStableAbi));
  module_ module(kept(made));
  fill(module);
  return made.release();
} catch (const std::exception& error) {
  return c10::Error(error.what(), "ImportError").set_error(), nullptr;
}

module_& module_::add(const char* name, const Overload& overload) {
  // The overloads so far, by module and name.
  static auto& all = *new std::map<std::pair<void*, std::string>, std::vector<Overload>>();
  std::vector<Overload>& overloads = all[{module_object_.object.get(), name}];
  overloads.push_back(overload);
  auto* function = new PythonFunction{name, "", overloads, {kList, 0}, {}};
  for (const Overload& item : overloads) {
    IValue arguments(kList, 0);
    for (const arg& argument : item.arguments) {
      const IValue name_and_default[] = {argument.name, argument.otherwise};
      arguments.append(tuple_of(name_and_default, argument.otherwise ? 2 : 1));
    }
    const IValue parts[] = {item.function.codes, arguments, item.doc,
                            static_cast<int64_t>(item.function.sizes)};
    function->signatures.append(tuple_of(parts, std::size(parts)));
  }
  function->doc = bridge("document", {name, function->signatures}).text;
  attr(name) = python_object_of(function, bridge("member", {module_object_, "__name__"}));
  return *this;
}

module_ module_::def_submodule(const char* name, const char* doc) {
  return module_(bridge("submodule", {module_object_, name, doc}));
}

void module_::Attribute::operator=(const c10::IValue& value) const {
  bridge("set_member", {module.module_object_, name, value});
}

}  // namespace pybind11
