// c10::IValue, in which every value passes between C++ code, torch's dispatcher and Python.
#pragma once

#include <opforge/aten/tensor.h>

#include <utility>

namespace c10 {
class OPFORGE_APART IValue;
}

namespace opforge::aten {

// A type is spelled in these codes. A list's is followed by that of its items, a dictionary's by
// two, and a tuple's by any number and then ')'. support/bridge.py has the same.
enum Code : char {
  kNone = 'n',
  kTensor = 'T',
  kInteger = 'i',
  kUnsigned = 'u',  // a value has it only if it is too large for kInteger
  // Narrower integers have 1, 2 and 4, or 5, 6 and 7 if they are unsigned.
  kReal = 'f',
  kComplex = 'c',
  kTruth = 'b',
  kScalar = 'S',  // only for a type
  kText = 's',
  kScalarType = 'D',
  kLayout = 'L',
  kMemoryFormat = 'M',
  kDevice = 'V',
  kObject = 'O',  // of Python
  kOptional = '?',
  kList = '[',
  kTuple = '(',
  kDict = '{',
  kSlice = ':',
};

// Each has `spell`, which appends its codes, and `unpack`.
template <class T, class = void>
struct Type;

}  // namespace opforge::aten

namespace c10 {

class IValue {
  using Code = opforge::aten::Code;

 public:
  IValue();
  IValue(const IValue&);
  IValue(IValue&&) noexcept;
  IValue& operator=(IValue) noexcept;
  ~IValue();

  IValue(Code kind, int64_t number);
  IValue(std::nullopt_t) : IValue() {}
  IValue(const at::Tensor& tensor);
  IValue(const Scalar& number);
  IValue(std::string_view text);
  IValue(const char* text) : IValue(std::string_view(text)) {}
  IValue(const std::string& text) : IValue(std::string_view(text)) {}
  IValue(ScalarType type) : IValue(Code::kScalarType, static_cast<int64_t>(type)) {}
  IValue(Layout layout) : IValue(Code::kLayout, static_cast<int64_t>(layout)) {}
  IValue(MemoryFormat format) : IValue(Code::kMemoryFormat, static_cast<int64_t>(format)) {}
  IValue(Device device);
  IValue(const at::Generator& generator);
  template <class T, std::enable_if_t<std::is_arithmetic_v<T>, int> = 0>
  IValue(T number) : IValue(Scalar(number)) {}
  template <class T>
  IValue(const std::optional<T>& value) : IValue(value ? IValue(*value) : IValue()) {}
  template <class T>
  IValue(const OptionalArrayRef<T>& items) : IValue(items ? IValue(*items) : IValue()) {}
  template <class T>
  IValue(ArrayRef<T> items) : IValue(list_of<T>(items)) {}
  template <class T>
  IValue(const std::vector<T>& items) : IValue(list_of<T>(items)) {}
  template <class T, size_t N>
  IValue(const std::array<T, N>& items) : IValue(list_of<T>(items)) {}
  template <class T>
  IValue(const List<T>& items) : IValue(list_of<T>(items)) {}
  template <class... T>
  IValue(const std::tuple<T...>& parts) : IValue(Code::kTuple, 0) {
    std::apply([this](const auto&... part) { (append(part), ...); }, parts);
  }
  template <class A, class B>
  IValue(const std::pair<A, B>& parts) : IValue(Code::kTuple, 0) {
    append(parts.first), append(parts.second);
  }
  template <class Key, class Value>
  IValue(const Dict<Key, Value>& entries) : IValue(Code::kDict, 0) {
    for (const auto& entry : entries) append(entry.key()), append(entry.value());
  }

  void append(IValue&& item);

  bool isNone() const { return code == Code::kNone; }
  bool isTensor() const { return code == Code::kTensor; }
  bool isInt() const { return code == Code::kInteger; }
  bool isDouble() const { return code == Code::kReal; }
  bool isBool() const { return code == Code::kTruth; }
  bool isString() const { return code == Code::kText; }

  at::Tensor& toTensor() const;
  int64_t toInt() const;
  double toDouble() const;
  bool toBool() const;
  Scalar toScalar() const;
  const std::string& toStringRef() const;
  ScalarType toScalarType() const { return static_cast<ScalarType>(toInt()); }
  Layout toLayout() const { return static_cast<Layout>(toInt()); }
  MemoryFormat toMemoryFormat() const { return static_cast<MemoryFormat>(toInt()); }
  Device toDevice() const;
  template <class T>
  T to() const {
    return opforge::aten::Type<T>::unpack(*this);
  }
  template <class T>
  std::optional<T> toOptional() const {
    return to<std::optional<T>>();
  }
#define OPFORGE_LIST(Name, Item)            \
  template <class T = Item>                 \
  List<T> to##Name##List() const {          \
    return to<List<T>>();                   \
  }                                         \
  template <class T = Item>                 \
  std::vector<T> to##Name##Vector() const { \
    return to<std::vector<T>>();            \
  }
  OPFORGE_LIST(Int, int64_t)
  OPFORGE_LIST(Double, double)
  OPFORGE_LIST(Bool, bool)
  OPFORGE_LIST(Tensor, at::Tensor)
