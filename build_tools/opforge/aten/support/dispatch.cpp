// Calls operators and registers kernels. What torch's C interface cannot pass goes through Python.

#include <set>

#include "python_api.h"

#define OPFORGE_NAME(name) #name,

namespace opforge::aten {
namespace {

constexpr uint64_t kTorchVersion = TORCH_TARGET_VERSION;
constexpr size_t kMostArguments = 64, kMostKernels = 256;

bool can_pass(const char* codes, const IValue& value) {
  return value.isNone() || !std::strchr("SO", codes[std::strspn(codes, "?[")]);
}

StableIValue encode(const char* codes, const IValue& value) {
  StableIValue word = 0;
  if (*codes == kOptional) {
    if (value.isNone()) return 0;
    return reinterpret_cast<StableIValue>(new StableIValue(encode(codes + 1, value)));
  } else if (AtenTensorHandle handle; *codes == kTensor) {
    aoti_torch_new_tensor_handle(value.tensor.handle(), &handle);
    return reinterpret_cast<StableIValue>(handle);
  } else if (StableListHandle list; *codes == kList) {
    torch_new_list_reserve_size(value.items.size(), &list);
    for (const IValue& item : value.items) torch_list_push_back(list, encode(codes + 1, item));
    return reinterpret_cast<StableIValue>(list);
  } else if (StringHandle text; *codes == kText) {
    torch_new_string_handle(value.text.data(), value.text.size(), &text);
    return reinterpret_cast<StableIValue>(text);
  }
  return std::memcpy(&word,
                     *codes == kReal ? static_cast<const void*>(&value.real) : &value.integer,
                     sizeof word),
         word;
}

// It frees what the word points to.
IValue decode(const char* codes, StableIValue word) {
  IValue value(static_cast<Code>(*codes), static_cast<int64_t>(word));
  size_t size = 0;
  if (*codes == kOptional) {
    const std::unique_ptr<StableIValue> inner(reinterpret_cast<StableIValue*>(word));
    return inner ? decode(codes + 1, *inner) : IValue();
  } else if (*codes == kTensor) {
    value.tensor = at::Tensor(reinterpret_cast<AtenTensorHandle>(word));
  } else if (const auto list = reinterpret_cast<StableListHandle>(word); *codes == kList) {
    torch_list_size(list, &size);
    for (size_t i = 0; i < size; ++i) {
      torch_list_get_item(list, i, &word);
      value.append(decode(codes + 1, word));
    }
    torch_delete_list(list);
  } else if (const auto text = reinterpret_cast<StringHandle>(word); *codes == kText) {
    const char* letters = nullptr;
    torch_string_c_str(text, &letters), torch_string_length(text, &size);
    value.text.assign(letters, size);
    torch_delete_string(text);
  } else if (*codes == kReal) {
    std::memcpy(&value.real, &word, sizeof word);
  }
  return value;
}

// A tuple takes one word of the stack for each of its parts.
IValue decode_all(const char* codes, const StableIValue* stack) {
  if (*codes != kTuple) return decode(codes, *stack);
  IValue tuple(kTuple, 0);
  for (++codes; *codes != ')'; codes = after_type(codes)) tuple.append(decode(codes, *stack++));
  return tuple;
}

void encode_all(const char* codes, const IValue* values, StableIValue* stack) {
  for (++codes; *codes != ')'; codes = after_type(codes)) *stack++ = encode(codes, *values++);
}

struct Operator {
  std::string name, overload;
  const char *arguments, *result;
  // A later torch may have changed its schema, and the C interface would not notice.
  bool may_use_c;
};

const Operator& operator_of(const char* description) {
  // Never freed, since a thread may call operators from its own last destructors.
  static thread_local auto& known = *new std::unordered_map<const char*, Operator>();
  if (const auto found = known.find(description); found != known.end()) return found->second;
  const std::string name(description, std::strcspn(description, " "));
  const char* arguments = description + name.size() + 1;
  const size_t dot = name.find('.');
  Operator op{name.substr(0, dot), dot == name.npos ? "" : name.substr(dot + 1), arguments,
              after_type(arguments), true};
  op.may_use_c = *op.result != kScalar && name.rfind("aten::", 0) == 0 &&
                 (!has_python() || bridge("is_unchanged", {description}).toBool());
  return known[description] = op;
}

// The C interface takes a bare function, so each kernel gets one of these.
Callable* kernels[kMostKernels];
struct {
  const std::string* name;
  TorchLibraryHandle library;
} registrations[kMostKernels];
size_t kernel_count = 0;

void run_kernel(const Callable& kernel, StableIValue* stack) {
  const char* result = after_type(kernel.codes.c_str());
  const IValue returned = kernel(decode_all(kernel.codes.c_str(), stack).items.data());
  if (*result == kTuple) return encode_all(result, returned.items.data(), stack);
  *stack = encode(result, returned);
}

using BoxedKernel = void (*)(StableIValue*, uint64_t, uint64_t);

template <size_t kIndex>
void boxed_kernel(StableIValue* stack, uint64_t, uint64_t) {
  run_kernel(*kernels[kIndex], stack);
}

template <size_t... kIndices>
BoxedKernel boxed_kernel_at(size_t index, std::index_sequence<kIndices...>) {
  static constexpr BoxedKernel kAll[] = {boxed_kernel<kIndices>...};
  return kAll[index];
}

bool c_can_register(const std::string& codes) {
  const size_t result = after_type(codes.c_str()) - codes.c_str();
  const bool has_inner_tuple =
      codes.find(kTuple, 1) < result || codes.find(kTuple, result + 1) != codes.npos;
  return codes.find_first_of("SO{") == codes.npos && !has_inner_tuple &&
         kernel_count < kMostKernels;
}

std::string type_in_schema(const char* codes) {
  static const char kCodes[] = "TifbSsDLMVO";
  static const char* const kNames[] = {"Tensor",       "int",    "float",      "bool",
                                       "Scalar",       "str",    "ScalarType", "Layout",
                                       "MemoryFormat", "Device", "Generator"};
  if (*codes == kOptional) return type_in_schema(codes + 1) + "?";
  if (*codes == kList) return type_in_schema(codes + 1) + "[]";
  if (const char* known = std::strchr(kCodes, *codes)) return kNames[known - kCodes];
  TORCH_CHECK(*codes == kDict || *codes == kTuple, "an operator's integers must be int64_t");
  std::string text;
  const char* end = after_type(codes) - (*codes == kTuple);
  for (const char* part = codes + 1; part != end; part = after_type(part)) {
    text += (text.empty() ? "" : ", ") + type_in_schema(part);
  }
  return (*codes == kDict ? "Dict(" : "(") + text + ")";
}

// As torch infers it, with names like _0.
std::string numbered(const char* codes) {
  if (*codes != kTuple) return type_in_schema(codes) + " _0";
  std::string text;
  int count = 0;
  for (++codes; *codes != ')'; codes = after_type(codes), ++count) {
    text += (count ? ", " : "") + type_in_schema(codes) + " _" + std::to_string(count);
  }
  return text;
}

void define(const std::string& space, const std::string& schema, bool is_inferred,
            torch::Library::Tags tags) {
  if (has_python()) {  // the C interface knows neither tags nor that a schema may hide aliases
    static const char* const kTags[] = {OPFORGE_TAGS(OPFORGE_NAME)};
    IValue names(kList, 0);
    for (const at::Tag tag : tags) names.append(kTags[static_cast<int>(tag)]);
    return after_loading([=] { bridge("define", {space, schema, is_inferred, names}); },
                         When::kEarly);
  }
  TorchLibraryHandle library;
  TORCH_CHECK(aoti_torch_library_init_fragment(space.c_str(), __FILE__, __LINE__, &library) == 0 &&
                  aoti_torch_library_def(library, schema.c_str()) == 0,
              "cannot define ", schema);
}

}  // namespace

IValue call_operator(const char* description, const IValue* arguments, size_t count) {
  const Operator& op = operator_of(description);
  bool uses_c = op.may_use_c && count <= kMostArguments;
  const char* codes = op.arguments + 1;
  for (size_t i = 0; uses_c && i < count; ++i, codes = after_type(codes)) {
    uses_c = can_pass(codes, arguments[i]);
  }
  if (StableIValue stack[kMostArguments]; uses_c) {
    encode_all(op.arguments, arguments, stack);
    if (torch_call_dispatcher(op.name.c_str(), op.overload.c_str(), stack, kTorchVersion) == 0) {
      return decode_all(op.result, stack);
    }
  }
  // The C interface does not tell which exception it met, so Python meets it again.
  return bridge(uses_c ? "call_again" : "call", {description, tuple_of(arguments, count)});
}

}  // namespace opforge::aten

