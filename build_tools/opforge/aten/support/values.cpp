// c10::IValue, and the codes of types.

#include "python_api.h"

namespace c10 {

using namespace opforge::aten;

IValue::IValue() = default;
IValue::IValue(const IValue&) = default;
IValue::IValue(IValue&&) noexcept = default;
IValue::~IValue() = default;

IValue& IValue::operator=(IValue other) noexcept {
  this->~IValue();
  return *new (this) IValue(std::move(other));
}

IValue::IValue(Code kind, int64_t number) : code(kind), integer(number) {}
IValue::IValue(const at::Tensor& value) : code(kTensor), tensor(value) {}
IValue::IValue(std::string_view value) : code(kText), text(value) {}
IValue::IValue(const at::Generator& value)
    : code(value.object ? kObject : kNone), object(value.object) {}

// torch's C interface packs a device so.
IValue::IValue(Device device)
    : IValue(kDevice, static_cast<int64_t>(device.type()) << 32 |
                          static_cast<uint32_t>(static_cast<int32_t>(device.index()))) {}

IValue::IValue(const Scalar& number) {
  if (number.type() == ScalarType::UInt64) {
    code = kUnsigned, integer = static_cast<int64_t>(number.to<uint64_t>());
  } else if (number.isIntegral(true)) {
    code = number.isBoolean() ? kTruth : kInteger, integer = number.toLong();
  } else {
    const auto value = number.toComplexDouble();
    code = number.isComplex() ? kComplex : kReal, real = value.real(), imaginary = value.imag();
  }
}

void IValue::append(IValue&& item) { items.push_back(std::move(item)); }

namespace {
void require(const IValue& value, const char* codes, const char* name) {
  TORCH_CHECK(value.code && std::strchr(codes, value.code), "Expected ", name,
              " but got another kind of value");
}
}  // namespace

// Python has None for an undefined tensor.
at::Tensor& IValue::toTensor() const { return require(*this, "Tn", "Tensor"), tensor; }
int64_t IValue::toInt() const { return require(*this, "iubDLM", "Int"), integer; }
bool IValue::toBool() const { return require(*this, "b", "Bool"), integer; }
const std::string& IValue::toStringRef() const { return require(*this, "s", "String"), text; }
const std::vector<IValue>& IValue::parts() const { return require(*this, "[({", "List"), items; }

double IValue::toDouble() const {
  require(*this, "fib", "Double");
  return code == kReal ? real : static_cast<double>(integer);
}

Scalar IValue::toScalar() const {
  require(*this, "fcbiu", "Scalar");
  if (code == kReal) return real;
  if (code == kComplex) return complex<double>(real, imaginary);
  if (code == kTruth) return integer != 0;
  return code == kUnsigned ? Scalar(static_cast<uint64_t>(integer)) : Scalar(integer);
}

Device IValue::toDevice() const {
  require(*this, "V", "Device");
  return {static_cast<DeviceType>(integer >> 32), static_cast<DeviceIndex>(integer)};
}

}  // namespace c10

namespace opforge::aten {

std::shared_ptr<void> Callable::own(void* state, void (*destroy)(void*)) {
  return {state, destroy};
}

IValue tuple_of(const IValue* values, size_t count) {
  IValue tuple(kTuple, 0);
  tuple.items.assign(values, values + count);
  return tuple;
}

const char* after_type(const char* codes) {
  const char code = *codes++;
  if (code == kOptional || code == kList) return after_type(codes);
  if (code == kDict) return after_type(after_type(codes));
  while (code == kTuple && *codes != ')') codes = after_type(codes);
  return codes + (code == kTuple);
}

// Whether it has that very type. bridge.py knows what else Python may convert.
bool fits(const char* codes, const IValue& value) {
  const char code = *codes++;
  if (code == kOptional) return value.isNone() || fits(codes, value);
  if (code == kScalar) return std::strchr("fcbiu", value.code);
  if (code == kObject || code == kTuple || code == kDict) return false;
  if (code == kUnsigned || (code >= '1' && code <= '7')) {  // the usual ones, whatever the width
    const int64_t most = std::strchr("47u", code) ? INT32_MAX : INT8_MAX;
    return value.code == kInteger && value.integer >= (code == '4' ? -most : 0) &&
           value.integer <= most;
  }
  if (code != kList) return value.code == code;
  for (const IValue& item : value.items) {
    if (!fits(codes, item)) return false;
  }
  return value.code == kList || value.code == kTuple;
}

}  // namespace opforge::aten