#undef OPFORGE_LIST
  const std::vector<IValue>& parts() const;

  Code code = Code::kNone;
  int64_t integer = 0;
  double real = 0, imaginary = 0;
  mutable at::Tensor tensor;
  std::string text;
  std::vector<IValue> items;  // a dictionary's keys and values take turns
  std::shared_ptr<void> object;

 private:
  template <class T, class Items>
  static IValue list_of(const Items& all) {
    IValue list(Code::kList, 0);
    for (const T& item : all) list.append(item);
    return list;
  }
};

}  // namespace c10

namespace opforge::aten {

using c10::IValue;

template <class T>
using TypeOf = Type<std::remove_cv_t<std::remove_reference_t<T>>>;

#define OPFORGE_TYPE(T, code, Result, expression)                    \
  template <>                                                        \
  struct Type<T> {                                                   \
    static void spell(std::string& codes) { codes += code; }         \
    static Result unpack(const IValue& value) { return expression; } \
  };
OPFORGE_TYPE(void, "()", void, void(value))
OPFORGE_TYPE(at::Tensor, kTensor, at::Tensor&, value.toTensor())
OPFORGE_TYPE(bool, kTruth, bool, value.toBool())
OPFORGE_TYPE(c10::Scalar, kScalar, c10::Scalar, value.toScalar())
OPFORGE_TYPE(std::string, kText, std::string, value.toStringRef())
OPFORGE_TYPE(std::string_view, kText, std::string_view, value.toStringRef())
OPFORGE_TYPE(const char*, kText, const char*, value.toStringRef().c_str())
OPFORGE_TYPE(c10::ScalarType, kScalarType, c10::ScalarType, value.toScalarType())
OPFORGE_TYPE(c10::Layout, kLayout, c10::Layout, value.toLayout())
OPFORGE_TYPE(c10::MemoryFormat, kMemoryFormat, c10::MemoryFormat, value.toMemoryFormat())
OPFORGE_TYPE(c10::Device, kDevice, c10::Device, value.toDevice())
OPFORGE_TYPE(at::Generator, kObject, at::Generator, at::Generator{value.object})
#undef OPFORGE_TYPE

// Python takes a `char` for text.
template <class T>
struct Type<T, std::enable_if_t<std::is_integral_v<T> && !std::is_same_v<T, char>>> {
  static void spell(std::string& codes) {
    codes += (std::is_signed_v<T> ? " 12 4   i" : " 56 7   u")[sizeof(T)];
  }
  static T unpack(const IValue& value) { return static_cast<T>(value.toInt()); }
};

template <class T>
struct Type<T, std::enable_if_t<std::is_floating_point_v<T>>> {
  static void spell(std::string& codes) { codes += kReal; }
  static T unpack(const IValue& value) { return static_cast<T>(value.toDouble()); }
};

// What owns the items that a T may only point to.
template <class T>
using Owner = std::decay_t<decltype(Type<T>::unpack(std::declval<IValue>()))>;

template <class T>
struct Type<std::optional<T>> {
  static void spell(std::string& codes) { Type<T>::spell(codes += kOptional); }
  static std::optional<Owner<T>> unpack(const IValue& value) {
    if (value.isNone()) return std::nullopt;
    return Type<T>::unpack(value);
  }
};

template <class T, class Container = std::vector<T>>
struct ListType {
  static void spell(std::string& codes) { Type<T>::spell(codes += kList); }
  static Container unpack(const IValue& value) {
    Container items;
    for (const IValue& item : value.parts()) items.push_back(Type<T>::unpack(item));
    return items;
  }
};
template <class T>
struct Type<std::vector<T>> : ListType<T> {};
template <class T>
struct Type<c10::ArrayRef<T>> : ListType<T> {};
template <class T>
struct Type<c10::List<T>> : ListType<T, c10::List<T>> {};

template <class T>
struct Type<c10::OptionalArrayRef<T>> : Type<std::optional<std::vector<T>>> {
  struct Items {
    operator c10::OptionalArrayRef<T>() const {
      return items ? c10::OptionalArrayRef<T>(*items) : std::nullopt;
    }
    std::optional<std::vector<T>> items;
  };
  static Items unpack(const IValue& value) { return {value.toOptional<std::vector<T>>()}; }
};

template <class Tuple, class... T>
struct TupleType {
  static void spell(std::string& codes) {
    codes += kTuple, (TypeOf<T>::spell(codes), ...), codes += ')';
  }
  static Tuple unpack(const IValue& value) {
    [[maybe_unused]] const IValue* next = value.parts().data();
    return Tuple{TypeOf<T>::unpack(*next++)...};
  }
};
template <class... T>
struct Type<std::tuple<T...>> : TupleType<std::tuple<std::decay_t<T>...>, T...> {};
template <class A, class B>
struct Type<std::pair<A, B>> : TupleType<std::pair<A, B>, A, B> {};

template <class Key, class Value>
struct Type<c10::Dict<Key, Value>> {
  static void spell(std::string& codes) {
    Type<Key>::spell(codes += kDict), Type<Value>::spell(codes);
  }
  static c10::Dict<Key, Value> unpack(const IValue& value) {
    c10::Dict<Key, Value> entries;
    for (size_t i = 0; i < value.parts().size(); i += 2) {
      entries.insert(Type<Key>::unpack(value.items[i]), Type<Value>::unpack(value.items[i + 1]));
    }
    return entries;
  }
};

// `description` is "NAME CODES ARGUMENT_NAMES", and must live for ever. The codes are those of a
// tuple of the arguments, and then of the result.
IValue call_operator(const char* description, const IValue* arguments, size_t count);

// The generated functions reach it as a template argument, so that an unused one costs little.
struct Dispatch {
  template <class Result, class... Arguments>
  static Result call(const char* description, const Arguments&... arguments) {
    const IValue values[] = {IValue(arguments)..., IValue()};
    return Type<Result>::unpack(call_operator(description, values, sizeof...(Arguments)));
  }
  template <class... Results>
  using Tuple = std::tuple<Results...>;
  template <class... Tensors>
  static auto tie(const Tensors&... tensors) {
    return std::tie(const_cast<Tensors&>(tensors)...);
  }
};

// It stands around each function that pybind11 itself calls; see `Exclusion` in the support.
struct BoundCall {
  BoundCall();
  ~BoundCall();
};

// A C++ function of any signature.
struct OPFORGE_APART Callable {
  template <class Function>
  static Callable of(Function function) {
    return typed(function, static_cast<decltype(signature(function))>(nullptr));
  }