// Takes away its kernels for an operator. opforge.jit calls it when an edit defines that again.
extern "C" OPFORGE_EXPORTED void opforge_unregister(const char* name) {
  using namespace opforge::aten;
  bridge("unregister", {name});
  for (auto& [own, library] : registrations) {
    if (library && *own == name) aoti_torch_delete_library_object(std::exchange(library, nullptr));
  }
}

c10::OperatorHandle c10::Dispatcher::findSchemaOrThrow(const char* name,
                                                       const char* overload) const {
  opforge::aten::bridge("require_operator", {name, overload});
  return {*overload ? c10::str(name, ".", overload) : name};
}

const char* c10::OperatorHandle::describe(const std::string& codes) const {
  static std::mutex mutex;
  static auto& all = *new std::set<std::string>();
  const std::lock_guard<std::mutex> lock(mutex);
  return all.insert(name + " " + codes + " ").first->c_str();
}

namespace torch {

using namespace opforge::aten;

CppFunction dispatch(DispatchKey key, CppFunction function) { return function.key = key, function; }

CppFunction dispatch(DeviceType device, CppFunction function) {
  static const std::map<DeviceType, DispatchKey> kKeys = {
      {kCPU, DispatchKey::CPU},
      {kCUDA, DispatchKey::CUDA},
      {kHIP, DispatchKey::HIP},
      {kXPU, DispatchKey::XPU},
      {kMPS, DispatchKey::MPS},
      {kMeta, DispatchKey::Meta},
      {kPrivateUse1, DispatchKey::PrivateUse1},
  };
  TORCH_CHECK(kKeys.count(device), "Device type ", device,
              " cannot be overloaded at dispatch time");
  return dispatch(kKeys.at(device), function);
}

Library& Library::def(const std::string& schema, Tags tags) {
  return define(space_, schema, false, tags), *this;
}

Library& Library::def(const std::string& name_or_schema, const CppFunction& function, Tags tags) {
  const size_t start = name_or_schema.find_first_not_of(" \n");
  const size_t end = name_or_schema.find_first_of("( \n", start);
  const char* codes = function.callable.codes.c_str();
  const bool is_name = name_or_schema.find('(') == name_or_schema.npos;
  const std::string types = "(" + numbered(codes) + ") -> (" + numbered(after_type(codes)) + ")";
  define(space_, is_name ? name_or_schema + types : name_or_schema, is_name, tags);
  return impl(name_or_schema.substr(start, end - start), function);
}

Library& Library::impl(const std::string& name, const CppFunction& function) {
  static const char* const kKeys[] = {OPFORGE_DISPATCH_KEYS(OPFORGE_NAME)};
  const char* key = kKeys[static_cast<int>(function.key.value_or(key_))];
  if (!c_can_register(function.callable.codes)) {
    after_loading([=, space = space_] {
      bridge("implement", {space, name, key, python_function(function.callable)});
    });
    return *this;
  }
  kernels[kernel_count] = new Callable(function.callable);
  after_loading([=, space = space_, place = kernel_count++] {
    auto& [whole_name, library] = registrations[place];
    whole_name = new std::string(name.find("::") == name.npos ? space + "::" + name : name);
    const BoxedKernel boxed = boxed_kernel_at(place, std::make_index_sequence<kMostKernels>());
    TORCH_CHECK(
        aoti_torch_library_init_impl(space.c_str(), key, __FILE__, __LINE__, &library) == 0 &&
            torch_library_impl(library, name.c_str(), boxed, kTorchVersion) == 0,
        "cannot register a kernel for ", name);
  });
  return *this;
}

RegisterOperators& RegisterOperators::op(const std::string& name_or_schema,
                                         const CppFunction& function) {
  const std::string space = name_or_schema.substr(0, name_or_schema.find("::"));
  return Library(space.c_str()).def(name_or_schema, function), *this;
}

}  // namespace torch