  IValue operator()(const IValue* arguments) const { return invoke(state.get(), arguments); }

  std::string codes;  // as for `call_operator`
  IValue (*invoke)(void* state, const IValue* arguments);
  std::shared_ptr<void> state;
  uint64_t sizes = 0;  // a bit for each IntArrayRef, for which Python must give a tuple or a list

 private:
  template <class Result, class... Arguments>
  static auto signature(Result (*)(Arguments...)) -> Result (*)(Arguments...);
  template <class Result, class Class, class... Arguments>
  static auto signature(Result (Class::*)(Arguments...) const) -> Result (*)(Arguments...);
  template <class Result, class Class, class... Arguments>
  static auto signature(Result (Class::*)(Arguments...)) -> Result (*)(Arguments...);
  template <class Lambda>
  static auto signature(Lambda) -> decltype(signature(&Lambda::operator()));

  template <class T>
  static T& as_lvalue(T&& value) {
    return value;
  }

  template <class Function, class Result, class... Arguments, size_t... kPlaces>
  static IValue apply(Function& function, Result (*)(Arguments...), const IValue* values,
                      std::index_sequence<kPlaces...>) {
    if constexpr (std::is_void_v<Result>) {
      return function(as_lvalue(TypeOf<Arguments>::unpack(values[kPlaces]))...), IValue();
    } else {
      return IValue(function(as_lvalue(TypeOf<Arguments>::unpack(values[kPlaces]))...));
    }
  }

  template <class Function, class Result, class... Arguments>
  static Callable typed(Function function, Result (*)(Arguments...)) {
    std::string codes;
    TupleType<void, Arguments...>::spell(codes);
    TypeOf<Result>::spell(codes);
    const auto invoke = [](void* state, const IValue* values) {
      return apply(*static_cast<Function*>(state), static_cast<Result (*)(Arguments...)>(nullptr),
                   values, std::index_sequence_for<Arguments...>());
    };
    const auto destroy = [](void* state) { delete static_cast<Function*>(state); };
    [[maybe_unused]] uint64_t sizes = 0, bit = 1;
    ((sizes |= std::is_same_v<std::decay_t<Arguments>, c10::IntArrayRef> * bit, bit <<= 1), ...);
    return {codes, invoke, own(new Function(function), destroy), sizes};
  }

  static std::shared_ptr<void> own(void* state, void (*destroy)(void*));
};

}  // namespace opforge::aten
